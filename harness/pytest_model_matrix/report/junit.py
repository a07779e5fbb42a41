"""JUnit XML: the properties of one test, and the file of a merged report."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pytest_model_matrix.display import printable
from pytest_model_matrix.report.phrases import headline
from pytest_model_matrix.report.storage import write_file
from pytest_model_matrix.results import Outcome, Report, Result


def properties(result: Result) -> list[tuple[str, str]]:
    """The outcome, each `label` and `note`, and the metrics under dotted names such as `int8.top1`."""
    pairs = [("outcome", result.outcome.value), *(("label", label) for label in result.labels)]
    pairs += [("reused", "true")] if result.reused else []
    pairs += [("note", note) for note in result.notes]
    pairs += flatten(result.metrics)
    return [(printable(name), printable(value)) for name, value in pairs]


def flatten(metrics: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in metrics.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")
        elif isinstance(value, str):
            yield f"{prefix}{name}", value
        elif value is not None:
            yield f"{prefix}{name}", json.dumps(value, ensure_ascii=False)


def problems_as_results(report: Report) -> list[Result]:
    """A viewer shows only test cases, so a missing shard has to be one, or the page would be green."""
    return [
        Result(name=f"problem {number}", nodeid="harness::", outcome=Outcome.ERROR, reason=problem)
        for number, problem in enumerate(report.problems, start=1)
    ]


def write_junit(report: Report, path: Path) -> None:
    results = [*problems_as_results(report), *report.tests]
    tags = [_tag(result.outcome) for result in results]
    root = Element("testsuites")
    suite = _add(
        root,
        "testsuite",
        name="harness",
        tests=str(len(results)),
        failures=str(tags.count("failure")),
        errors=str(tags.count("error")),
        skipped=str(tags.count("skipped")),
        time=f"{sum(result.seconds for result in results):.3f}",
    )
    for result in results:
        _add_case(suite, result)
    ElementTree.indent(root)
    write_file(path, ElementTree.tostring(root, encoding="utf-8", xml_declaration=True) + b"\n")


def _add_case(suite: Element, result: Result) -> None:
    file = result.nodeid.partition("::")[0]
    classname = file.removesuffix(".py").replace("/", ".")  # as pytest spells it
    case = _add(suite, "testcase", classname=classname, name=result.name, time=f"{result.seconds:.3f}")
    listed = _add(case, "properties")
    for name, value in properties(result):
        _add(listed, "property", name=name, value=value)
    if tag := _tag(result.outcome):
        _add(case, tag, result.reason, type=result.outcome.value, message=headline(result))
    if output := "\n".join([*result.notes, result.output]).strip():
        _add(case, "system-out", output)


def _tag(outcome: Outcome) -> str | None:
    if outcome.succeeded:
        return None
    if not outcome.is_red:
        return "skipped"
    return "error" if outcome in (Outcome.ERROR, Outcome.BLOCKED, Outcome.INTERRUPTED) else "failure"


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    element = ElementTree.SubElement(parent, tag, {key: printable(v) for key, v in attributes.items()})
    element.text = printable(text)
    return element
