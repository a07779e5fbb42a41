"""`harness list`: the tests that a run with the same flags would take."""

import argparse
import json
from typing import Any

import pytest

from harness.cli.collecting import after_collection
from harness.cli.selection import add_selection_arguments, pytest_arguments
from harness.matrix import names
from harness.plan.tasks import Task
from harness.plugin import settings
from harness.plugin.items import MatrixItem
from harness.plugin.state import State
from harness.redaction import redact
from harness.run.executor import command_line, timeout_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print every detail, as JSON")


def run(arguments: argparse.Namespace) -> int:
    words = pytest_arguments(arguments)
    if arguments.json:
        print(json.dumps(after_collection(words, _entries, allow_unpinned=True), indent=2))
    else:
        print_tests(words)
    return 0


def print_tests(words: list[str]) -> None:
    tasks, withheld = after_collection(
        words, lambda session, state: (_tasks(session), state.selecting.summary.withheld), allow_unpinned=True
    )
    name_width = min(max((len(task.test.name) for task in tasks), default=0), 60)
    kind_width = max((len(task.test.kind.name) for task in tasks), default=0)
    for task in tasks:
        test = task.test
        remarks = [
            f"[{', '.join(test.labels)}]" if test.labels else "",
            f"skipped: {test.skip}" if test.skip else "",
        ]
        line = f"{test.name:{name_width}}  {test.kind.name:{kind_width}}  {' '.join(filter(None, remarks))}"
        print(redact(line).rstrip())
    totals = [f"{len(tasks)} test{'' if len(tasks) == 1 else 's'}"]
    if skipped := sum(task.skip is not None for task in tasks):
        totals.append(f"{skipped} of them skipped")
    totals += [f"{len(tests)} more with --with {label}" for label, tests in withheld.items() if tests]
    print(f"\n{', '.join(totals)}")


def print_numbered(words: list[str]) -> None:
    """The listing of `ctest -N`, which CI scripts parse. A number is the test's place in the whole matrix."""
    tasks = after_collection(words, lambda session, _: _tasks(session), allow_unpinned=True)
    chosen = {task.test.name: task for task in tasks}
    everything = [name for matrix in {task.matrix for task in tasks} for name in matrix.tests]
    numbers = {name: f"#{number}" for number, name in enumerate(everything, start=1) if name in chosen}
    width = max(map(len, numbers.values()), default=0)
    for name, number in numbers.items():
        print(f"  Test {number:>{width}}: {name}{' (Disabled)' if chosen[name].skip else ''}")
    print(f"\nTotal Tests: {len(tasks)}")


def print_labels(words: list[str]) -> None:
    def labels(session: pytest.Session, state: State) -> set[str]:
        withheld = {label for label, tests in state.selecting.summary.withheld.items() if tests}
        return withheld.union(*(task.test.labels for task in _tasks(session)))

    found = sorted(after_collection(words, labels, allow_unpinned=True))
    print("\n  ".join(["All Labels:", *found]) if found else "No Labels Exist")


def _tasks(session: pytest.Session) -> list[Task]:
    return [item.task for item in session.items if isinstance(item, MatrixItem)]


def _entries(session: pytest.Session, _: State) -> list[dict[str, Any]]:
    timeout = settings.default_timeout(session.config)
    return [
        {
            "name": task.test.name,
            "kind": task.test.kind.name,
            "skip": task.skip and redact(task.skip),
            "labels": task.test.labels,
            "timeout": timeout_of(task.test, timeout),
            "env": for_display(task.test.env),
            "command": for_display(command_line(task.test.keys)),
            "assets": task.matrix.assets_of(task.test),
        }
        for task in _tasks(session)
    ]


def for_display(value: Any) -> Any:
    """Plain data with its late names left as written, and its URLs without their secrets."""
    if isinstance(value, str):
        return redact(str(names.bind(value, names.as_written)))
    if isinstance(value, dict):
        return {for_display(key): for_display(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [for_display(item) for item in value]
    return value
