"""`matrix` and `discover`: the rows that one entry under `tests` stands for."""

import itertools
import math
import os
from pathlib import PurePosixPath

from msgspec import Struct

from pytest_model_matrix.errors import suggest
from pytest_model_matrix.matrix import names, nodes
from pytest_model_matrix.matrix.converter import Converter
from pytest_model_matrix.matrix.documents import find_files
from pytest_model_matrix.matrix.nodes import Mapping, Node, Place, Scalar, Sequence
from pytest_model_matrix.matrix.scope import RESERVED, Scope, is_replaced_list

MAX_TESTS = 100_000


class Choice(Struct):
    """One item of one axis."""

    label: Node  # its part of the id
    values: dict[str, Node]
    settings: Node | None = None


Combination = tuple[Choice, ...]


class Axes:
    def __init__(self, options: Scope, converter: Converter) -> None:
        self._options = options
        self._converter = converter
        self._problems = options.surroundings.problems
        self._axes: list[list[Choice]] = []
        self._excludes: list[Node] = []
        self._defined: dict[str, str] = {}  # each name's axis
        self.to_be_used: dict[str, Place] = {}
        self.discovers: Place | None = None
        self.is_replaced = False  # an axis came from -D, so rows that the file speaks of may be missing
        self.listed_files: dict[Node, Node] = {}  # `$file`, to how a test's name spells it

    def add_files(self, patterns: Node) -> None:
        choices: dict[str, Choice] = {}
        for pattern in nodes.items_of(self._options.expand(patterns)):
            place, folder = pattern.place, pattern.place.file.parent
            text = self._converter.final_text(self._problems.text(pattern), place)
            found = find_files(text.removeprefix(f"{folder}/"), folder)
            if not found:
                raise self._problems.add(place, f"discover: no file matches {text!r} in {folder}")
            for name in found:
                stem = nodes.scalar(place, names.escape(PurePosixPath(name).stem))
                file = nodes.scalar(place, names.escape(os.path.join(folder, name)))
                self.listed_files[file] = nodes.scalar(place, names.escape(name))
                choices[name] = Choice(stem, {"file": file, "stem": stem})
        self.discovers = patterns.place
        self._add("discover", patterns.place, list(choices.values()))

    def add_matrix(self, node: Node) -> None:
        matrix = self._problems.mapping(self._options.expand(node) if isinstance(node, Scalar) else node)
        for axis, values in matrix.entries.items():
            place = matrix.key_places[axis]
            if axis == "exclude":
                self.add_excludes(values)
            else:
                self._add(axis, place, [self._choice(axis, place, item) for item in self._items(values)])

    def add_excludes(self, node: Node) -> None:
        for item in nodes.items_of(node):
            self._excludes += (
                nodes.items_of(self._options.expand(item)) if isinstance(item, Scalar) else [item]
            )

    def rows(self, place: Place, room: int) -> list[Combination]:
        count = math.prod(map(len, self._axes))
        if count > room:
            sizes = " x ".join(str(len(axis)) for axis in self._axes) or "1"
            raise self._problems.add(
                place, f"axes of {sizes} take the matrix past {MAX_TESTS:,} tests (the limit)"
            )
        rows = list(itertools.product(*self._axes))
        dropped = {index for exclude in self._excludes for index in self._matching(exclude, rows)}
        if len(dropped) == len(rows):
            raise self._problems.add(place, "'exclude' leaves no test")
        return [row for index, row in enumerate(rows) if index not in dropped]

    def _items(self, node: Node) -> list[Node]:
        """An option's list is spliced in. Other names wait, as they may be those of other axes."""
        items: list[Node] = []
        for item in nodes.items_of(node):
            if isinstance(item, Scalar) and item.is_blank:
                raise self._problems.add(item.place, "an axis needs a list of values")
            name = item.text.strip("${}") if isinstance(item, Scalar) and item.text.startswith("$") else ""
            self.is_replaced |= is_replaced_list(self._options.values.get(name))
            items += nodes.items_of(self._options.expand(item)) if name in self._options else [item]
        return items

    def _choice(self, axis: str, place: Place, item: Node) -> Choice:
        if not isinstance(item, Mapping):
            self.to_be_used.setdefault(axis, place)
            return Choice(item, {axis: item})
        values = {name: node for name, node in item.entries.items() if name not in ("id", "set")}
        for name in values:
            self.to_be_used.setdefault(name, item.key_places[name])
        if not values and "id" not in item.entries:
            raise self._problems.add(item.place, "a row needs an 'id' or a value")
        label = item.entries.get("id") or nodes.sequence(item.place, list(values.values()))
        if "id" in item.entries and axis != "id":
            values.setdefault(axis, label)
        return Choice(label, values, item.entries.get("set"))

    def _add(self, axis: str, place: Place, choices: list[Choice]) -> None:
        if not choices:
            raise self._problems.add(place, f"the axis {axis!r} is empty, so there would be no test")
        for name in {name: None for choice in choices for name in choice.values}:
            if name in RESERVED:
                raise self._problems.add(place, f"the name {name!r} is reserved")
            if name in self._options or name in self._options.surroundings.assets:
                raise self._problems.add(place, f"{name!r} is already the name of an option or an asset")
            if self._defined.setdefault(name, axis) != axis:
                raise self._problems.add(place, f"{name!r} is already set by {self._defined[name]!r}")
        self._axes.append(choices)

    def _matching(self, exclude: Node, rows: list[Combination]) -> list[int]:
        wanted = self._problems.mapping(exclude).entries
        for name in wanted.keys() - {*self._defined, "id"}:
            raise self._problems.add(
                exclude.place, f"exclude: no axis {name!r}{suggest(name, self._defined)}"
            )
        tests = [self._chosen(name, value) for name, value in wanted.items()]
        found = [
            index
            for index, row in enumerate(rows)
            if all(any(id(choice) in chosen for choice in row) for chosen in tests)
        ]
        if not found and not self.is_replaced:
            raise self._problems.add(exclude.place, "this 'exclude' matches no combination")
        return found

    def _chosen(self, name: str, wanted: Node) -> set[int]:
        """The choices in which `name` has the wanted value, or one of a list of them."""
        forms = (wanted, self._options.expand(wanted))  # most axis values are still as they were typed
        labels = {label_of(node) for form in forms for node in (form, *nodes.items_of(form))}
        chosen = set()
        for choice in itertools.chain(*self._axes):
            value = choice.label if name == "id" else choice.values.get(name)
            if value and label_of(self.listed_files.get(value, value)) in labels:
                chosen.add(id(choice))
        return chosen


def label_of(node: Node) -> str:
    if isinstance(node, Scalar):
        return node.text
    return "-".join(map(label_of, node.items if isinstance(node, Sequence) else node.entries.values()))
