"""Turning nodes into typed values, led by the type of each field."""

import enum
import operator
import os
import re
from collections.abc import Callable, Collection, Iterable
from functools import cache
from typing import Any

from msgspec import inspect as types

from pytest_model_matrix.errors import HarnessError, suggest
from pytest_model_matrix.keys import USERS_OWN, KeyProblem
from pytest_model_matrix.matrix import names, scalars
from pytest_model_matrix.matrix.nodes import (
    Invalid,
    Mapping,
    Node,
    Place,
    Problems,
    Scalar,
    Sequence,
    Style,
    describe,
    items_of,
)

_SEQUENCES = (types.ListType, types.VarTupleType, types.TupleType)
_MAPPINGS = (types.DictType, types.StructType)
_READERS: dict[type, tuple[Callable[[str], Any], str]] = {
    types.BoolType: (scalars.boolean, "true or false"),
    types.IntType: (scalars.integer, "a whole number"),
    types.FloatType: (scalars.number, "a number"),
}
_LIMITS = [
    ("ge", operator.ge, "at least"),
    ("gt", operator.gt, "above"),
    ("le", operator.le, "at most"),
    ("lt", operator.lt, "below"),
]


@cache
def fields_of(struct: type) -> dict[str, types.Field]:
    """A struct's fields, by the key that the matrix uses."""
    info = types.type_info(struct)
    assert isinstance(info, types.StructType)
    return {field.encode_name: field for field in info.fields}


def role_of(info: types.Type) -> str | None:
    return info.extra.get("role") if isinstance(info, types.Metadata) and info.extra else None


def bare(info: types.Type) -> types.Type:
    return info.type if isinstance(info, types.Metadata) else info


