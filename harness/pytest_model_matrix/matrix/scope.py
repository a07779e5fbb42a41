"""Replacing the names that are known when the matrix is read: options, axes, `$root` and `$python`."""

import os
import sys
from collections.abc import Collection, Mapping

from msgspec import Struct

from pytest_model_matrix.errors import MatrixError, suggest
from pytest_model_matrix.matrix import names, nodes, scalars
from pytest_model_matrix.matrix.names import Mention
from pytest_model_matrix.matrix.nodes import Invalid, Node, Place, Problems, Scalar, Sequence, Style
from pytest_model_matrix.matrix.scalars import split_list

RESERVED = ("out", "root", "python", "id")
MAX_TEXT = 1_000_000
MAX_WORK = 20_000_000
MAX_CHAIN = 32


class Surroundings(Struct):
    """What all the scopes of one matrix share."""

    problems: Problems
    assets: Collection[str]
    models: Collection[str]
    work: int = 0  # the values, or tens of characters, that names have stood for so far


class Scope:
    """The options, or one row of axes on top of them. Values may use each other in any order."""

    def __init__(
        self, values: dict[str, Node], surroundings: Surroundings, outer: "Scope | None" = None
    ) -> None:
        self.values = values
        self.surroundings = surroundings
        self.used: set[str] = set()
        self._outer = outer
        self._problems = surroundings.problems
        self._expanded: dict[str, Node | None] = {}  # None where that failed
        self._chain: list[str] = []

    def __contains__(self, name: str) -> bool:
        return name in self.values or (self._outer is not None and name in self._outer)

    def nested(self, values: dict[str, Node]) -> "Scope":
        return Scope(values, self.surroundings, self)

    def names(self) -> list[str]:
        return [*self.values, *(self._outer.names() if self._outer else ())]

    def get(self, name: str) -> Node | None:
        raw = self.values.get(name)
        if raw is None:
            return self._outer.get(name) if self._outer else None
        self.used.add(name)
        if not raw.has_names:
            return raw
        if name in self._chain:
            cycle = " -> ".join([*self._chain[self._chain.index(name) :], name])
            raise self._problems.add(raw.place, f"a cycle of names: {cycle}")
        if len(self._chain) >= MAX_CHAIN:
            raise self._problems.add(
                raw.place, f"names use each other more than {MAX_CHAIN} deep (the limit)"
            )
        if name not in self._expanded:
            self._expanded[name] = None
            self._chain.append(name)
            try:
                self._expanded[name] = self.expand(raw)
            finally:
                self._chain.pop()
        expanded = self._expanded[name]
        if expanded is None:
            raise Invalid
        return expanded

    def expand(self, node: Node) -> Node:
        """Return the node with only late names left, and each dollar sign written `$$`."""
        if not node.has_names:
            return node
        if isinstance(node, Scalar):
            return self._scalar(node)
        self._charge(node.place, node.size)
        if isinstance(node, Sequence):
            items: list[Node] = []
            for item, expanded in zip(node.items, self._each(node.items), strict=True):
                is_spliced = isinstance(item, Scalar) and isinstance(expanded, Sequence)
                items += nodes.items_of(expanded) if is_spliced else [expanded]
            return nodes.sequence(node.place, items)
        places = {self.text(key, node.key_places[key]): node.key_places[key] for key in node.entries}
        if len(places) < len(node.entries):
            raise self._problems.add(node.place, "two keys here come out the same")
        values = self._each(node.entries.values())
        return nodes.mapping(node.place, dict(zip(places, values, strict=True)), places)

    def text(self, text: str, place: Place) -> str:
        if "$" not in text:
            return text
        pieces = []
        length = 0
        for part in self._parse(text, place):
            pieces.append(names.escape(part) if isinstance(part, str) else self._piece(part.name, place))
            length += len(pieces[-1])
            if length > MAX_TEXT:
                raise self._problems.add(place, f"this text grows beyond {MAX_TEXT:,} characters (the limit)")
        self._charge(place, 1 + length // 10)
        return "".join(pieces)

    def _each(self, children: Collection[Node]) -> list[Node]:
        expanded = []
        for child in children:
            try:
                expanded.append(self.expand(child))
            except Invalid:
                continue
        if len(expanded) < len(children):
            raise Invalid
        return expanded

    def _scalar(self, node: Scalar) -> Node:
        parts = self._parse(node.text, node.place)
        value = self.get(parts[0].name) if len(parts) == 1 and isinstance(parts[0], Mention) else None
        if value is None:
            style = Style.QUOTED if node.style is Style.QUOTED else Style.SUPPLIED
            return nodes.scalar(node.place, self.text(node.text, node.place), style)
        self._charge(node.place, value.size)
        if isinstance(value, Scalar):
            style = Style.QUOTED if value.style is Style.QUOTED else Style.SUPPLIED
            return Scalar(node.place, value.text, style, value.has_names)
        return value

    def _piece(self, name: str, place: Place) -> str:
        value = self.get(name)
        if isinstance(value, Scalar):
            return value.text
        if value is not None:
            raise self._problems.add(
                place, f"${name} is {nodes.describe(value)}, so it cannot be part of a text"
            )
        if name == "root":
            return names.escape(str(place.file.parent))
        if name == "python":
            return names.escape(sys.executable)
        name = self.text(name, place)
        self._check_late(name, place)
        return names.as_written(name)

    def _check_late(self, name: str, place: Place) -> None:
        space, rest = names.split(name)
        assets, models = self.surroundings.assets, self.surroundings.models
        if space == "models" and rest not in models:
            raise self._problems.add(place, f"unknown model {rest!r}{suggest(rest, models)}")
        if space == "assets" and rest not in assets:
            way_out = f"; write ${{env.{name}}} for an environment variable, or $$ for a dollar sign"
            if name in models:
                way_out = f"; a model is written ${{models.{name}}}"
            else:
                way_out = suggest(name, [*self.names(), *assets, "out", "root", "python"]) or way_out
            raise self._problems.add(place, f"unknown name {name!r}{way_out}")

    def _parse(self, text: str, place: Place) -> tuple[str | Mention, ...]:
        try:
            return names.parse(text)
        except ValueError as error:
            raise self._problems.add(place, str(error)) from None

    def _charge(self, place: Place, work: int) -> None:
        self.surroundings.work += work
        if self.surroundings.work > MAX_WORK:
            raise MatrixError(
                f"{place}: the matrix's names stand for over {MAX_WORK:,} values in all (the limit)"
            )


def is_replaced_list(value: Node | None) -> bool:
    """Whether an option's value is a list from `-D` or a variable, in place of its default."""
    return isinstance(value, nodes.Sequence) and any(
        isinstance(item, Scalar) and item.style is Style.SUPPLIED for item in value.items
    )


def option_value(name: str, node: Node, defines: Mapping[str, str], problems: Problems) -> Node:
    default, given, origin = node, defines.get(name), f"-D {name}"
    if isinstance(node, nodes.Mapping):
        entries = problems.mapping(node, ("default", "env", "help")).entries
        default = entries.get("default") or nodes.scalar(node.place, "", Style.PLAIN)
        if given is None and "env" in entries:
            origin = problems.text(entries["env"])
            given = os.environ.get(origin) or None
    if given is None:
        is_null = isinstance(default, Scalar) and default.is_null
        return nodes.scalar(default.place, "", Style.SUPPLIED) if is_null else default

    def supplied(text: str) -> Scalar:
        return nodes.scalar(default.place, names.escape(text), Style.SUPPLIED)

    if isinstance(default, nodes.Sequence):
        return nodes.sequence(default.place, [supplied(item) for item in split_list(given)])
    if isinstance(default, nodes.Mapping):
        raise problems.add(default.place, f"{origin} cannot replace a mapping")
    if default.style is Style.PLAIN and isinstance(scalars.by_looks(default.text), bool):
        switch = scalars.boolean(given)
        if switch is None:
            raise problems.add(default.place, f"{origin} is {given!r}, but this option takes true or false")
        return supplied(str(switch).lower())
    if not given and not default.is_null:
        # `-D name=` gives empty text. As null, it would turn a gate off or remove a variable.
        return nodes.scalar(default.place, "", Style.QUOTED)
    return supplied(given)
