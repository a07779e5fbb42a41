"""`cases`: the tests that one entry stands for, once its program has listed them."""

import os

from msgspec import structs

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.keys import KeyProblem
from pytest_model_matrix.kinds.command import CommandKeys
from pytest_model_matrix.kinds.command.cases import NARROWING_VARIABLES, CaseProgram, ListedCase, ListingError
from pytest_model_matrix.matrix import names, nodes
from pytest_model_matrix.matrix.definitions import Test, uses_of
from pytest_model_matrix.matrix.nodes import Node, Place

# Stands for the case while the entry is read for its program.
CASE_MARK = "<the case"
ANY_CASE = ListedCase(f"{CASE_MARK} id>", f"{CASE_MARK}>", [])


def case_values(case: ListedCase, place: Place) -> dict[str, Node]:
    values = {"case": case.name, "case_id": case.id}
    return {
        name: nodes.scalar(place, names.escape(text), nodes.Style.QUOTED) for name, text in values.items()
    }


def program_of(test: Test, keys: CommandKeys) -> CaseProgram:
    """Raises KeyProblem for a mistake in the keys."""
    assert keys.cases
    if keys.case_name and CASE_MARK not in keys.case_name:
        raise KeyProblem("case_name", "'case_name' must use $case or $case_id")
    if any(word.startswith("--gtest_filter") for word in keys.args):
        raise KeyProblem("args", "this --gtest_filter would replace each case's own; put it in 'case_filter'")
    if not all(map(_is_known_early, (keys.command, test.cwd))):
        raise KeyProblem(
            "command",
            "'cases' runs the command when the matrix is read, so 'command' and 'cwd' can use only options,"
            " axes and variables; put the rest in 'args'",
        )

    def variable(name: str) -> str:
        return names.environment_value(names.split(name)[1], variable)

    env = {name: value for name, value in test.env.items() if _is_known_early(value)}
    try:
        command, cwd = names.bind(keys.command, variable), names.bind(test.cwd, variable) or str(test.root)
        return CaseProgram(
            keys.cases,
            command,
            cwd,
            names.bind(env, variable),
            names.bind(keys.case_filter, variable) or None,
        )
    except SetupError as error:
        raise ListingError(f"its cases could not be listed: {error}") from None


def _is_known_early(value: object) -> bool:
    has_case = CASE_MARK in str(value)
    return not has_case and all(space == "env" for space, _ in uses_of(value))


def name_of(case: ListedCase, entry: str, keys: CommandKeys) -> str:
    pattern = names.bind(keys.case_name, names.as_written) or f"{entry}[{ANY_CASE.name}]"
    return pattern.replace(ANY_CASE.id, case.id).replace(ANY_CASE.name, case.name)


def running_only(case: ListedCase, test: Test) -> Test:
    keys = test.keys
    assert isinstance(keys, CommandKeys)
    says_how_to_skip = keys.skip_regex or keys.skip_exit_code is not None
    own_way = [case.skip_regex] if case.skip_regex and not says_how_to_skip else keys.skip_regex
    return structs.replace(
        test,
        keys=structs.replace(keys, args=[*map(names.escape, case.arguments), *keys.args], skip_regex=own_way),
        env={**dict.fromkeys(NARROWING_VARIABLES & os.environ.keys()), **test.env},
        labels=tuple(dict.fromkeys((*test.labels, *case.labels))),
        skip=test.skip or ("its name starts with DISABLED_" if case.is_disabled else None),
    )