class Converter:
    """Takes nodes whose early names are already expanded."""

    def __init__(self, problems: Problems, models: Collection[str]) -> None:
        self._problems = problems
        self._models = models
        self.datasets: dict[str, Any] = {}  # None for one that has a mistake

    def convert(self, node: Node, info: types.Type, key: str) -> Any:
        if type(info) is types.StrType and type(node) is Scalar and node.text and not info.min_length:
            return self._text(node, None)  # by far the commonest case
        if isinstance(node, Scalar) and node.is_blank:
            if role_of(info) == "may be blank":
                return None
            raise self._problems.add(node.place, f"{key!r} has no value")
        role, info = role_of(info), bare(info)
        if role == "dataset" and isinstance(node, Scalar):
            return self._dataset(node)
        if role == "task" and isinstance(node, Scalar):
            node = Mapping(node.place, {"name": node}, {"name": node.place}, node.has_names, size=2, depth=1)
        if isinstance(info, types.UnionType):
            return self._union(node, info.types, key)
        if isinstance(info, types.AnyType):
            return self._untyped(node)
        if isinstance(info, _SEQUENCES):
            return self._sequence(node, info, key)
        if isinstance(info, types.StructType) and isinstance(node, Mapping):
            return self._tagged(node, [info]) if info.tag_field else self.struct(node, info.cls)
        if isinstance(info, types.DictType) and isinstance(node, Mapping):
            self._check_length(node, len(node.entries), info.min_length, key)
            values = _all(lambda name: self.convert(node.entries[name], info.value_type, name), node.entries)
            return dict(zip(node.entries, values, strict=True))
        if isinstance(node, Scalar) and isinstance(info, types.StrType):
            self._check_length(node, len(node.text), info.min_length, key)
            return self._text(node, role)
        if isinstance(node, Scalar) and (value := self._plain(node, info, role)) is not None:
            self._check_limits(node, value, info, key)
            return value
        raise self._mismatch(node, [info], key, role)

    def struct(self, node: Mapping, struct: type, tag_field: str | None = None) -> Any:
        fields = fields_of(struct)
        self._problems.mapping(node, [*fields, tag_field] if tag_field else fields)
        keys = [key for key in node.entries if key in fields]
        values = _all(lambda key: self.convert(node.entries[key], fields[key].type, key), keys)
        if node.entries.keys() - {*fields, tag_field}:
            raise Invalid  # a misspelt key would be reported again as a missing one
        return self.build(struct, dict(zip(keys, values, strict=True)), node.place, node.key_places.get)

    def build(
        self, struct: type, values: dict[str, Any], place: Place, place_of: Callable[[str], Place | None]
    ) -> Any:
        fields = fields_of(struct)
        missing = [repr(key) for key, field in fields.items() if key not in values and field.required]
        if missing:
            raise self._problems.add(place, f"missing {' and '.join(missing)}")
        try:
            return struct(**{fields[key].name: value for key, value in values.items()})
        except ValueError as error:
            at = place_of(error.key) if isinstance(error, KeyProblem) else None
            raise self._problems.add(at or place, str(error)) from None

    def final_text(self, text: str, place: Place) -> str:
        """Text that is needed before anything runs, so the only late names it may hold are variables."""

        def lookup(name: str) -> str:
            space, rest = names.split(name)
            if space != "env":
                raise HarnessError(
                    f"{names.as_written(name)} has no value until a test runs, so it cannot be used here"
                )
            return names.environment_value(rest, lookup)

        try:
            return names.bind(text, lookup)
        except (HarnessError, ValueError) as error:
            raise self._problems.add(place, str(error)) from None

    def _sequence(
        self, node: Node, info: types.ListType | types.VarTupleType | types.TupleType, key: str
    ) -> Any:
        items = items_of(node)
        if isinstance(info, types.TupleType):
            if len(items) != len(info.item_types):
                raise self._problems.add(
                    node.place, f"{key!r} takes {len(info.item_types)} items, not {len(items)}"
                )
            return tuple(
                _all(
                    lambda pair: self.convert(pair[0], pair[1], key), zip(items, info.item_types, strict=True)
                )
            )
        self._check_length(node, len(items), info.min_length, key)
        if info.max_length is not None and len(items) > info.max_length:
            raise self._problems.add(node.place, f"{key!r} takes at most {info.max_length} items")
        values = _all(lambda item: self.convert(item, info.item_type, key), items)
        return values if isinstance(info, types.ListType) else tuple(values)

    def _union(self, node: Node, members: tuple[types.Type, ...], key: str) -> Any:
        choices = [member for member in members if not isinstance(member, types.NoneType)]
        if isinstance(node, Scalar) and node.is_null and len(choices) < len(members):
            return None
        if len(choices) == 1:
            return self.convert(node, choices[0], key)
        tagged = [it for it in map(bare, choices) if isinstance(it, types.StructType) and it.tag_field]
        if tagged and isinstance(node, Mapping):
            return self._tagged(node, tagged)
        # Text takes any scalar and a list takes any single item, so those are tried last.
        choices.sort(key=lambda it: (isinstance(bare(it), _SEQUENCES), isinstance(bare(it), types.StrType)))
        for choice in choices:
            if self._fits(node, choice):
                return self.convert(node, choice, key)
        raise self._mismatch(node, [bare(choice) for choice in choices], key, None)

    def _fits(self, node: Node, choice: types.Type) -> bool:
        info = bare(choice)
        if isinstance(info, types.UnionType):
            return any(self._fits(node, member) for member in info.types)
        if isinstance(info, _SEQUENCES):
            return True
        if isinstance(node, Scalar):
            return isinstance(info, types.StrType) or self._plain(node, info, role_of(choice)) is not None
        return isinstance(node, Mapping) and isinstance(info, _MAPPINGS)

    def _tagged(self, node: Mapping, structs: list[types.StructType]) -> Any:
        field = structs[0].tag_field or ""
        by_tag = {str(struct.tag): struct.cls for struct in structs}
        if field not in node.entries:
            raise self._problems.add(node.place, f"missing {field!r}: one of {', '.join(by_tag)}")
        tag = self._problems.text(node.entries[field])
        if ":" in tag and USERS_OWN in by_tag:
            return self._users_own(node, by_tag[USERS_OWN], field)
        if tag not in by_tag:
            hint = suggest(tag, by_tag) or f"; it is one of {', '.join(by_tag)}"
            raise self._problems.add(node.entries[field].place, f"unknown {field} {tag!r}{hint}")
        return self.struct(node, by_tag[tag], field)

    def _users_own(self, node: Mapping, struct: type, tag_field: str) -> Any:
        """The keys that the struct does not know are settings for the user's class."""
        fields = fields_of(struct)
        values = {"source": self.convert(node.entries[tag_field], fields["source"].type, tag_field)}
        settings = {key: it for key, it in node.entries.items() if key != tag_field}
        for key in (fields.keys() - {"source", "settings"}) & settings.keys():
            values[key] = self.convert(settings.pop(key), fields[key].type, key)
        values["settings"] = {key: self._untyped(it) for key, it in settings.items()}
        return self.build(struct, values, node.place, node.key_places.get)

    def _untyped(self, node: Node) -> Any:
        if isinstance(node, Sequence):
            return [self._untyped(item) for item in node.items]
        if isinstance(node, Mapping):
            return {key: self._untyped(value) for key, value in node.entries.items()}
        if node.style is Style.QUOTED:
            return node.text
        return None if node.is_null else scalars.by_looks(node.text)

    def _plain(self, node: Scalar, info: types.Type, role: str | None) -> Any:
        """A number, boolean or choice; None if the text is not one."""
        if isinstance(info, _MAPPINGS):
            return None
        text = self.final_text(node.text, node.place) if node.has_names else node.text
        if role == "duration":
            return scalars.duration(text)
        if role == "share":
            return scalars.share(text)
        if type(info) in _READERS:
            return _READERS[type(info)][0](text)
        return _choices(info).get(text)

    def _text(self, node: Scalar, role: str | None) -> str:
        text = node.text
        if "\0" in text:
            raise self._problems.add(node.place, "text cannot hold a NUL character")
        match role:
            case "model" if text in self._models:
                return names.as_written(f"models.{text}")
            case "model" if re.fullmatch(r"[\w-]+", text) and not (node.place.file.parent / text).exists():
                hint = suggest(text, self._models) or "; it is neither under 'models' nor a file"
                raise self._problems.add(node.place, f"unknown model {text!r}{hint}")
            case "model" | "path":
                return _anchored(text, node.place)
            case "function" if ".py:" in text:
                return _anchored(text, node.place)
            case "regex":
                self._check_regex(node)
            case "final":
                return self.final_text(text, node.place)
            case "reason":
                return self._reason(node)
        return text

    def _reason(self, node: Scalar) -> str:
        """Empty where the test is not to be skipped or excused after all."""
        try:
            reason = names.bind(node.text, names.with_variables)
        except HarnessError as error:
            raise self._problems.add(node.place, str(error)) from None
        return "" if scalars.boolean(reason) is False else reason

    def _check_regex(self, node: Scalar) -> None:
        if not node.text:
            raise self._problems.add(node.place, "an empty pattern would match any output")
        try:
            re.compile(names.bind(node.text, lambda name: "x"))
        except (re.error, OverflowError, RecursionError) as error:
            raise self._problems.add(node.place, f"not a regular expression: {error}") from None

    def _dataset(self, node: Scalar) -> Any:
        if node.text not in self.datasets:
            hint = (
                suggest(node.text, self.datasets)
                or "; name one from 'datasets', or write {format: ..., path: ...}"
            )
            raise self._problems.add(node.place, f"unknown dataset {node.text!r}{hint}")
        if self.datasets[node.text] is None:
            raise Invalid
        return self.datasets[node.text]

    def _check_length(self, node: Node, length: int, least: int | None, key: str) -> None:
        if least and length < least:
            problem = "is empty" if least == 1 else f"needs a length of at least {least}"
            raise self._problems.add(node.place, f"{key!r} {problem}")

    def _check_limits(self, node: Scalar, value: Any, info: types.Type, key: str) -> None:
        for name, holds, words in _LIMITS:
            limit = getattr(info, name, None)
            if limit is not None and not holds(value, limit):
                raise self._problems.add(node.place, f"{key!r} must be {words} {limit:g}, not {node.text}")

    def _mismatch(self, node: Node, expected: list[types.Type], key: str, role: str | None) -> Invalid:
        wanted = (
            "seconds, or a time such as 90s or 5m"
            if role == "duration"
            else " or ".join(map(_name, expected))
        )
        hint = ""
        if isinstance(node, Scalar):
            hint = suggest(node.text, [choice for info in expected for choice in _choices(info)])
        elif wanted == "text":
            hint = "; if it is text, put it in quotes"
        found = "text" if key == "headers" else describe(node)  # a header's value may be a secret
        return self._problems.add(node.place, f"{key!r} takes {wanted}, not {found}{hint}")


