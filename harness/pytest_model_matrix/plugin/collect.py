"""The matrices of one pytest session, each read once, and their tests as pytest nodes."""

import contextlib
import gc
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pluggy
import pytest

from pytest_model_matrix.display import relative
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.internals import of_pytest
from pytest_model_matrix.kinds import Kind, check_kinds
from pytest_model_matrix.matrix.definitions import Matrix, Test
from pytest_model_matrix.matrix.devices import read_resource_spec
from pytest_model_matrix.matrix.documents import included_files
from pytest_model_matrix.matrix.loader import check_defines, load_matrix
from pytest_model_matrix.options import parse_defines
from pytest_model_matrix.plan.steps import Step
from pytest_model_matrix.plugin.discovery import matrix_files, options_of
from pytest_model_matrix.results import Outcome, Result
from pytest_model_matrix.store.cache import Cache, default_root

# pytest or a plugin would act on these, as on any marker that is registered with arguments.
_MEANINGFUL_MARKERS = ("tryfirst", "trylast", "xdist_group", "forked", "asyncio", "anyio", "no_cover")
# Set by the commands that only describe tests, for which a download needs no checksum yet.
ALLOW_UNPINNED = pytest.StashKey[bool]()
# Runs one test now. The part of the plugin that runs tests puts it there.
RESULT_OF = pytest.StashKey[Callable[["MatrixItem"], Result]]()


