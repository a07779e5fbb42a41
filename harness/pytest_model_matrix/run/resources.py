"""Getting the assets and models that tests use: each once, and in the background."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pytest_model_matrix.child.call import make_call
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.kinds import Kind
from pytest_model_matrix.kinds.command import ProcessKeys
from pytest_model_matrix.matrix import names
from pytest_model_matrix.matrix.definitions import Matrix, Resource
from pytest_model_matrix.matrix.ties import reachable
from pytest_model_matrix.models.quantize import DerivedModel
from pytest_model_matrix.options import DEFAULT_TIMEOUT, RunSettings
from pytest_model_matrix.results import Outcome, Verdict
from pytest_model_matrix.run.dispatcher import Dispatcher, Lane
from pytest_model_matrix.run.folder import RunFolder, excerpt
from pytest_model_matrix.run.jobs import Job
from pytest_model_matrix.run.verdicts import judge_call, judge_command
from pytest_model_matrix.store.assets import OUT_PLACEHOLDER, obtain
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.keys import Asset
from pytest_model_matrix.store.progress import Progress

DOWNLOADS_AT_ONCE = 4
_DERIVING = "pytest_model_matrix.models.quantize.run"
DERIVE = Kind("derive", DerivedModel, f"{_DERIVING}:run", (_DERIVING,))


@dataclass(frozen=True)
class Ready:
    path: str
    notes: tuple[str, ...] = ()  # for the results of the tests that use it


def lookup(ready: Mapping[Resource, Ready], folder_of: Callable[[str], str]) -> names.Lookup:
    """Give late names their values. `folder_of` gives a test's `$out`, and "" stands for one's own."""

    def value(name: str) -> str:
        space, rest = names.split(name)
        if space == "env":
            return names.environment_value(rest, value)
        return folder_of(rest) if space in ("out", "tests") else ready[space, rest].path

    return value


class Resources:
    def __init__(
        self,
        settings: RunSettings,
        cache: Cache,
        folder: RunFolder,
        dispatcher: Dispatcher,
        progress: Progress,
    ) -> None:
        self._settings = settings
        self._cache = cache
        self._folder = folder
        self._dispatcher = dispatcher
        self._progress = progress
        self._downloads = ThreadPoolExecutor(DOWNLOADS_AT_ONCE, "harness-asset")
        self._builds = ThreadPoolExecutor(settings.jobs, "harness-build")
        self._futures: dict[tuple[Matrix, Resource], Future[Ready]] = {}

    def request(self, matrix: Matrix, resource: Resource) -> Future[Ready]:
        """A failure is remembered too, so that it costs one attempt and not one for each test."""

        def unrequested(resources: list[Resource]) -> list[Resource]:
            return [it for it in resources if (matrix, it) not in self._futures]

        new = sorted(reachable(unrequested([resource]), lambda it: unrequested(matrix.ingredients(it))))
        self._futures.update({(matrix, it): Future() for it in new})
        for wanted in new:
            self._schedule(matrix, wanted)
        return self._futures[matrix, resource]

    def close(self) -> None:
        for pool in (self._downloads, self._builds):
            pool.shutdown(cancel_futures=True)

    def _schedule(self, matrix: Matrix, resource: Resource) -> None:
        ingredients = {it: self._futures[matrix, it] for it in matrix.ingredients(resource)}
        definition = matrix.definition(resource)
        is_download = isinstance(definition, Asset) and not definition.command
        pool = self._downloads if is_download else self._builds
        settle = partial(self._settle, self._futures[matrix, resource], matrix, resource, ingredients)
        when_all_done(list(ingredients.values()), partial(self._submit, pool, settle))

    def _submit(self, pool: ThreadPoolExecutor, work: Callable[[], None]) -> None:
        if not self._dispatcher.cancel.is_set():
            pool.submit(work)

    def _settle(
        self,
        future: Future[Ready],
        matrix: Matrix,
        resource: Resource,
        ingredients: dict[Resource, Future[Ready]],
    ) -> None:
        try:
            ready = self._get(matrix, resource, {name: it.result() for name, it in ingredients.items()})
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(ready)

    def _get(self, matrix: Matrix, resource: Resource, ingredients: dict[Resource, Ready]) -> Ready:
        section, name = resource
        title = f"{section.removesuffix('s')} {name!r}"
        try:
            definition = names.bind(
                matrix.definition(resource), lookup(ingredients, lambda _: OUT_PLACEHOLDER)
            )
        except (SetupError, ValueError) as error:
            raise SetupError(f"{title}: {error}") from None
        notes = tuple(note for it in ingredients.values() for note in it.notes)
        id = f"{matrix.path}::{section}-{name}"
        if isinstance(definition, str):
            return Ready(definition, notes)
        if isinstance(definition, DerivedModel):
            verdict = self._derive(id, name, definition, matrix.path.parent)
            if verdict.outcome is not Outcome.PASSED:
                raise SetupError(f"{title}: {self._explain(id, verdict)}")
            self._cache.hold(verdict.metrics["path"])
            return Ready(verdict.metrics["path"], (*notes, *(f"{title}: {note}" for note in verdict.notes)))
        root = matrix.asset_places[name].file.parent
        path = obtain(
            name,
            definition,
            cache=self._cache,
            root=root,
            offline=self._settings.options.offline,
            progress=self._progress,
            cancel=self._dispatcher.cancel,
            run_command=partial(self._build, id, root, definition.timeout),
            uses=[Path(it.path) for it in ingredients.values()],
        )
        return Ready(str(path), notes)

    def _derive(self, id: str, name: str, model: DerivedModel, root: Path) -> Verdict:
        log, out = self._folder.log(id), self._folder.out(id)
        call = make_call(
            DERIVE,
            model,
            name=name,
            root=root,
            out=out,
            log=log,
            threads=1,
            cache=self._cache,
            options=self._settings.options,
        )
        job = Job(work=call, cwd=str(root), log=log, timeout=_or_default(model.timeout))
        return self._dispatcher.in_a_slot(lambda lane: judge_call(job, lane.supervisor.run(job)))

    def _build(
        self, id: str, root: Path, timeout: float | None, argv: list[str], env: dict[str, str | None]
    ) -> None:
        job = Job(work=argv, env=env, cwd=str(root), log=self._folder.log(id), timeout=_or_default(timeout))

        def build(lane: Lane) -> Verdict:
            return judge_command(ProcessKeys(), job, lane.supervisor.run(job))

        verdict = self._dispatcher.in_a_slot(build)
        if verdict.outcome is not Outcome.PASSED:
            raise SetupError(f"its command: {self._explain(id, verdict)}")

    def _explain(self, id: str, verdict: Verdict) -> str:
        return f"{verdict.reason}\n\n{excerpt(self._folder.log(id))}".rstrip()


def when_all_done(futures: list[Future[Ready]], action: Callable[[], object]) -> None:
    remaining = threading.Semaphore(max(len(futures) - 1, 0))

    def count(_: object) -> None:
        if not remaining.acquire(blocking=False):
            action()

    for future in futures:
        future.add_done_callback(count)
    if not futures:
        action()


def _or_default(timeout: float | None) -> float:
    return DEFAULT_TIMEOUT if timeout is None else timeout
