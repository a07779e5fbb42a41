"""`options`: a value from `-D`, else from the option's environment variable, else its default."""

import os
from collections.abc import Mapping

from harness.matrix import facts, names, nodes, scalars
from harness.matrix.nodes import Node, Problems, Scalar, Style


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
        return nodes.sequence(default.place, [supplied(item) for item in facts.split_list(given)])
    if isinstance(default, nodes.Mapping):
        raise problems.add(default.place, f"{origin} cannot replace a mapping")
    if default.style is Style.PLAIN and isinstance(scalars.by_looks(default.text), bool):
        switch = scalars.boolean(given)
        if switch is None:
            raise problems.add(default.place, f"{origin} is {given!r}, but this option takes true or false")
        return supplied(str(switch).lower())
    if not given and not default.is_null:
        # Read as null, it would drop a gate, or remove a variable that was to be empty.
        return nodes.scalar(default.place, "", Style.QUOTED)
    return supplied(given)
