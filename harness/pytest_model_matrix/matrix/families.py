"""From an entry under `tests` to its family: a test for each combination, made of layers. Later ones win."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import inspect as types
from msgspec import structs

from pytest_model_matrix.errors import HarnessError, suggest
from pytest_model_matrix.keys import KeyProblem
from pytest_model_matrix.kinds import Kind
from pytest_model_matrix.kinds.command import CommandKeys
from pytest_model_matrix.kinds.command.cases import ListedCase, ListingError
from pytest_model_matrix.matrix import names, nodes
from pytest_model_matrix.matrix.axes import MAX_TESTS, Axes, Combination, label_of
from pytest_model_matrix.matrix.cases import (
    ANY_CASE,
    CASE_MARK,
    case_values,
    name_of,
    program_of,
    running_only,
)
from pytest_model_matrix.matrix.converter import Converter, bare, fields_of, role_of
from pytest_model_matrix.matrix.definitions import ADDING_UP, CommonKeys, Layer, Test, place_of, uses_of
from pytest_model_matrix.matrix.documents import NamedNode
from pytest_model_matrix.matrix.guards import false_guard
from pytest_model_matrix.matrix.layers import STRUCTURE_KEYS, Conditional, Layers
from pytest_model_matrix.matrix.nodes import Invalid, Node, Place
from pytest_model_matrix.matrix.scope import Scope
from pytest_model_matrix.store.cache import Cache

_NOT_FIELDS = STRUCTURE_KEYS | {"kind", "when"}
_IMPLYING = ("command", "script")
_FILE_NAMES = frozenset(["file", "stem", "id"])
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


class Merger:
    def __init__(
        self, kinds: Sequence[Kind], options: Scope, converter: Converter, defines: Mapping[str, str]
    ) -> None:
        self._kinds = {kind.name: kind for kind in kinds}
        self._converter = converter
        self._defines = defines
        self._problems = options.surroundings.problems
        self._converted: dict[tuple[Node, int], Any] = {}
        self.labels: set[str] = set()  # of every test, on any platform
        self._settings = fields_of(CommonKeys)
        kind_keys = {key for kind in kinds for key in kind.keys.__struct_encode_fields__}
        for key in kind_keys & {*_NOT_FIELDS, *self._settings}:
            owner = next(kind.name for kind in kinds if key in kind.keys.__struct_encode_fields__)
            raise HarnessError(f"the kind {owner!r} cannot have a key {key!r}: every test has that one")
        self.known_keys = {*_NOT_FIELDS, *self._settings, *kind_keys}

    def merge(self, name: str, family: str, place: Place, stack: list[Conditional], scope: Scope) -> Test:
        applies = [it.guard is None or false_guard(it.guard, scope, self._defines) is None for it in stack]
        layers = tuple(it.layer for it, is_applied in zip(stack, applies, strict=True) if is_applied)
        kind = self._kind(layers, place, scope)
        own_fields = fields_of(kind.keys)
        settings: dict[str, Any] = {}
        keys: dict[str, Any] = {}
        guard = None
        is_valid = True
        for conditional, is_applied in zip(stack, applies, strict=True):
            mapping = conditional.layer.node
            for key, node in mapping.entries.items():
                try:
                    if key == "when":
                        unmet = false_guard(node, scope, self._defines)
                        guard = guard or (unmet if is_applied else None)
                    elif field := self._settings.get(key) or own_fields.get(key):
                        value = self._value(node, field, scope)
                        if key == "labels":
                            self.labels.update(value)
                        if is_applied:
                            _put(settings if key in self._settings else keys, key, value)
                    elif key not in self.known_keys:
                        raise Invalid
                    elif key not in _NOT_FIELDS and not conditional.is_default:
                        message = f"a {kind.name!r} test does not take {key!r}{suggest(key, own_fields)}"
                        raise self._problems.add(mapping.key_places[key], message)
                except Invalid:
                    is_valid = False
        if not is_valid:
            raise Invalid
        if guard and not settings.get("skip"):
            settings["skip"] = f"when: {guard}"
        for reason in ("skip", "xfail"):
            settings[reason] = settings.get(reason) or None
        return Test(
            name=name,
            family=family,
            kind=kind,
            keys=self._converter.build(kind.keys, keys, place, lambda key: place_of(key, layers)),
            place=place,
            layers=layers,
            uses=uses_of([*keys.values(), settings.get("env"), settings.get("cwd")]),
            **settings,
        )

    def _value(self, node: Node, field: types.Field, scope: Scope) -> Any:
        if node.has_names:
            value = self._converter.convert(scope.expand(node), field.type, field.encode_name)
            if not _holds_patterns(field.type):
                return value
            texts = [it.text for it in nodes.items_of(node) if isinstance(it, nodes.Scalar)]
            if not value and (emptied := self._defines.keys() & set(names.late_names(texts))):
                message = (
                    f"-D {min(emptied)} leaves {field.encode_name!r} with no pattern, so it checks nothing"
                )
                raise self._problems.add(node.place, message)
            return _as_templates(value, node)
        # Defaults and templates are the same for thousands of tests.
        identity = (node, id(field))
        if identity not in self._converted:
            self._converted[identity] = self._converter.convert(node, field.type, field.encode_name)
        return self._converted[identity]

    def _kind(self, layers: tuple[Layer, ...], place: Place, scope: Scope) -> Kind:
        for layer in reversed(layers):
            entries = layer.node.entries
            if "kind" in entries:
                name = self._problems.text(scope.expand(entries["kind"]))
                if name not in self._kinds:
                    hint = suggest(name, self._kinds) or f"; it is one of {', '.join(self._kinds)}"
                    raise self._problems.add(entries["kind"].place, f"unknown kind {name!r}{hint}")
                return self._kinds[name]
            for key in _IMPLYING:
                if key in entries and not self._declares_kind_with(key, layers, scope):
                    return self._kinds[key]
        if all(layer.node.entries.keys() <= self.known_keys for layer in layers):
            self._problems.add(place, "needs a 'kind', a 'command' or a 'script'")
        raise Invalid

    def _declares_kind_with(self, key: str, layers: tuple[Layer, ...], scope: Scope) -> bool:
        """A user's kind may have a `command` of its own, which then implies nothing."""
        declared = [layer.node.entries["kind"] for layer in layers if "kind" in layer.node.entries]
        kind = self._kinds.get(self._problems.text(scope.expand(declared[-1]))) if declared else None
        return kind is not None and key in fields_of(kind.keys)


