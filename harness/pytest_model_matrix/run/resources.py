"""Getting the assets and models that tests use: each once, and in the background."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.kinds.command import ProcessKeys
from pytest_model_matrix.matrix import names
from pytest_model_matrix.matrix.definitions import Matrix, Resource
from pytest_model_matrix.matrix.ties import reachable
from pytest_model_matrix.models.paddle import is_paddle_model
from pytest_model_matrix.models.quantize import DerivedModel
from pytest_model_matrix.options import RunSettings
from pytest_model_matrix.results import Verdict
from pytest_model_matrix.run.dispatcher import Dispatcher, Lane
from pytest_model_matrix.run.folder import RunFolder
from pytest_model_matrix.run.jobs import Job, Supervisor
from pytest_model_matrix.run.model_builds import ModelBuilds, build_timeout, require_passed
from pytest_model_matrix.run.verdicts import judge_command
from pytest_model_matrix.store.assets import obtain, remarks_on
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.keys import OUT_PLACEHOLDER, Asset
from pytest_model_matrix.store.progress import Progress

T = TypeVar("T")

DOWNLOADS_AT_ONCE = 4


class Ready(Struct, frozen=True):
    path: str
    notes: tuple[str, ...] = ()  # for the results of the tests that use it
    quantize: dict[str, Any] | None = None  # the keys that a derived model was made with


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
        self._models = ModelBuilds(settings.options, cache, folder)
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
        if not isinstance(definition, Asset):
            try:
                model = self._model(id, name, definition, matrix.path.parent)
            except SetupError as error:
                raise SetupError(f"{title}: {error}") from None
            return replace(model, notes=(*notes, *(f"{title}: {remark}" for remark in model.notes)))
        root = matrix.asset_places[name].file.parent
        obtained = obtain(
            name,
            definition,
            cache=self._cache,
            root=root,
            offline=self._settings.options.offline,
            progress=self._progress,
            cancel=self._dispatcher.cancel,
            run_command=partial(self._build, id, root, definition.timeout),
            uses=[Path(it.path) for it in ingredients.values()],
            run=self._settings.run_name,
        )
        return Ready(str(obtained), (*notes, *remarks_on(name, definition, obtained)))

    def _model(self, id: str, name: str, model: str | DerivedModel, root: Path) -> Ready:
        if isinstance(model, DerivedModel):
            verdict = self._in_a_slot(partial(self._models.derive, model, id, name, root))
            return Ready(verdict.metrics["path"], tuple(verdict.notes), verdict.metrics["quantize"])
        if is_paddle_model(model):
            return Ready(self._in_a_slot(partial(self._models.convert, model, id)))
        return Ready(model)

    def _in_a_slot(self, work: Callable[[Supervisor], T]) -> T:
        """An exception in a slot would end the run, so a SetupError is carried out of it."""

        def attempt(lane: Lane) -> T | SetupError:
            try:
                return work(lane.supervisor)
            except SetupError as error:
                return error

        if isinstance(result := self._dispatcher.in_a_slot(attempt), SetupError):
            raise result
        return result

    def _build(
        self, id: str, root: Path, timeout: float | None, argv: list[str], env: dict[str, str | None]
    ) -> None:
        job = Job(work=argv, env=env, cwd=str(root), log=self._folder.log(id), timeout=build_timeout(timeout))

        def build(lane: Lane) -> Verdict:
            return judge_command(ProcessKeys(), job, lane.supervisor.run(job))

        require_passed(self._dispatcher.in_a_slot(build), job.log, "its command: ")


def when_all_done(futures: list[Future[Ready]], action: Callable[[], object]) -> None:
    remaining = threading.Semaphore(max(len(futures) - 1, 0))

    def count(_: object) -> None:
        if not remaining.acquire(blocking=False):
            action()

    for future in futures:
        future.add_done_callback(count)
    if not futures:
        action()
