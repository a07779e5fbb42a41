"""From the entries under `tests` to the tests that they stand for."""

import re
from contextlib import suppress

from harness.matrix import names, nodes
from harness.matrix.axes import MAX_TESTS, Axes, Row, label_of
from harness.matrix.convert import Converter
from harness.matrix.documents import Entry
from harness.matrix.layers import Conditional, Layers
from harness.matrix.merging import Merger
from harness.matrix.model import Layer, Test
from harness.matrix.nodes import Invalid, Node, Place
from harness.matrix.scope import Scope

_FILE_NAMES = frozenset(["file", "stem", "id"])
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


class Expansion:
    def __init__(self, layers: Layers, merger: Merger, options: Scope, converter: Converter) -> None:
        self._layers = layers
        self._merger = merger
        self._options = options
        self._converter = converter
        self._problems = options.surroundings.problems
        self.tests: dict[str, Test] = {}
        self.places: dict[str, Place] = {}  # of every name, the tests with mistakes too
        self.knows_all_names = True
        self.replaced_families: list[str] = []  # how the names start, where -D chose the rows

    def add(self, entry: Entry) -> None:
        self._problems.subject = f"tests.{entry.name}"
        try:
            own = self._layers.layer("test", entry.node, structure=True)
            axes = self._axes(own)
            rows = axes.rows(entry.place, room=MAX_TESTS - len(self.places))
            named = [(row, *self._name(entry, row, axes)) for row in rows]
        except Invalid:
            self.knows_all_names = False
            return
        if axes.is_replaced:
            self.replaced_families.append(entry.name.partition("$")[0])
        unused = dict(axes.to_be_used)
        unused_files = axes.discovers
        for row, name, scope in named:
            try:
                self.tests[name] = self._test(entry, own, row, name, scope)
            except Invalid:
                unused, unused_files = {}, None  # the value with the mistake may be the one that uses it
            if unused_files and scope.used & _FILE_NAMES:
                unused_files = None
            for used in scope.used & unused.keys():
                del unused[used]
        if unused_files:
            self._problems.add(unused_files, "nothing uses the files found; write $file where one belongs")
        for name, place in unused.items():
            self._problems.add(
                place, f"nothing uses the axis {name!r}; write ${name} where its value belongs"
            )

    def _axes(self, own: Layer) -> Axes:
        structure = own.node.entries
        extends = structure.get("extends")
        # An axis may choose the template, and then the axes are the test's own.
        if extends and not (extends.has_names and "matrix" in structure):
            for template in reversed(self._layers.templates(own, self._options)):
                structure = {**template.node.entries, **structure}
        axes = Axes(self._options, self._converter)
        if "discover" in structure:
            axes.add_files(structure["discover"])
        if "matrix" in structure:
            axes.add_matrix(structure["matrix"])
        if "exclude" in structure:
            axes.add_excludes(structure["exclude"])
        return axes

    def _name(self, entry: Entry, row: Row, axes: Axes) -> tuple[str, Scope]:
        values = {name: node for choice in row for name, node in choice.values.items()}
        if row:
            labelling = self._options.nested(values)
            labels = [names.bind(label_of(labelling.expand(choice.label)), _short) for choice in row]
            values["id"] = nodes.scalar(entry.place, names.escape("-".join(labels)))
        name, is_distinct = entry.name, False
        scope = self._options.nested(values)
        if "$" in name:
            naming = self._options.nested({key: _listed(node, axes) for key, node in values.items()})
            name = self._converter.final_text(naming.text(name, entry.place), entry.place)
            scope.used |= naming.used - _FILE_NAMES if axes.discovers else naming.used
            is_distinct = bool(naming.used)
        if row and not is_distinct:
            name = f"{name}[{'-'.join(labels)}]"
        if not name.strip() or _CONTROL_CHARACTER.search(name):
            raise self._problems.add(entry.place, f"{name!r} cannot be a test's name")
        if name in self.places:
            other = self.places[name]
            where = f"the other is at {other}"
            if other is entry.place:
                where = (
                    "use $file in the name" if axes.discovers else "give each row its own 'id', or use $id"
                )
            raise self._problems.add(entry.place, f"two tests are named {name!r}; {where}")
        self.places[name] = entry.place
        return name, scope

    def _test(self, entry: Entry, own: Layer, row: Row, name: str, scope: Scope) -> Test:
        overrides = self._layers.overrides(entry.document, name)
        unconditional = [*self._layers.templates(own, scope), own]
        for choice in row:
            if choice.settings:
                with suppress(Invalid):
                    unconditional.append(self._layers.layer("row", choice.settings))
        stack = [*self._layers.defaults(entry.document), *map(Conditional, unconditional), *overrides]
        return self._merger.merge(name, entry.name, entry.place, stack, scope)


def _listed(node: Node, axes: Axes) -> Node:
    return axes.listed_files.get(node, node)


def _short(late_name: str) -> str:
    """How an id spells an axis value such as `$archive` or `${models.small}`."""
    return names.split(late_name)[1] or late_name