def _holds_patterns(info: types.Type) -> bool:
    inner = bare(info)
    members = inner.types if isinstance(inner, types.UnionType) else [getattr(inner, "item_type", None)]
    return role_of(info) == "regex" or any(_holds_patterns(member) for member in members if member)


def _as_templates(value: Any, node: Node) -> Any:
    """Mark the patterns that names went into. One that is typed out, such as `.*`, is meant."""
    if isinstance(value, list | tuple):
        return type(value)(_as_templates(item, node) for item in value)
    typed = [it.text for it in nodes.items_of(node) if isinstance(it, nodes.Scalar) and not it.has_names]
    return names.PatternTemplate(value) if isinstance(value, str) and value not in typed else value


def _put(values: dict[str, Any], key: str, value: Any) -> None:
    if key in ADDING_UP:
        value = tuple(dict.fromkeys((*values.get(key, ()), *value)))
    elif key == "env":
        value = {**values.get(key, {}), **value}
    values[key] = value


class Expansion:
    def __init__(
        self, layers: Layers, merger: Merger, options: Scope, converter: Converter, cache: Cache | None
    ) -> None:
        self._cache = cache
        self._layers = layers
        self._merger = merger
        self._options = options
        self._converter = converter
        self._problems = options.surroundings.problems
        self.tests: dict[str, Test] = {}
        self.places: dict[str, Place] = {}  # of every name, the tests with mistakes too
        self.knows_all_names = True
        self.replaced_families: list[str] = []  # how the names start, where -D chose the rows
        self.cases: dict[str, list[str]] = {}  # the tests that each one with `cases` became
        # Those that are skipped or could not be listed, and how the names of their cases would start.
        self.stand_ins: dict[str, str] = {}

    def add(self, entry: NamedNode) -> None:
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
                self._add_row(entry, name, self._stack(entry, own, row, name, scope), scope)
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

    def _name(self, entry: NamedNode, row: Combination, axes: Axes) -> tuple[str, Scope]:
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
        hint = "use $file in the name" if axes.discovers else "give each row its own 'id', or use $id"
        self._claim(name, entry.place, hint)
        return name, scope

    def _claim(self, name: str, place: Place, hint: str) -> None:
        if not name.strip() or _CONTROL_CHARACTER.search(name):
            raise self._problems.add(place, f"{name!r} cannot be a test's name")
        if name in self.places:
            other = self.places[name]
            where = hint if other is place else f"the other is at {other}"
            raise self._problems.add(place, f"two tests are named {name!r}; {where}")
        self.places[name] = place

    def _add_row(self, entry: NamedNode, name: str, stack: list[Conditional], scope: Scope) -> None:
        def merged(name: str, stack: list[Conditional], case: ListedCase) -> Test:
            inner = scope.nested(case_values(case, entry.place))
            return self._merger.merge(name, entry.name, entry.place, stack, inner)

        if not any("cases" in it.layer.node.entries for it in stack):
            self.tests[name] = self._merger.merge(name, entry.name, entry.place, stack, scope)
            return
        whole = self.tests[name] = merged(name, stack, ANY_CASE)
        keys = whole.keys
        if not (isinstance(keys, CommandKeys) and keys.cases):
            return
        cases: list[ListedCase] = []
        try:
            program = program_of(whole, keys)
            cases = [] if whole.skip else program.cases(self._cache)
        except ListingError as error:
            self.tests[name] = structs.replace(whole, unlisted=str(error))
        except KeyProblem as error:
            self.knows_all_names = False
            raise self._problems.add(place_of(error.key, whole.layers) or entry.place, str(error)) from None
        if not cases:
            self.stand_ins[name] = name_of(ANY_CASE, name, keys).partition(CASE_MARK)[0]
            self.replaced_families.append(self.stand_ins[name])
            return
        del self.tests[name], self.places[name]
        self.cases[name] = [name_of(case, name, keys) for case in cases]
        for own_name, case in zip(self.cases[name], cases, strict=True):
            self._claim(own_name, entry.place, "use an axis in 'case_name'")
            overrides = self._layers.overrides(entry.document, own_name)
            self.tests[own_name] = running_only(case, merged(own_name, [*stack, *overrides], case))

    def _stack(
        self, entry: NamedNode, own: Layer, row: Combination, name: str, scope: Scope
    ) -> list[Conditional]:
        overrides = self._layers.overrides(entry.document, name)
        unconditional = [*self._layers.templates(own, scope), own]
        for choice in row:
            if choice.settings:
                with suppress(Invalid):
                    unconditional.append(self._layers.layer("row", choice.settings))
        return [*self._layers.defaults(entry.document), *map(Conditional, unconditional), *overrides]


def _listed(node: Node, axes: Axes) -> Node:
    return axes.listed_files.get(node, node)


def _short(late_name: str) -> str:
    """How an id spells an axis value such as `$archive` or `${models.small}`."""
    return names.split(late_name)[1] or late_name
