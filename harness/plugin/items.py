"""Matrix tests as pytest nodes."""

import itertools
import os
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pluggy
import pytest

from harness.matrix.model import Matrix, Test
from harness.plan.tasks import Task


class MatrixItem(pytest.Item):
    def __init__(self, *, file: pytest.File, test: Test, matrix: Matrix, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._file = file
        self.task = Task(arguments["nodeid"], test, matrix, test.skip, test.xfail)

    def runtest(self) -> None:
        """Only for another plugin that takes over pytest's protocol; ours reports results directly."""
        from harness.plugin.state import activate

        result = activate(self.session).running.result_of(self)
        if result.outcome.is_red:
            pytest.fail(result.reason, pytrace=False)
        if not result.outcome.succeeded:
            pytest.skip(result.reason)

    def reportinfo(self) -> tuple[Path, int, str]:
        name, place = self.task.test.name, self.task.test.place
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


@cache
def _relative(file: Path, root: Path) -> str:
    return os.path.relpath(file, root) if file.drive == root.drive else str(file)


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