def _all(convert: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Convert every item, even after a bad one, so that each mistake is reported."""
    values, is_valid = [], True
    for item in items:
        try:
            values.append(convert(item))
        except Invalid:
            is_valid = False
    if not is_valid:
        raise Invalid
    return values


def _anchored(text: str, place: Place) -> str:
    if not text:  # joined to the matrix's folder, it would be that folder
        empty = names.EmptyPath("<empty>")
        empty.place = str(place)
        return empty
    if text.startswith("${env."):
        path = names.PathFromEnvironment(text)
        path.folder = str(place.file.parent)
        return path
    if text.startswith("${"):
        return text
    return os.path.join(names.escape(str(place.file.parent)), os.path.expanduser(text))


def _choices(info: types.Type) -> dict[str, Any]:
    if isinstance(info, types.LiteralType):
        return {str(value): value for value in info.values}
    if isinstance(info, types.EnumType):
        members: Iterable[enum.Enum] = info.cls
        return {str(member.value): member for member in members}
    return {}


def _name(info: types.Type) -> str:
    if type(info) in _READERS:
        return _READERS[type(info)][1]
    if isinstance(info, _MAPPINGS):
        return "a mapping"
    if isinstance(info, _SEQUENCES):
        return "a list"
    return " or ".join(map(repr, _choices(info))) or "text"
