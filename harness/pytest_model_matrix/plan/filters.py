"""Choosing tests by name, label and position."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_model_matrix.errors import HarnessError, suggest
from pytest_model_matrix.options import Options


@dataclass(frozen=True)
class Filters:
    options: Options
    marker_expression: str = ""  # pytest applies it; here it only asks for opt-in tests

    @cached_property
    def _listed(self) -> list[frozenset[str]]:
        files = self.options.names_file, self.options.exclude_names_file
        return [_names_in(file) if file else frozenset() for file in files]

    def keeps(self, name: str, labels: Collection[str]) -> bool:
        """A test needs any of the exact labels but, as in CTest, a match for every label pattern."""
        options = self.options
        if options.label and not any(label in labels for label in options.label):
            return False
        listed, unwanted = self._listed
        if (options.names_file and name not in listed) or name in unwanted:
            return False
        if options.name_regex and not re.search(options.name_regex, name):
            return False
        if options.exclude_name_regex and re.search(options.exclude_name_regex, name):
            return False
        if options.exclude_label_regex and _all_match(options.exclude_label_regex, labels):
            return False
        if options.exclude_label and any(label in labels for label in options.exclude_label):
            return False
        return not options.label_regex or _all_match(options.label_regex, labels)

    def pulls_in(self, name: str, *, is_clean_up: bool) -> bool:
        """Whether a set-up or clean-up may join the tests that were chosen."""
        options = self.options
        patterns = options.any_fixture_regex, options.clean_up_regex if is_clean_up else options.setup_regex
        return not any(pattern and re.search(pattern, name) for pattern in patterns)

    def asks_for(self, label: str) -> bool:
        """Whether opt-in tests with this label are wanted."""
        options = self.options
        return label in (*options.label, *options.with_, *wanted_markers(self.marker_expression)) or any(
            re.search(pattern, label) for pattern in options.label_regex
        )

    def check(self, known_labels: Collection[str]) -> None:
        """A misspelt label would otherwise leave tests out, or in, without a word."""
        options = self.options
        for label in (*options.label, *options.with_, *options.exclude_label):
            if label not in known_labels:
                raise HarnessError(f"no test has the label {label!r}{_label_hint(label, known_labels)}")
        for pattern in options.label_regex:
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


def _names_in(file: Path) -> frozenset[str]:
    try:
        lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise HarnessError(f"{file}: the list of tests cannot be read: {error.strerror}") from None
    return frozenset([*lines, *map(str.strip, lines)])


def _all_match(patterns: Iterable[str], labels: Collection[str]) -> bool:
    return all(any(re.search(pattern, label) for label in labels) for pattern in patterns)


def _label_hint(label: str, known: Collection[str]) -> str:
    return suggest(label, known) or (f"; the labels are {', '.join(sorted(known))}" if known else "")
