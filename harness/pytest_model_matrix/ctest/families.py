"""Folding runs of similar tests into families with axes. Names and order stay as they are.

A family's member is one test or, where a loop's body adds several (encode, then compare), those few.
"""

import itertools
import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_model_matrix.ctest.columns import Columns, tokens_of, trim
from pytest_model_matrix.ctest.entries import TestEntry, from_items, new_name, to_items
from pytest_model_matrix.ctest.yaml_text import render
from pytest_model_matrix.matrix.names import as_written

_SMALLEST_FAMILY = 3
_MOST_AXES = 4  # for each test of a member
_MOST_STRAYS = 4
_MOST_STEPS = 8  # tests in a member
_LARGEST_GRID = 200  # beyond which looking for strays takes too long
# Keys whose text may differ in a family, by way of its axes. Any other difference goes in a row's `set`.
_TEXTS = ("command", "cwd", "env", "required_files", "pass_regex", "fail_regex", "skip_regex")
_NAME_LISTS = ("needs", "after", "cleans_up", "labels", "locks")
_VAGUE = ("name", "program", "argument")  # axes are named so only for want of a flag or a variable


class _Named(NamedTuple):
    name: str
    settings: TestEntry


class _Position(NamedTuple):
    step: int  # which of a member's tests
    key: str
    part: int | str | None  # the index or variable under the key


_Member = Sequence[_Named]


def fold(tests: Mapping[str, TestEntry], taken: Collection[str]) -> dict[str, TestEntry]:
    """The entries of `tests`. No axis gets a name that is `taken`."""
    flat = [_Named(*test) for test in tests.items()]
    entries: dict[str, TestEntry] = {}
    done = 0
    for start, run in sorted(_best_loops(flat, taken).items()):
        _singly(flat[done:start], taken, entries)
        entries.update(filter(None, [_family(run, taken, entries)]))
        done = start + len(run) * len(run[0])
    return _singly(flat[done:], taken, entries)


def _best_loops(tests: Sequence[_Named], taken: Collection[str]) -> dict[int, list[_Member]]:
    """By their starts. Where runs overlap, the one that saves most keeps the tests."""

    def saving(run: list[_Member]) -> int:
        family, apart = _family(run, taken, ()), [*itertools.chain(*run)]
        if family is None:
            return 0
        return _size(_singly(apart, taken, {}, roughly=len(run) > _LARGEST_GRID)) - _size(dict([family]))

    position = {test.name: index for index, test in enumerate(tests)}
    free = set(position)
    chosen = {}
    for saved, whole in sorted(((saving(run), run) for run in _loop_bodies(tests)), key=lambda it: -it[0]):
        parts = itertools.groupby(whole, key=lambda member: all(test.name in free for test in member))
        for run in [list(part) for is_free, part in parts if is_free]:
            if (saved if len(run) == len(whole) else saving(run)) > 0:
                chosen[position[run[0][0].name]] = run
                free -= {test.name for member in run for test in member}
    return chosen


def _size(entries: Mapping[str, TestEntry]) -> int:
    """The characters to read, where a line counts for some more."""
    text = render({"tests": entries}, [])
    return len(text) + 20 * text.count("\n")


def _shape(settings: TestEntry) -> object:
    flags = [it.partition("=")[0] if re.match(r"--?[a-zA-Z]{2}", it) else "" for it in settings["command"]]
    lengths = {key: len(it) for key in _TEXTS if isinstance(it := settings.get(key), list)}
    variables = [(name, value is None) for name, value in settings.get("env", {}).items()]
    return lengths, "cwd" in settings, variables, flags, settings.get("when"), settings.get("cases")


def _singly(
    tests: Sequence[_Named], taken: Collection[str], entries: dict[str, TestEntry], *, roughly: bool = False
) -> dict[str, TestEntry]:
    """Add the tests to `entries`, with families whose members are single tests."""
    for _, alike in itertools.groupby(tests, key=lambda test: _shape(test.settings)):
        runs = _split([[test] for test in alike])
        for run in runs if roughly else itertools.chain.from_iterable(map(_grid_apart, runs)):
            family = _family(run, taken, entries)
            entries.update([family] if family else (member[0] for member in run))
    return entries


