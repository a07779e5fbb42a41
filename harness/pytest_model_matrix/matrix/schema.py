"""A JSON Schema for editors, from the types that the reader validates with.

It is looser than the reader: a `$name` may stand anywhere, and a template may supply a required key.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import inspect as types

from pytest_model_matrix.datasets import Dataset
from pytest_model_matrix.keys import USERS_OWN, Duration, ModelPath
from pytest_model_matrix.kinds import Kind
from pytest_model_matrix.matrix.converter import bare, fields_of, role_of
from pytest_model_matrix.matrix.definitions import CommonKeys
from pytest_model_matrix.matrix.devices import WrittenPools
from pytest_model_matrix.matrix.documents import VERSION
from pytest_model_matrix.models.quantize import DerivedModel
from pytest_model_matrix.store.keys import Asset

Schema = dict[str, Any]

_TEXT: Schema = {"type": ["string", "number", "boolean"]}  # YAML's view of what we keep as typed
_WITH_A_NAME: Schema = {"type": "string", "pattern": r"\$"}
_NUMBER_AS_TEXT: Schema = {"type": "string", "pattern": r"^[-+.0-9]"}  # such as 12e-5 or 90s
_LIMITS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


def json_schema(kinds: Sequence[Kind]) -> Schema:
    texts = _one_or_more(_TEXT)
    guard = {
        **texts,
        "description": "A condition over options, axes and facts, such as `linux and with_int8`.",
    }
    settings = {"$ref": "#/definitions/settings"}
    option = _object({"default": {}, "env": _TEXT, "help": _TEXT})
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "pytest-model-matrix",
        "definitions": {"settings": _test(kinds, guard), "dataset": _of(bare(types.type_info(Dataset)))},
        **_object(
            {
                "version": {"enum": [int(VERSION), VERSION]},
                "include": {**texts, "description": "More matrix files."},
                "jobs": _of(types.type_info(int)),
                "timeout": _of(types.type_info(Duration)),
                "resources": _of(types.type_info(WrittenPools)),
                "opt_in": {**texts, "description": "Labels whose tests run only when asked for."},
                "options": _table({"anyOf": [option, {"not": {"type": "object"}}]}),
                "assets": _table(_of(types.type_info(Asset))),
                "models": _table(_of(types.type_info(ModelPath | DerivedModel))),
                "datasets": _table({"$ref": "#/definitions/dataset"}),
                "defaults": {"anyOf": [settings, _list(_object({"when": guard, "set": settings}))]},
                "templates": _table(settings),
                "tests": _table(settings),
                "overrides": _list(_object({"match": texts, "when": guard, "set": settings})),
            }
        ),
    }


def _test(kinds: Sequence[Kind], guard: Schema) -> Schema:
    common = {
        "kind": {"anyOf": [{"enum": [kind.name for kind in kinds]}, _WITH_A_NAME]},
        "extends": {**_one_or_more(_TEXT), "description": "Templates to start from, in order."},
        "matrix": {"type": ["object", "string"], "description": "Axes to multiply: {model: [a, b]}."},
        "exclude": {**_one_or_more({"type": "object"}), "description": "Combinations of axes to drop."},
        "discover": {**_one_or_more(_TEXT), "description": "One test for each file that matches."},
        "when": guard,
        **_properties(CommonKeys),
    }
    own = {kind.name: _properties(kind.keys) for kind in kinds}
    descriptions = {
        key: schema.get("description", "") for keys in own.values() for key, schema in keys.items()
    }
    by_kind = [
        {
            "if": {"properties": {"kind": {"const": name}}, "required": ["kind"]},
            "then": {"properties": keys, "propertyNames": {"enum": [*common, *keys]}},
        }
        for name, keys in own.items()
    ]
    return {
        **_object({key: {"description": text} for key, text in descriptions.items()} | common),
        "allOf": by_kind,
    }


def _properties(struct: type) -> dict[str, Schema]:
    return {key: _of(field.type) for key, field in fields_of(struct).items()}


def _of(info: types.Type) -> Schema:
    described = (info.extra_json_schema or {}) if isinstance(info, types.Metadata) else {}
    if role_of(info) == "dataset":
        return {"anyOf": [_TEXT, {"$ref": "#/definitions/dataset"}], **described}
    if role_of(info) == "task":
        return {"anyOf": [_TEXT, _of_bare(bare(info))], **described}
    return {**_of_bare(bare(info)), **described}


def _of_bare(info: types.Type) -> Schema:
    match info:
        case types.UnionType():
            return {"anyOf": [_of(member) for member in info.types]}
        case types.StructType(tag=tag, tag_field=str(field)) if tag == USERS_OWN:
            return {"type": "object", "properties": {field: {"pattern": ":"}}, "required": [field]}
        case types.StructType():
            tagged = {info.tag_field: {"const": info.tag}} if info.tag_field else {}
            return {"anyOf": [_object(tagged | _properties(info.cls)), _WITH_A_NAME]}
        case types.DictType():
            return {"anyOf": [_table(_of(info.value_type)), _WITH_A_NAME]}
        case types.ListType() | types.VarTupleType():
            return _one_or_more(_of(info.item_type))
        case types.IntType() | types.FloatType():
            limits = {
                word: getattr(info, name) for name, word in _LIMITS.items() if getattr(info, name) is not None
            }
            number = {"type": "integer" if isinstance(info, types.IntType) else "number", **limits}
            return {"anyOf": [number, _NUMBER_AS_TEXT, _WITH_A_NAME]}
        case types.BoolType():
            return {"anyOf": [{"type": "boolean"}, {"enum": ["yes", "no", "on", "off"]}, _WITH_A_NAME]}
        case types.LiteralType():
            return {"anyOf": [{"enum": list(info.values)}, _WITH_A_NAME]}
        case types.StrType():
            return _TEXT
        case types.NoneType():
            return {"type": "null"}
    return {}


def _object(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _table(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _one_or_more(item: Schema) -> Schema:
    return {"anyOf": [item, _list(item)]}
