"""Many matrix tests in one run, each with the verdict that it must get."""

import textwrap
from dataclasses import dataclass


@dataclass
class Case:
    outcome: str
    keys: str  # the inside of a YAML flow mapping
    says: tuple[str, ...] = ()


def passes(keys):
    return Case("passed", keys)


def fails(keys, *says):
    return Case("failed", keys, says)


def errs(keys, *says):
    return Case("error", keys, says)


def write_cases(project, kind, keys_by_name, graphs):
    """Each of `graphs` becomes an option, so a case says `graph: $name`."""
    lines = ["version: 1", "options:"]
    for name, text in graphs.items():
        lines += [f"  {name}: |", textwrap.indent(textwrap.dedent(text).strip(), "    ")]
    lines += ["tests:", *(f"  {name}: {{kind: {kind}, {keys}}}" for name, keys in keys_by_name.items())]
    project.write("matrix.yaml", "\n".join(lines))


def run_cases(project, kind, cases, graphs):
    write_cases(project, kind, {name: case.keys for name, case in cases.items()}, graphs)
    return project.pytest("matrix.yaml").tests


def assert_verdict(result, case):
    assert result["outcome"] == case.outcome, result["reason"]
    for words in case.says:
        assert words in result["reason"]