def _loop_bodies(tests: Sequence[_Named]) -> Iterator[list[_Member]]:
    """Runs in which a few different tests come round again and again. They may overlap."""
    fixed = [
        (
            {key: value for key, value in settings.items() if key not in (*_TEXTS, *_NAME_LISTS)},
            "cwd" in settings,
            [(name, value is None) for name, value in settings.get("env", {}).items()],
        )
        for _, settings in tests
    ]
    roles = [
        (it["command"][0], len(it["command"]), [key in it for key in _NAME_LISTS], own)
        for (_, it), own in zip(tests, fixed, strict=True)
    ]

    def extent(start: int, steps: int, alike_from: int) -> int:
        """The first `alike_from` tests of each round may run any program with any arguments."""
        end = start + steps
        while (
            fixed[end : end + steps] == fixed[start : start + steps]
            and roles[end + alike_from : end + steps] == roles[start + alike_from : start + steps]
            and (not alike_from or roles[end] != roles[end + 1])
        ):
            end += steps
        return end

    searched: dict[tuple[int, int, int], int] = {}  # how far each kind of run has been followed
    for start in range(len(tests)):
        for steps, alike_from in [*((steps, 0) for steps in range(2, _MOST_STEPS + 1)), (2, 1)]:
            body, kind = roles[start : start + steps], (steps, alike_from, start % steps)
            if start < searched.get(kind, 0) or any(body[it:] + body[:it] == body for it in range(1, steps)):
                continue  # such a body is several rounds of a shorter one
            searched[kind] = end = extent(start, steps, alike_from)
            whole: list[_Member] = [tests[it : it + steps] for it in range(start, end, steps)]
            if len(whole) >= _SMALLEST_FAMILY:
                yield from [whole] if alike_from else _split(whole)


def _split(run: list[_Member]) -> Iterator[list[_Member]]:
    """Part a run where its program or the start of its names changes, if the parts are still families."""
    by_program = [list(it) for _, it in itertools.groupby(run, key=lambda it: it[0].settings["command"][0])]
    by_name = [list(it) for _, it in itertools.groupby(run, key=lambda it: tokens_of(it[0].name)[:1])]
    for parts in (by_program, by_name):
        in_families = sum(len(part) for part in parts if len(part) >= _SMALLEST_FAMILY)
        if len(parts) > 1 and in_families > len(run) / 2:
            whole = _family(run, (), ()) if len(set(map(len, parts))) == 1 else None
            if whole and len(whole[1]["matrix"]) > 1 + (len(run[0]) > 1):
                break  # the parts are the rounds of an outer loop
            for is_family, neighbours in itertools.groupby(parts, key=lambda it: len(it) >= _SMALLEST_FAMILY):
                for part in neighbours if is_family else [list(itertools.chain(*neighbours))]:
                    yield from _split(part)
            return
    yield run


