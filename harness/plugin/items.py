"""Matrix tests as pytest nodes."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest

from harness.matrix.model import Matrix, Test
from harness.plan.tasks import Task


class MatrixItem(pytest.Item):
    def __init__(self, *, test: Test, matrix: Matrix, **arguments: Any) -> None:
        super().__init__(**arguments)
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
        parents[-1], name=f"{last_name}{bracket}{parameters}", nodeid=nodeid, test=test, matrix=matrix
    )
    chain: list[Any] = [*parents[1:], item]
    for parent, child in itertools.pairwise(chain):
        parent.child = child
    return chain[0], item
