"""Making one test out of its layers. Later layers win."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import inspect as types

from harness.errors import HarnessError, suggest
from harness.matrix.convert import Converter, fields_of
from harness.matrix.guards import false_guard
from harness.matrix.kind import Kind
from harness.matrix.layers import STRUCTURE_KEYS, Conditional
from harness.matrix.model import ADDING_UP, Layer, Settings, Test, uses_of
from harness.matrix.nodes import Invalid, Node, Place
from harness.matrix.scope import Scope

_NOT_FIELDS = STRUCTURE_KEYS | {"kind", "when"}
_IMPLYING = ("command", "script")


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
        self._settings = fields_of(Settings)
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
            return self._converter.convert(scope.expand(node), field.type, field.encode_name)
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


def place_of(key: str, layers: Sequence[Layer]) -> Place | None:
    """Where the value that won was written."""
    return next((layer.node.key_places[key] for layer in reversed(layers) if key in layer.node.entries), None)


def _put(values: dict[str, Any], key: str, value: Any) -> None:
    if key in ADDING_UP:
        value = tuple(dict.fromkeys((*values.get(key, ()), *value)))
    elif key == "env":
        value = {**values.get(key, {}), **value}
    values[key] = value
