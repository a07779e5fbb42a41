"""A matrix as YAML that reads as if a person had typed it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

_WIDTH = 110
_NAME = re.compile(r"\$\$|\$\{(\w+)\}(?![\w.{])")
_WHOLE_NUMBER = re.compile("0|[1-9][0-9]{0,8}")
_TAG = "tag:yaml.org,2002:"
_KEY_ORDER = (
    *("extends", "when", "skip", "matrix", "command", "cwd", "env", "timeout", "labels"),
    *("needs", "after", "cleans_up"),
)


def render(document: Mapping[str, Any], header: Sequence[str], comments: Mapping[str, str] = {}) -> str:
    """`comments` go above the assets that they are keyed by."""
    blocks = ["".join(f"# {line}\n" for line in header)] if header else []
    scalars = {key: value for key, value in document.items() if isinstance(value, int)}
    blocks.append(_dump(_mapping(scalars, inline=False)))
    for section, content in document.items():
        if not content or section in scalars:
            continue
        if section == "assets":
            blocks.append(_assets(content, comments))
        else:
            blocks.append(
                _dump(yaml.MappingNode(_TAG + "map", [(_text(section), _section(section, content))]))
            )
    return "\n".join(blocks)


def _assets(assets: Mapping[str, Any], comments: Mapping[str, str]) -> str:
    lines = ["assets:"]
    for name, asset in assets.items():
        if name in comments:
            lines.append(f"  # {comments[name]}")
        pair = (_text(name), _mapping(asset, inline=False))
        lines += [f"  {line}" for line in _dump(yaml.MappingNode(_TAG + "map", [pair])).splitlines()]
    return "\n".join(lines) + "\n"


def _section(section: str, content: Any) -> yaml.Node:
    if section == "overrides":
        return yaml.SequenceNode(_TAG + "seq", [_mapping(entry, inline=False) for entry in content])
    if section == "options":
        pairs = [
            (_text(name), _text(it) if isinstance(it, str) else _node(it)) for name, it in content.items()
        ]
        return yaml.MappingNode(_TAG + "map", pairs)
    if section == "defaults":
        return _settings(content)
    return yaml.MappingNode(_TAG + "map", [(_text(name), _settings(it)) for name, it in content.items()])


def _settings(settings: Mapping[str, Any]) -> yaml.Node:
    keys = [key for key in _KEY_ORDER if key in settings]
    return _mapping(dict.fromkeys(keys) | dict(settings), inline=False)


def _mapping(mapping: Mapping[str, Any], inline: bool) -> yaml.Node:
    return yaml.MappingNode(
        _TAG + "map", [(_text(key), _node(it)) for key, it in mapping.items()], flow_style=inline
    )


def _node(value: Any) -> yaml.Node:
    if isinstance(value, dict):
        return _mapping(value, inline=len(str(value)) < _WIDTH - 25)
    if isinstance(value, list):
        has_rows = any(isinstance(item, dict) for item in value)
        return yaml.SequenceNode(_TAG + "seq", [_node(item) for item in value], flow_style=not has_rows)
    if value is None:
        return yaml.ScalarNode(_TAG + "null", "null")
    if isinstance(value, bool):
        return yaml.ScalarNode(_TAG + "bool", str(value).lower())
    if isinstance(value, float) and not value.is_integer():
        return yaml.ScalarNode(_TAG + "float", f"{value:f}".rstrip("0").removesuffix(".") or "0")
    if not isinstance(value, str) or _WHOLE_NUMBER.fullmatch(value):
        return yaml.ScalarNode(_TAG + "int", str(int(value)))
    return _text(value)


def _text(text: str) -> yaml.Node:
    text = _NAME.sub(lambda found: f"${found[1]}" if found[1] else found[0], text)
    # Quoted, so that no version of YAML takes it for a number.
    style = "'" if re.fullmatch(r"[-+]?[\d.][\d._]*([eE][-+]?\d+)?", text) else None
    return yaml.ScalarNode(_TAG + "str", text, style='"' if "\n" in text else style)


def _dump(node: yaml.Node) -> str:
    text: str = yaml.serialize(node, Dumper=yaml.CSafeDumper, width=_WIDTH - 20, allow_unicode=True)
    return text
