"""One report from the reports of shards. Whatever makes it untrustworthy goes into its `problems`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from pytest_model_matrix.display import counted, some_of
from pytest_model_matrix.report.provenance import circumstances
from pytest_model_matrix.results import Inputs, Outcome, Provenance, Report, Result, Shard

NamedReport = tuple[str, Report]  # a report, and the name of its file


def merge(sources: Sequence[NamedReport]) -> Report:
    reports = sorted((report for _, report in sources), key=lambda one: one.shard.index if one.shard else 0)
    provenance = _provenance([report.provenance for report in reports if report.provenance])
    shared = circumstances(Report(machine=_machine(reports), provenance=provenance, tests=[]))
    tests = []
    for report in reports:
        own = {name: value for name, value in circumstances(report).items() if name not in shared}
        tests += [_in_its_shard(test, report.shard, own) for test in report.tests]
    repeated = {nodeid for report in reports if report.shard for nodeid in report.shard.repeated}
    worst = sorted(tests, key=lambda test: (test.outcome.is_red, test.outcome is not Outcome.SKIPPED))
    standing = {test.nodeid: test for test in worst if test.nodeid in repeated}
    tests = [test for test in tests if standing.get(test.nodeid, test) is test]
    problems = _plan_problems(sources) + _repeated_tests(sources)
    for file, report in sources:
        problems += [f"{file}: {problem}" for problem in report.problems]
    clean_ups = {nodeid for report in reports if report.shard for nodeid in report.shard.clean_ups}
    if all(test.outcome is Outcome.SKIPPED or test.nodeid in clean_ups for test in tests):
        problems.append("no test was executed in any of the reports")
    for test in tests:
        test.mask_secrets()
    return Report(
        machine=_machine(reports),
        provenance=provenance,
        tests=tests,
        withheld=sorted({name for report in reports for name in report.withheld}),
        problems=problems,
    )


def is_red(report: Report) -> bool:
    return bool(report.problems) or any(test.outcome.is_red for test in report.tests)


def failures_of(tests: Iterable[Result]) -> list[Result]:
    """The red tests, with the causes before the tests that they held up."""
    red = [test for test in tests if test.outcome.is_red]
    return sorted(red, key=lambda test: test.outcome in (Outcome.BLOCKED, Outcome.INTERRUPTED))


def _in_its_shard(test: Result, shard: Shard | None, own: dict[str, str]) -> Result:
    """Lanes are numbered alike on every machine. What sets this machine apart stays with its tests."""
    if own:
        inputs = test.inputs or Inputs()
        test = replace(test, inputs=replace(inputs, runtime=own | inputs.runtime))
    return replace(test, lane=f"shard {shard.index}: {test.lane}".rstrip(": ")) if shard else test


def _plan_problems(sources: Sequence[NamedReport]) -> list[str]:
    shards = [(file, report.shard) for file, report in sources if report.shard]
    problems = []
    if len(sources) > 1:
        problems += [
            f"{file}: not the report of a shard; run each with --matrix-shard I/N"
            for file, report in sources
            if report.shard is None
        ]

    plans = defaultdict(list)
    for file, shard in shards:
        plans[shard.fingerprint, shard.count, shard.selected].append(file)
    if len(plans) > 1:
        described = "; ".join(
            f"{counted(selected, 'test')} in {counted(count, 'shard')}, {fingerprint}: {some_of(files)}"
            for (fingerprint, count, selected), files in plans.items()
        )
        problems.append(
            f"the shards followed different plans ({described}); "
            "give all of them the same commit, selection, options and durations file"
        )
    elif plans:
        problems += _coverage_problems(shards, [test for _, report in sources for test in report.tests])
    return problems + _different_inputs(shards)


def _different_inputs(shards: list[tuple[str, Shard]]) -> list[str]:
    files: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for file, shard in shards:
        for what, digest in shard.inputs.items():
            files[what][digest].append(file)
    return [
        f"the shards differ in {what} ({' against '.join(map(some_of, by_digest.values()))}); "
        "run all of them again with the same"
        for what, by_digest in files.items()
        if len(by_digest) > 1
    ]


def _coverage_problems(shards: list[tuple[str, Shard]], tests: list[Result]) -> list[str]:
    _, plan = shards[0]
    files = defaultdict(list)
    for file, shard in shards:
        files[shard.index].append(file)
    problems = [
        f"overlap: shard {index}/{plan.count} is given more than once: {some_of(names)}"
        for index, names in sorted(files.items())
        if len(names) > 1
    ]
    absent = [f"{index}/{plan.count}" for index in range(1, plan.count + 1) if index not in files]
    reported = len({test.nodeid or test.name for test in tests})
    if absent:
        problems.append(f"gap: no report is given for shard {some_of(absent)}")
    if reported < plan.selected:
        problems.append(f"missing tests: {reported} of the {plan.selected} selected have a result")
    elif reported > plan.selected:
        problems.append(f"extra tests: {reported} have a result, but {plan.selected} were selected")
    return problems


def _repeated_tests(sources: Sequence[NamedReport]) -> list[str]:
    files = defaultdict(list)
    for file, report in sources:
        for test in report.tests:
            if not (report.shard and test.nodeid in report.shard.repeated):
                files[test.nodeid or test.name].append(file)
    repeated = [f"{test} ({some_of(names)})" for test, names in files.items() if len(names) > 1]
    if not repeated:
        return []
    return [f"overlap: {counted(len(repeated), 'test')} with more than one result: {some_of(repeated)}"]


def _provenance(runs: Sequence[Provenance]) -> Provenance | None:
    """The earliest start, and what the shards agree on."""
    if not runs:
        return None
    first = min(runs, key=lambda run: run.started)
    agreed = {name: it for name, it in asdict(first).items() if all(getattr(run, name) == it for run in runs)}
    return replace(Provenance(started=first.started, options=first.options), **agreed)


def _machine(reports: Iterable[Report]) -> dict[str, Any]:
    """Each fact as the shards agree on it, or else the list of its values."""
    values: dict[str, list[Any]] = defaultdict(list)
    for report in reports:
        for fact, value in report.machine.items():
            if value not in values[fact]:
                values[fact].append(value)
    return {fact: seen[0] if len(seen) == 1 else seen for fact, seen in values.items()}