def _grid_apart(run: list[_Member]) -> list[list[_Member]]:
    """Part nested loops from the few tests of the same shape that follow or precede them."""
    whole = _family(run, (), ())
    if whole and (len(axes := whole.settings["matrix"]) > 1 or isinstance(next(iter(axes.values()))[0], str)):
        return [run]
    for count in range(1, min(_MOST_STRAYS, len(run) // 3) + 1) if len(run) <= _LARGEST_GRID else ():
        for start in (0, count):
            end = len(run) - count + start
            grid = _family(run[start:end], (), ())
            if grid and len(grid.settings["matrix"]) > 1:
                strays = [member[0] for member in (*run[:start], *run[end:])]
                if not whole or _size(dict([grid, *strays])) < 1.2 * _size(dict([whole])):
                    return [run[:start], run[start:end], run[end:]]
    return [run]


def _family(run: Sequence[_Member], taken: Collection[str], keys: Container[str]) -> _Named | None:
    """The entry for the whole run, if it is worth having. Its key is none of `keys`."""
    if len(run) < _SMALLEST_FAMILY or "cases" in run[0][0].settings:
        return None
    family = _entry(run, Columns(taken, by_token=False), taken)
    if family is None or any(isinstance(axis[0], dict) for axis in family.settings["matrix"].values()):
        finer = _entry(run, Columns(taken, by_token=True), taken)
        if finer and len(finer.settings["matrix"]) > (len(family.settings["matrix"]) if family else 1):
            family = finer
    if family and family.name in keys:
        # Two families may have names of one pattern, but not one key.
        return _family(run, {*taken, re.findall(r"\$\{(\w+)\}", family.name)[-1]}, keys)
    return family


def _entry(run: Sequence[_Member], axes: Columns, taken: Collection[str]) -> _Named | None:
    steps: list[TestEntry] = [{} for _ in run[0]]
    columns = {}
    own: list[TestEntry] = [{} for _ in run]
    for step, tests in enumerate(zip(*run, strict=True)):
        lined_up = _lined_up([{"name": name, **settings} for name, settings in tests], len(steps) > 1)
        for key, values in lined_up.items():
            steps[step][key] = first = values[0].copy() if isinstance(values[0], list | dict) else values[0]
            parts = range(len(first)) if isinstance(first, list) else first if key == "env" else [None]
            for part in parts:
                columns[_Position(step, key, part)] = [it if part is None else it[part] for it in values]
        shared, rest = _other_settings([test.settings for test in tests], lined_up)
        steps[step] |= shared
        own = [mine | more for mine, more in zip(own, rest, strict=True)]

    varying = {at: column for at, column in columns.items() if column.count(column[0]) < len(column)}
    hints = {at: _axis_hint(at, steps[at.step], column[0]) for at, column in varying.items()}
    tokens = {at: list(map(tokens_of, it)) for at, it in varying.items() if isinstance(it[0], str)}
    # The shortest differences first, since the longer ones are often made of them.
    order = sorted(
        tokens,
        key=lambda at: (sum(map(len, trim(tokens[at])[1])), at.key in _NAME_LISTS, hints[at] in _VAGUE),
    )
    if axes.by_token:  # a name keeps the loops' values apart, where an argument may join them
        order.sort(key=lambda at: at.key != "name")
    for at in [*order, *(at for at in varying if at not in tokens)]:
        text = axes.template(tokens[at], hints[at]) if at in tokens else None
        holder: Any = steps[at.step] if at.part is None else steps[at.step][at.key]
        part = at.key if at.part is None else at.part
        holder[part] = as_written(axes.add(varying[at], hints[at])) if text is None else text
        if len(axes.values) > _MOST_AXES * len(steps):
            return None

    name = steps[0]["name"]
    matrix = axes.matrix(own, name)
    if len(steps) > 1:
        return _with_steps(steps, matrix, new_name("step", {*taken, *axes.values}))
    del steps[0]["name"]
    return _Named(name, {"matrix": matrix, **steps[0]}) if _is_shorter(columns, matrix, own) else None


def _lined_up(tests: Sequence[TestEntry], splices: bool) -> dict[str, list[Any]]:
    """For each key that axes can cover, its value in every test, with lists brought to one length."""
    lined_up = {}
    for key in ("name", *_TEXTS, *_NAME_LISTS):
        values = [test.get(key, []) for test in tests]
        if not any(values):
            continue
        if not isinstance(values[0], list) or len(set(map(len, values))) == 1:
            lined_up[key] = values
        elif splices:
            lined_up[key] = _around_a_list(values, head=int(key == "command"))
    return lined_up


def _around_a_list(lists: Sequence[list[str]], head: int) -> list[list[Any]]:
    """Each list with its middle as one item: from where they differ to the first word that all end with."""
    shortest = min(map(len, lists))
    while head < shortest and len({words[head] for words in lists}) == 1:
        head += 1
    anchors = (back for back in range(shortest - head, 0, -1) if len({it[-back] for it in lists}) == 1)
    tail = next(anchors, 0)
    return [[*it[:head], it[head : len(it) - tail], *it[len(it) - tail :]] for it in lists]


def _with_steps(steps: list[TestEntry], matrix: TestEntry, axis: str) -> _Named:
    """The innermost axis has a row for each of a member's tests."""
    prefix, middles, suffix = trim([tokens_of(step.pop("name")) for step in steps], may_be_empty=True)
    shared, own = _other_settings(steps, ())
    rows = [{axis: "".join(name), "set": settings} for name, settings in zip(middles, own, strict=True)]
    return _Named(prefix + as_written(axis) + suffix, {"matrix": {**matrix, axis: rows}, **shared})


def _axis_hint(position: _Position, settings: TestEntry, sample: object) -> str:
    _, key, part = position
    if key != "command":
        return part if isinstance(part, str) else key.replace("regex", "pattern")
    assert isinstance(part, int)
    if not isinstance(sample, str):
        return "flags"
    if part == 0:
        return "program"
    flag = re.match(r"(?:-D|--?)([a-zA-Z][\w-]+)=", sample) or re.fullmatch(
        r"--?([a-zA-Z][\w-]+)", str(settings["command"][part - 1])
    )
    return flag[1] if flag else "checksum" if re.fullmatch("[0-9a-f]{32,}", sample) else "argument"


def _other_settings(tests: Sequence[TestEntry], covered: Container[str]) -> tuple[TestEntry, list[TestEntry]]:
    """Of the keys that are not `covered`: what all the tests have, and what each has besides."""
    items = [[it for it in to_items(settings) if it.key not in covered] for settings in tests]
    shared = [item for item in items[0] if all(item in own for own in items)]
    return from_items(shared), [from_items(item for item in own if item not in shared) for own in items]


def _is_shorter(columns: Mapping[_Position, list[Any]], matrix: TestEntry, own: Sequence[TestEntry]) -> bool:
    """Tests that merely have as many arguments as each other are better left apart."""
    apart = sum(len(text or "") for column in columns.values() for text in column)
    rows = (row if isinstance(row, dict) else {"": row} for axis in matrix.values() for row in axis)
    in_axes = sum(len(value) for row in rows for key, value in row.items() if key != "set")
    in_rows = sum(len(str(value)) for settings in own for value in settings.values())
    return in_axes + in_rows < 0.6 * (apart + in_rows)