class MatrixItem(pytest.Item):
    def __init__(self, *, file: pytest.File, test: Test, matrix: Matrix, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._file = file
        self.step = Step(arguments["nodeid"], test, matrix, test.skip, test.xfail)
        self.raised: BaseException | None = None  # the last exception that stood for its result
        # It takes no fixtures, but many a conftest.py asks every item for them.
        self.fixturenames: list[str] = []
        self.funcargs: dict[str, object] = {}

    def setup(self) -> None:
        if self.step.result and not self.step.result.was_called:
            self.runtest()

    def runtest(self) -> None:
        """Raise what the result means to pytest. It runs now only if another plugin took the loop over."""
        result = self.config.stash[RESULT_OF](self)
        if result.outcome.succeeded:
            return
        if result.outcome.is_red:
            self.raised = pytest.fail.Exception(result.reason, pytrace=False)
        elif result.outcome is Outcome.XFAILED:
            self.raised = pytest.xfail.Exception(result.reason, pytrace=False)
        else:
            self.raised = pytest.skip.Exception(result.reason)
        raise self.raised

    def reportinfo(self) -> tuple[Path, int, str]:
        name, place = self.step.test.name, self.step.test.place
        # pytest shows a name's dots as "::" if its node id ends with it, which the space prevents.
        return place.file, place.line - 1, f"{name} " if "." in name else name

    # pytest works these two out from the path for every item, which costs more than a trivial test does.

    @cached_property
    def location(self) -> tuple[str, int, str]:
        file, line, name = self.reportinfo()
        return _relative(file, self.config.rootpath), line, name

    @property
    def ihook(self) -> pluggy.HookRelay:
        return self._file.ihook


_relative = cache(relative)


class NamePart(pytest.Collector):
    """The `a` of a test named `a::b`, which pytest takes for a parent when it is given the node id."""

    child: "pytest.Item | pytest.Collector"

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        return [self.child]


def make_item(
    file: pytest.File, test: Test, matrix: Matrix
) -> tuple[pytest.Item | pytest.Collector, MatrixItem]:
    """Return the file's child, and the item: one and the same unless the name holds `::`."""
    nodeid = f"{file.nodeid}::{test.name}"
    base, bracket, parameters = test.name.partition("[")
    *outer_names, last_name = base.split("::")
    parents: list[pytest.Collector] = [file]
    for name in outer_names:
        parents.append(NamePart.from_parent(parents[-1], name=name))
    item = MatrixItem.from_parent(
        parents[-1],
        name=f"{last_name}{bracket}{parameters}",
        nodeid=nodeid,
        file=file,
        test=test,
        matrix=matrix,
    )
    chain: list[Any] = [*parents[1:], item]
    for parent, child in itertools.pairwise(chain):
        parent.child = child
    return chain[0], item


class Matrices:
    def __init__(self, session: pytest.Session) -> None:
        self._session = session
        self._config = session.config
        self._loaded: dict[Path, Matrix | HarnessError] = {}
        self._markers: dict[str, pytest.MarkDecorator | None] = {}
        self._nodes: dict[Matrix, list[pytest.Item | pytest.Collector]] = {}
        # Every test, for those that are pulled in although pytest left them out.
        self.items: dict[Matrix, dict[str, MatrixItem]] = {}
        self.vanished: list[str] = []  # tests that failed last time, and that their matrix no longer has

    @cached_property
    def defines(self) -> dict[str, str]:
        return parse_defines(options_of(self._config).define)

    def kinds(self, path: Path) -> list[Kind]:
        answers = self._session.gethookproxy(path).pytest_matrix_kinds(config=self._config)
        return check_kinds(kind for answer in reversed(answers) for kind in answer)

    def load(self, path: Path) -> Matrix:
        if path not in self._loaded:
            try:
                options = options_of(self._config)
                listings = Cache(options.cache or default_root())
                with _without_garbage_collection(), contextlib.closing(listings):
                    self._loaded[path] = load_matrix(
                        path,
                        defines=self.defines,
                        kinds=self.kinds(path),
                        require_checksums=not self._config.stash.get(ALLOW_UNPINNED, False),
                        cache=None if options.fresh else listings,
                        pools=read_resource_spec(options.resource_spec) if options.resource_spec else None,
                    )
            except HarnessError as error:
                self._loaded[path] = error
        loaded = self._loaded[path]
        if isinstance(loaded, HarnessError):
            raise loaded
        return loaded

    def collect(self, file: pytest.File) -> list[pytest.Item | pytest.Collector]:
        if file.path in self._included:
            return []
        try:
            matrix = self.load(file.path)
        except HarnessError as error:
            raise file.CollectError(str(error)) from None
        if matrix not in self._nodes:
            self._nodes[matrix], self.items[matrix] = [], {}
            with _without_garbage_collection():
                for name, test in matrix.tests.items():
                    node, item = make_item(file, test, matrix)
                    self._nodes[matrix].append(node)
                    self.items[matrix][name] = item
                    for label in test.labels:
                        if marker := self._marker(label):
                            item.add_marker(marker)
            self._pass_failures_on(file, matrix)
        return list(self._nodes[matrix])

    def _pass_failures_on(self, file: pytest.File, matrix: Matrix) -> None:
        """Have --lf run the tests without which an earlier failure would go unseen."""
        prefix = f"{file.nodeid}::"
        failed = [
            id.removeprefix(prefix) for id in of_pytest.last_failed(self._config) if id.startswith(prefix)
        ]
        gone = [name for name in failed if name not in matrix.tests]
        self.vanished += gone  # each may live on under any name
        # A clean-up that needs its set-up gets a fresh one, and without its users would find nothing wrong.
        tests = (matrix.tests[name] for name in failed if name in matrix.tests)
        renewed = {setup for test in tests for setup in test.cleans_up if setup in test.needs}
        if gone or renewed:
            heirs = (
                self.items[matrix][name]
                for name, test in matrix.tests.items()
                if (gone or renewed.intersection(test.needs)) and matrix.opt_in.isdisjoint(test.labels)
            )
            of_pytest.replace_last_failed(self._config, {prefix + name for name in gone}, heirs)

    def check_defines(self) -> None:
        loaded = [matrix for matrix in self._loaded.values() if isinstance(matrix, Matrix)]
        if loaded:
            check_defines(self.defines, (option for matrix in loaded for option in matrix.options))

    @cached_property
    def _included(self) -> set[Path]:
        """The files that are collected as part of another matrix, and so not alone."""
        files = set(matrix_files(self._config))
        return {inner for file in files for inner in included_files(file)} if len(files) > 1 else set()

    def _marker(self, label: str) -> pytest.MarkDecorator | None:
        if label not in self._markers:
            registered = self._config.getini("markers")
            has_meaning = label in _MEANINGFUL_MARKERS or any(
                line.startswith(f"{label}(") for line in registered
            )
            self._markers[label] = None
            if label.isidentifier() and not label.startswith("_") and not has_meaning:
                self._config.addinivalue_line("markers", f"{label}: a label in the matrix")
                self._markers[label] = getattr(pytest.mark, label)
        return self._markers[label]


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Reading a large matrix makes many objects and no garbage, and the collector would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # straight to the oldest generation, without the searches on the way
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
