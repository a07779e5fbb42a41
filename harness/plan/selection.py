"""Choosing tests by name, label and position."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from harness.errors import HarnessError, suggest


@dataclass(frozen=True)
class Filters:
    labels: Sequence[str] = ()  # a test needs any of them
    excluded_labels: Sequence[str] = ()
    added_labels: Sequence[str] = ()  # opt-in tests to run beside the rest
    marker_expression: str = ""  # pytest applies it; here it only asks for opt-in tests
    # CTest's regular expressions. As there, every one of several label patterns must match.
    name_pattern: str | None = None
    excluded_name_pattern: str | None = None
    label_patterns: Sequence[str] = ()
    excluded_label_patterns: Sequence[str] = ()

    def keeps(self, name: str, labels: Collection[str]) -> bool:
        if self.labels and not any(label in labels for label in self.labels):
            return False
        if self.name_pattern and not re.search(self.name_pattern, name):
            return False
        if self.excluded_name_pattern and re.search(self.excluded_name_pattern, name):
            return False
        if self.excluded_label_patterns and _all_match(self.excluded_label_patterns, labels):
            return False
        if self.excluded_labels and any(label in labels for label in self.excluded_labels):
            return False
        return not self.label_patterns or _all_match(self.label_patterns, labels)

    def asks_for(self, label: str) -> bool:
        """Whether opt-in tests with this label are wanted."""
        return label in (*self.labels, *self.added_labels, *wanted_markers(self.marker_expression)) or any(
            re.search(pattern, label) for pattern in self.label_patterns
        )

    def check(self, known_labels: Collection[str]) -> None:
        """A misspelt label would otherwise leave tests out, or in, without a word."""
        for label in (*self.labels, *self.added_labels, *self.excluded_labels):
            if label not in known_labels:
                raise HarnessError(f"no test has the label {label!r}{_label_hint(label, known_labels)}")
        for pattern in self.label_patterns:
            if not _all_match([pattern], known_labels):
                raise HarnessError(
                    f"no test has a label that matches {pattern!r}{_label_hint(pattern, known_labels)}"
                )


def wanted_markers(expression: str) -> set[str]:
    """The names in a `-m` expression that are not negated."""
    wanted = set()
    groups = [False]  # for each open parenthesis, whether it is negated
    is_negated = False
    for token in re.findall(r"[()]|[^\s()]+", expression):
        if token == "not":
            is_negated = not is_negated
            continue
        if token == "(":
            groups.append(groups[-1] != is_negated)
        elif token == ")":
            groups = groups[:-1] or [False]
        elif token not in ("and", "or") and groups[-1] == is_negated:
            wanted.add(token)
        is_negated = False
    return wanted


def positions(specification: str, count: int) -> set[int]:
    """CTest's `-I start,end,stride,number,...`, counting from 1. A part may be left empty."""
    parts = [part.strip() for part in specification.split(",")]
    if not all(re.fullmatch(r"[0-9]*", part) for part in parts):
        raise HarnessError(f"-I {specification}: expected start,end,stride and then any single test numbers")
    start, end, stride = [*parts, "", ""][:3]
    chosen = {int(part) for part in parts[3:] if part}
    if step := int(stride or 1):
        chosen.update(range(int(start or 1), min(int(end or count), count) + 1, step))
    return chosen


def _all_match(patterns: Iterable[str], labels: Collection[str]) -> bool:
    return all(any(re.search(pattern, label) for label in labels) for pattern in patterns)


def _label_hint(label: str, known: Collection[str]) -> str:
    return suggest(label, known) or (f"; the labels are {', '.join(sorted(known))}" if known else "")
