"""Where a test's keys come from, besides the test itself: defaults, templates and overrides."""

import re
from contextlib import suppress

from msgspec import Struct

from pytest_model_matrix.errors import suggest
from pytest_model_matrix.keys import wildcard
from pytest_model_matrix.matrix import nodes
from pytest_model_matrix.matrix.converter import Converter
from pytest_model_matrix.matrix.definitions import Layer
from pytest_model_matrix.matrix.documents import Document, NamedNode
from pytest_model_matrix.matrix.nodes import Invalid, Mapping, Node, Place
from pytest_model_matrix.matrix.scope import Scope

STRUCTURE_KEYS = frozenset(["extends", "matrix", "discover", "exclude"])
MAX_TEMPLATE_DEPTH = 32


class Conditional(Struct, frozen=True):
    """A layer that applies where its guard holds. It is checked for mistakes everywhere."""

    layer: Layer
    guard: Node | None = None
    is_default: bool = False


def is_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def could_match(pattern: str, start: str) -> bool:
    """Whether some name that begins with `start` would match."""
    fixed = re.split(r"[*?]", pattern)[0]
    return fixed.startswith(start) or (is_wildcard(pattern) and start.startswith(fixed))


class Layers:
    def __init__(
        self,
        root: Document,
        templates: list[NamedNode],
        known_keys: set[str],
        options: Scope,
        converter: Converter,
    ) -> None:
        self._options = options
        self._converter = converter
        self._problems = options.surroundings.problems
        self._known_keys = known_keys
        self._templates: dict[str, Layer | None] = {}  # None for one that has a mistake
        for entry in templates:
            self._problems.subject = f"templates.{entry.name}"
            self._templates[entry.name] = None
            with suppress(Invalid):
                self._templates[entry.name] = self.layer(f"template {entry.name}", entry.node, structure=True)
        self._unmatched: dict[tuple[Place, str], None] = {}
        documents = root.flattened()
        own_defaults = {document: self._read_defaults(document) for document in documents}
        self._overrides = {document: _Overrides() for document in documents}
        self._defaults: dict[Document, list[Conditional]] = {}
        self._overriders: dict[Document, list[Document]] = {}
        for document in documents:
            self._read_overrides(document)
            outermost_first = [outer.with_shared_files() for outer in document.lineage()]
            self._defaults[document] = [
                it for group in outermost_first for file in group for it in own_defaults[file]
            ]
            self._overriders[document] = [file for group in reversed(outermost_first) for file in group]

    def layer(self, title: str, node: Node, *, structure: bool = False) -> Layer:
        mapping = self._problems.mapping(node, self._known_keys)
        if not structure:
            for key in STRUCTURE_KEYS & mapping.entries.keys():
                self._problems.add(mapping.key_places[key], f"{key!r} belongs in a test or a template")
        return Layer(title, mapping)

    def defaults(self, document: Document) -> list[Conditional]:
        return self._defaults[document]

    def templates(self, layer: Layer, scope: Scope) -> list[Layer]:
        """All that `layer` extends, bases first, and each once."""
        found: dict[str, Layer] = {}
        self._extend(layer, scope, [], found)
        return list(found.values())

    def overrides(self, document: Document, name: str) -> list[Conditional]:
        applying = []
        for file in self._overriders[document]:
            for override, patterns in self._overrides[file].matching(name):
                applying.append(override)
                for pattern in patterns:
                    self._unmatched.pop(pattern, None)
        return applying

    def check_unused_templates(self) -> None:
        for name, template in self._templates.items():
            extends = template and template.node.entries.get("extends")
            if template and extends and not extends.has_names:
                self._problems.subject = f"templates.{name}"
                with suppress(Invalid):
                    self._extend(template, self._options, [name], {})

    def report_unmatched(self, tests: list[str], replaced_families: list[str]) -> None:
        self._problems.subject = "overrides"
        for place, pattern in self._unmatched:
            if any(could_match(pattern, start) for start in replaced_families):
                continue
            has_rows = any(name.startswith(f"{pattern}[") for name in tests)
            hint = f"; its rows are matched by '{pattern}[*]'" if has_rows else suggest(pattern, tests)
            self._problems.add(place, f"{pattern!r} matches no test{hint}")

    def _extend(self, layer: Layer, scope: Scope, chain: list[str], found: dict[str, Layer]) -> None:
        extends = layer.node.entries.get("extends")
        for item in nodes.items_of(extends and scope.expand(extends)):
            name = self._problems.text(item)
            if name not in self._templates:
                raise self._problems.add(
                    item.place, f"unknown template {name!r}{suggest(name, self._templates)}"
                )
            if name in chain:
                cycle = " -> ".join([*chain[chain.index(name) :], name])
                raise self._problems.add(item.place, f"a cycle in extends: {cycle}")
            if len(chain) > MAX_TEMPLATE_DEPTH:
                raise self._problems.add(
                    item.place, f"templates nest over {MAX_TEMPLATE_DEPTH} deep (the limit)"
                )
            template = self._templates[name]
            if template is None:
                raise Invalid
            if name not in found:
                self._extend(template, scope, [*chain, name], found)
                found[name] = template

    def _read_defaults(self, document: Document) -> list[Conditional]:
        self._problems.subject = "defaults"
        section = document.sections.get("defaults")
        defaults = []
        for item in nodes.items_of(section):
            with suppress(Invalid):
                if item is section:
                    defaults.append(Conditional(self.layer("defaults", item), is_default=True))
                else:
                    rule = self._rule(item, "set")
                    layer = self.layer("defaults", rule.entries["set"])
                    defaults.append(Conditional(layer, rule.entries.get("when"), is_default=True))
        return defaults

    def _read_overrides(self, document: Document) -> None:
        self._problems.subject = "overrides"
        for item in nodes.items_of(document.sections.get("overrides")):
            with suppress(Invalid):
                rule = self._rule(item, "match", "set")
                override = Conditional(self.layer("override", rule.entries["set"]), rule.entries.get("when"))
                patterns = [
                    (node.place, self._converter.final_text(self._problems.text(node), node.place))
                    for node in nodes.items_of(self._options.expand(rule.entries["match"]))
                ]
                if not patterns:
                    self._problems.add(rule.key_places["match"], "'match' is empty")
                self._unmatched.update(dict.fromkeys(patterns))
                self._overrides[document].add(override, patterns)

    def _rule(self, node: Node, *required: str) -> Mapping:
        rule = self._problems.mapping(node, ("when", *required))
        for key in required:
            if key not in rule.entries:
                raise self._problems.add(rule.place, f"missing {key!r}")
        return rule


class _Overrides:
    """One file's overrides. Exact names are indexed, since a large suite may have one for each test."""

    def __init__(self) -> None:
        self._in_order: list[Conditional] = []
        self._exact: dict[str, list[tuple[int, tuple[Place, str]]]] = {}
        self._wildcards: list[tuple[int, tuple[Place, str]]] = []

    def add(self, override: Conditional, patterns: list[tuple[Place, str]]) -> None:
        for place, text in patterns:
            bucket = self._wildcards if is_wildcard(text) else self._exact.setdefault(text, [])
            bucket.append((len(self._in_order), (place, text)))
        self._in_order.append(override)

    def matching(self, name: str) -> list[tuple[Conditional, list[tuple[Place, str]]]]:
        if not self._in_order:
            return []
        hits: dict[int, list[tuple[Place, str]]] = {}
        wild = [(index, pattern) for index, pattern in self._wildcards if wildcard(pattern[1]).match(name)]
        for index, pattern in (*self._exact.get(name, ()), *wild):
            hits.setdefault(index, []).append(pattern)
        return [(self._in_order[index], hits[index]) for index in sorted(hits)]
