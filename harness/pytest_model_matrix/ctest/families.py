"""Folding runs of similar tests into families with axes. Names and order stay as they are."""

import copy
import itertools
import math
import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_model_matrix.ctest.entries import TestEntry, from_items, new_name, to_items
from pytest_model_matrix.matrix.names import as_written

_SMALLEST_FAMILY = 3
_MOST_AXES = 4
_SAMPLE_ROWS = 8
_MOST_STRAYS = 4
_LARGEST_GRID = 200  # beyond which looking for strays takes too long
# Keys whose text may differ in a family, by way of its axes. Any other difference goes in a row's `set`.
_FOLDED_KEYS = ("command", "cwd", "env", "required_files", "pass_regex", "fail_regex", "skip_regex")
_TOKEN = re.compile(r"\$\$|\$\{[^}]*\}|[^\W\d_]+|\d+(?:\.\d+)*|.", re.DOTALL)

Tokens = tuple[str, ...]
Position = tuple[str, int | str | None]  # a key, and the index or variable under it
_NAME: Position = ("name", None)
_VAGUE = ("name", "program", "argument")  # axes are named so only for want of a flag or a variable


@dataclass(frozen=True)
class _Member:
    name: str
    settings: TestEntry
    texts: dict[Position, str]

    @property
    def shape(self) -> object:
        command = self.settings["command"]
        flags = [word.partition("=")[0] if re.match(r"--?[a-zA-Z]{2}", word) else "" for word in command]
        return list(self.texts), list(self.settings.get("env", ())), flags, self.settings.get("when")


def fold(tests: Mapping[str, TestEntry], taken: Collection[str]) -> dict[str, TestEntry]:
    """The entries of `tests`. No axis gets a name that is `taken`."""
    entries: dict[str, TestEntry] = {}
    flat = (_Member(name, settings, _texts(name, settings)) for name, settings in tests.items())
    for _, alike in itertools.groupby(flat, key=lambda test: test.shape):
        for run in itertools.chain.from_iterable(map(_grid_apart, _split(list(alike)))):
            family = _family(run, taken, entries)
            entries.update([family] if family else ((test.name, test.settings) for test in run))
    return entries


def _texts(name: str, settings: TestEntry) -> dict[Position, str]:
    texts: dict[Position, str | None] = {}
    for key in _FOLDED_KEYS:
        value = settings.get(key)
        if isinstance(value, dict):
            texts.update(((key, variable), text) for variable, text in value.items())
        elif isinstance(value, list):
            texts.update(((key, index), text) for index, text in enumerate(value))
        else:
            texts[key, None] = value
    return {position: text for position, text in ({_NAME: name} | texts).items() if text is not None}


def _split(run: list[_Member]) -> Iterator[list[_Member]]:
    """Part a run where its program or the start of its names changes, if the parts are still families."""
    by_program = [list(part) for _, part in itertools.groupby(run, key=lambda test: test.texts["command", 0])]
    by_name = [list(part) for _, part in itertools.groupby(run, key=lambda test: _tokens(test.name)[:1])]
    for parts in (by_program, by_name):
        in_families = sum(len(part) for part in parts if len(part) >= _SMALLEST_FAMILY)
        if len(parts) > 1 and in_families > len(run) / 2:
            for is_family, neighbours in itertools.groupby(parts, key=lambda it: len(it) >= _SMALLEST_FAMILY):
                for part in neighbours if is_family else [list(itertools.chain(*neighbours))]:
                    yield from _split(part)
            return
    yield run


