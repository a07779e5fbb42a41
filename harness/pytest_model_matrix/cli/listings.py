"""What `harness run` prints in place of a run, in CTest's layouts: scripts and editors parse these."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import pytest

from pytest_model_matrix.cli.arguments import pytest_arguments
from pytest_model_matrix.cli.collection import after_collection
from pytest_model_matrix.cli.describe import for_display, invocation_of, steps_of
from pytest_model_matrix.ctest.presets import Presets
from pytest_model_matrix.display import redact
from pytest_model_matrix.kinds.command.invocation import Invocation
from pytest_model_matrix.plan.steps import Step
from pytest_model_matrix.plugin.session import State


def print_listing(arguments: argparse.Namespace) -> None:
    if arguments.list_presets:
        print("\n  ".join(["Available test presets:\n", *map(json.dumps, Presets(Path.cwd()).available())]))
    elif arguments.print_labels:
        _print_labels(pytest_arguments(arguments))
    elif arguments.as_json:
        _print_json(pytest_arguments(arguments), arguments.matrix_define or [])
    else:
        _print_numbered(pytest_arguments(arguments), with_commands=arguments.verbose)


def _print_numbered(words: list[str], with_commands: bool) -> None:
    """The listing of `ctest -N`, which CI scripts parse. A number is the test's place in the whole matrix."""
    steps = after_collection(words, lambda session, _: steps_of(session), allow_unpinned=True)
    chosen = {step.test.name: step for step in steps}
    everything = [name for matrix in {step.matrix for step in steps} for name in matrix.tests]
    numbers = {name: f"#{number}" for number, name in enumerate(everything, start=1) if name in chosen}
    width = max(map(len, numbers.values()), default=0)
    for name, number in numbers.items():
        print(f"  Test {number:>{width}}: {name}{' (Disabled)' if chosen[name].skip else ''}")
        if with_commands and (invocation := invocation_of(chosen[name].test)):
            print(f"    {invocation}")
    print(f"\nTotal Tests: {len(steps)}")


def _print_labels(words: list[str]) -> None:
    def labels(session: pytest.Session, state: State) -> set[str]:
        withheld = {label for label, tests in state.selection.summary.withheld.items() if tests}
        return withheld.union(*(step.test.labels for step in steps_of(session)))

    found = sorted(after_collection(words, labels, allow_unpinned=True))
    print("\n  ".join(["All Labels:", *found]) if found else "No Labels Exist")


def _print_json(words: list[str], defines: list[str]) -> None:
    steps = after_collection(words, lambda session, _: steps_of(session), allow_unpinned=True)
    files = list(dict.fromkeys(str(step.test.place.file) for step in steps))
    nodes = [
        {"file": files.index(str(it.test.place.file)), "line": it.test.place.line, "command": 0}
        for it in steps
    ]
    document = {
        "kind": "ctestInfo",
        "version": {"major": 1, "minor": 0},
        "backtraceGraph": {"commands": ["add_test"], "files": files, "nodes": nodes},
        "tests": [_as_in_ctest(step, defines) | {"backtrace": number} for number, step in enumerate(steps)],
    }
    print(json.dumps(document, indent=2))


def _as_in_ctest(step: Step, defines: list[str]) -> dict[str, Any]:
    test = step.test
    invocation = invocation_of(test)
    if invocation is None or any(space != "env" for space, _ in test.uses):  # only a run can make its command
        argv = [
            sys.executable,
            "-m",
            "pytest",
            f"{step.matrix.path}::{test.name}",
            f"--matrix-file={step.matrix.path}",
        ]
        invocation = Invocation([*argv, *(f"--matrix-define={it}" for it in defines)], {}, str(test.root))
    properties = {
        "COST": test.cost,
        "DEPENDS": list(step.tied),
        "DISABLED": step.skip is not None,
        "ENVIRONMENT": [redact(f"{name}={it}") for name, it in invocation.env.items() if it is not None],
        "ENVIRONMENT_MODIFICATION": [f"{name}=unset:" for name, it in invocation.env.items() if it is None],
        "LABELS": sorted(for_display(test.labels)),
        "PROCESSORS": test.threads > 1 and test.threads,
        "RESOURCE_LOCK": sorted(test.locks),
        "RUN_SERIAL": test.serial,
        "TIMEOUT": test.timeout,
        "WILL_FAIL": getattr(test.keys, "will_fail", False),
        "WORKING_DIRECTORY": invocation.cwd,
    }
    return {
        "name": test.name,
        "command": list(map(redact, invocation.argv)),
        "properties": [{"name": name, "value": value} for name, value in properties.items() if value],
    }