def _grid_apart(run: list[_Member]) -> list[list[_Member]]:
    """Part nested loops from the few tests of the same shape that follow or precede them."""
    for strays in range(min(_MOST_STRAYS, len(run) // 3) + 1) if len(run) <= _LARGEST_GRID else ():
        for start in dict.fromkeys((0, strays)):
            end = len(run) - strays + start
            family = _family(run[start:end], (), ())
            axes = family[1]["matrix"].values() if family else ()
            if len(axes) > 1 or (not strays and any(isinstance(axis[0], str) for axis in axes)):
                return [run[:start], run[start:end], run[end:]]
    return [run]


def _family(
    run: Sequence[_Member], taken: Collection[str], entries: Container[str]
) -> tuple[str, TestEntry] | None:
    if len(run) < _SMALLEST_FAMILY:
        return None
    columns = {position: [_tokens(test.texts[position]) for test in run] for position in run[0].texts}
    varying = {position: _trim(column) for position, column in columns.items() if len(set(column)) > 1}

    axes: dict[str, list[Tokens]] = {}
    templates: dict[Position, str] = {}
    # The shortest differences first, since the longer ones are often made of them.
    hints = {position: _axis_hint(position, run[0]) for position in varying}
    for position in sorted(varying, key=lambda it: (sum(map(len, varying[it][1])), hints[it] in _VAGUE)):
        prefix, middles, suffix = varying[position]
        template = _in_terms_of(axes, columns[position])
        if template is None:
            axis = new_name(hints[position], {*taken, *axes})
            axes[axis] = middles
            template = prefix + as_written(axis) + suffix
        templates[position] = template

    shared, own = _other_settings(run)
    if len(axes) > _MOST_AXES or not _is_shorter(run, axes, own):
        return None
    # Two families may have names of one pattern, but not one key.
    tried = {*taken, *axes}
    while templates[_NAME] in entries:
        old = next(axis for axis in axes if as_written(axis) in templates[_NAME])
        tried.add(new := new_name(re.sub(r"_\d+$", "", old), tried))
        axes = {new if axis == old else axis: column for axis, column in axes.items()}
        templates = {it: _substitute(text, {old: as_written(new)}) for it, text in templates.items()}

    settings = {key: copy.copy(run[0].settings[key]) for key in _FOLDED_KEYS if key in run[0].settings}
    for (key, part), template in templates.items():
        if part is not None:
            settings[key][part] = template
        elif key != "name":
            settings[key] = template
    named_first = sorted(axes, key=lambda axis: as_written(axis) not in templates[_NAME])
    values = {axis: ["".join(tokens) for tokens in axes[axis]] for axis in named_first}
    return templates[_NAME], {"matrix": _matrix(values, own, taken), **settings, **shared}


def _tokens(text: str) -> Tokens:
    return tuple(_TOKEN.findall(text))


def _substitute(template: str, values: Mapping[str, str]) -> str:
    by_reference = {as_written(axis): value for axis, value in values.items()}
    return "".join(by_reference.get(token, token) for token in _tokens(template))


def _trim(column: Sequence[Tokens]) -> tuple[str, list[Tokens], str]:
    """What all the texts start with, what then differs, and what all end with."""

    def common(texts: Sequence[Tokens]) -> int:
        length = 0
        # Each keeps a token at least, and starts and ends with a whole word.
        while all(len(text) > length + 1 and text[length] == texts[0][length] for text in texts):
            length += 1
        while length and not all(text[length][-1].isalnum() or len(text[length]) > 1 for text in texts):
            length -= 1
        return length

    start = common(column)
    end = common([text[start:][::-1] for text in column])
    first = column[0]
    middles = [text[start : len(text) - end] for text in column]
    return "".join(first[:start]), middles, "".join(first[len(first) - end :])


def _in_terms_of(axes: Mapping[str, Sequence[Tokens]], column: Sequence[Tokens]) -> str | None:
    """One template over the axes that gives each text of the column, if there is one."""
    # In a single row two axes may be equal, or a value may turn up by chance; so guess from several.
    for sample in range(0, len(column), math.ceil(len(column) / _SAMPLE_ROWS)):
        known = sorted(((values[sample], axis) for axis, values in axes.items()), key=lambda it: -len(it[0]))
        guess, rest = [], column[sample]
        while rest:
            starting = (
                (value, as_written(axis)) for value, axis in known if value and rest[: len(value)] == value
            )
            value, token = next(starting, (rest[:1], rest[0]))
            guess.append(token)
            rest = rest[len(value) :]
        template = "".join(guess)
        rows = ({axis: "".join(values[row]) for axis, values in axes.items()} for row in range(len(column)))
        if all(_substitute(template, row) == "".join(text) for row, text in zip(rows, column, strict=True)):
            return template
    return None


def _axis_hint(position: Position, test: _Member) -> str:
    key, part = position
    if key != "command":
        return part if isinstance(part, str) else key.replace("regex", "pattern")
    assert isinstance(part, int)
    if part == 0:
        return "program"
    command = test.settings["command"]
    flag = re.match(r"(?:-D|--?)([a-zA-Z][\w-]+)=", command[part]) or re.fullmatch(
        r"--?([a-zA-Z][\w-]+)", command[part - 1]
    )
    return flag[1] if flag else "argument"


def _other_settings(run: Sequence[_Member]) -> tuple[TestEntry, list[TestEntry]]:
    """Of what axes do not cover: what all the tests have, and what each has besides."""
    items = [[it for it in to_items(test.settings) if it.key not in _FOLDED_KEYS] for test in run]
    shared = [item for item in items[0] if all(item in own for own in items)]
    return from_items(shared), [from_items(item for item in own if item not in shared) for own in items]


def _is_shorter(
    run: Sequence[_Member], axes: Mapping[str, Sequence[Tokens]], own: Sequence[TestEntry]
) -> bool:
    """Tests that merely have as many arguments as each other are better left apart."""
    apart = sum(len(text) for test in run for text in test.texts.values())
    in_axes = sum(len("".join(value)) for values in axes.values() for value in values)
    in_rows = sum(len(str(value)) for settings in own for value in settings.values())
    return in_axes + in_rows < 0.6 * (apart + in_rows)


def _matrix(axes: Mapping[str, list[str]], own: Sequence[TestEntry], taken: Collection[str]) -> TestEntry:
    if not any(own):
        for order in itertools.permutations(axes):
            distinct = {axis: list(dict.fromkeys(axes[axis])) for axis in order}
            rows = list(zip(*(axes[axis] for axis in order), strict=True))
            if (
                math.prod(map(len, distinct.values())) == len(rows)
                and list(itertools.product(*distinct.values())) == rows
            ):
                return distinct
    cases: list[TestEntry] = [{axis: values[row] for axis, values in axes.items()} for row in range(len(own))]
    for case, settings in zip(cases, own, strict=True):
        if settings:
            case["set"] = settings
    return {new_name("case", {*taken, *axes}): cases}
