"""Reading a matrix, and reporting all of its mistakes at once."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any

from msgspec import Meta
from msgspec.inspect import type_info

from pytest_model_matrix.datasets import Dataset
from pytest_model_matrix.display import notice_secrets
from pytest_model_matrix.errors import MatrixError, suggest
from pytest_model_matrix.keys import Duration, ModelPath
from pytest_model_matrix.kinds import BUILTIN_KINDS, Kind
from pytest_model_matrix.matrix import nodes, secrets
from pytest_model_matrix.matrix.converter import Converter, bare
from pytest_model_matrix.matrix.definitions import FinalText, Matrix, Test, place_of, resources_among, uses_of
from pytest_model_matrix.matrix.devices import Pools, WrittenPools, mistakes_in, with_slots
from pytest_model_matrix.matrix.documents import (
    NAMED_SECTIONS,
    Document,
    NamedNode,
    named_entries,
    read_documents,
)
from pytest_model_matrix.matrix.families import Expansion, Merger
from pytest_model_matrix.matrix.guards import FACT_NAMES
from pytest_model_matrix.matrix.layers import Layers
from pytest_model_matrix.matrix.nodes import Invalid, Node, Problems
from pytest_model_matrix.matrix.scope import RESERVED, Scope, Surroundings, option_value
from pytest_model_matrix.matrix.ties import find_cycle, resolve_ties
from pytest_model_matrix.models.quantize import DerivedModel
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.keys import Asset

Jobs = Annotated[int, Meta(ge=1)]


def load_matrix(
    path: Path,
    *,
    defines: Mapping[str, str] = MappingProxyType({}),
    kinds: Sequence[Kind] = BUILTIN_KINDS,
    require_checksums: bool = True,
    with_tests: bool = True,
    cache: Cache | None = None,
    pools: Pools | None = None,
) -> Matrix:
    """`cache` remembers the programs' `cases`. `pools` replace the devices that the matrix lists."""
    for name, value in defines.items():
        notice_secrets(name, value)
    problems = Problems()
    try:
        matrix = _Loader(path, defines, problems, cache).load(kinds, require_checksums, with_tests, pools)
    except MatrixError as fatal:
        raise problems.error(*fatal.problems) from None
    if problems:
        raise problems.error()
    return matrix


def check_defines(defines: Iterable[str], options: Iterable[str]) -> None:
    known = {*FACT_NAMES, *options}
    for name in defines:
        if name not in known:
            raise MatrixError(f"-D {name}: the matrix has no such option{suggest(name, known)}")


def _as_text(node: Node | None) -> str:
    if isinstance(node, nodes.Scalar):
        return node.text
    if isinstance(node, nodes.Mapping):
        return "\n".join(f"{key}: {_as_text(value)}" for key, value in node.entries.items())
    return "\n".join(map(_as_text, nodes.items_of(node)))


class _Loader:
    def __init__(
        self, path: Path, defines: Mapping[str, str], problems: Problems, cache: Cache | None
    ) -> None:
        self._cache = cache
        self._defines = defines
        self._problems = problems
        self._root = read_documents(path, problems)
        self._entries = {section: named_entries(self._root, section, problems) for section in NAMED_SECTIONS}
        self._places = {
            section: {entry.name: entry.place for entry in self._entries[section]}
            for section in ("options", "assets", "models")
        }
        self._converter = Converter(problems, self._places["models"])
        self._option_texts: dict[str, str] = {}
        self._options = self._read_options()

    def load(
        self, kinds: Sequence[Kind], require_checksums: bool, with_tests: bool, given: Pools | None
    ) -> Matrix:
        assets = self._section("assets", Asset)
        secrets.notice_assets(assets.values(), self._option_texts)
        if require_checksums:
            self._check_checksums(assets)
        datasets = self._section("datasets", Dataset)
        self._converter.datasets = {
            entry.name: datasets.get(entry.name) for entry in self._entries["datasets"]
        }
        models = self._section("models", ModelPath | DerivedModel)
        self._check_resources({"assets": assets, "models": models})
        documents = self._root.flattened()
        opt_in = {it: self._top_level(it.sections, "opt_in", list[FinalText]) or [] for it in documents}
        jobs = [self._top_level(it.sections, "jobs", Jobs) for it in reversed(documents)]
        timeouts = [self._top_level(it.sections, "timeout", Duration) for it in reversed(documents)]
        written = [self._top_level(it.sections, "resources", WrittenPools) or {} for it in documents]
        pools = with_slots({kind: pool for each in written for kind, pool in each.items()})
        if given is not None:
            pools = {**{kind: {} for kind in pools}, **given}
        tests = self._read_tests(kinds, opt_in) if with_tests else {}
        self._check_devices(tests.values(), pools)
        return Matrix(
            path=self._root.path,
            files=[document.path for document in documents],
            options=self._option_texts,
            assets=assets,
            asset_places=self._places["assets"],
            models=models,
            tests=tests,
            opt_in=frozenset(label for labels in opt_in.values() for label in labels),
            jobs=next(filter(None, jobs), None),
            timeout=next((it for it in timeouts if it is not None), None),
            pools=pools,
        )

    def _read_options(self) -> Scope:
        for section in ("options", "assets"):
            self._problems.subject = section
            for name, place in self._places[section].items():
                if name in RESERVED or name.startswith(("env.", "tests.", "models.", "resources.")):
                    self._problems.add(place, f"the name {name!r} is reserved")
                elif section == "assets" and name in self._places["options"]:
                    self._problems.add(
                        place, f"{name!r} is also an option, at {self._places['options'][name]}"
                    )
        values = {}
        for entry in self._entries["options"]:
            self._problems.subject = f"options.{entry.name}"
            try:
                values[entry.name] = option_value(entry.name, entry.node, self._defines, self._problems)
            except Invalid:
                values[entry.name] = nodes.scalar(entry.place, "")
        scope = Scope(values, Surroundings(self._problems, self._places["assets"], self._places["models"]))
        for name in values:
            self._problems.subject = f"options.{name}"
            with suppress(Invalid):
                self._option_texts[name] = text = _as_text(scope.get(name))
                secrets.notice_environment({name: text})
        return scope

    def _section(self, section: str, annotation: Any) -> dict[str, Any]:
        entries: list[NamedNode] = self._entries[section]
        values = {}
        info = bare(type_info(annotation)) if entries else None
        for entry in entries:
            self._problems.subject = f"{section}.{entry.name}"
            with suppress(Invalid):
                assert info is not None
                values[entry.name] = self._converter.convert(
                    self._options.expand(entry.node), info, entry.name
                )
        return values

    def _top_level(self, sections: dict[str, Node], key: str, annotation: Any) -> Any:
        self._problems.subject = ""
        with suppress(Invalid):
            if key in sections:
                return self._converter.convert(
                    self._options.expand(sections[key]), type_info(annotation), key
                )
        return None

    def _check_checksums(self, assets: dict[str, Asset]) -> None:
        for name, asset in assets.items():
            for file in asset.unpinned():
                self._problems.subject = f"assets.{name}"
                url = f"the url of {file!r}" if file else "a url"
                message = f"{url} needs a sha256, sha512 or md5; `harness pin` writes it"
                self._problems.add(self._places["assets"][name], message)

    def _check_resources(self, sections: dict[str, dict[str, Any]]) -> None:
        ingredients = {}
        for section, definitions in sections.items():
            for name, definition in definitions.items():
                self._problems.subject = f"{section}.{name}"
                uses = uses_of(definition)
                ingredients[section, name] = resources_among(uses)
                is_built = isinstance(definition, Asset) and bool(definition.command)
                for space, rest in uses:
                    if space in ("tests", "resources") or (space == "out" and not is_built):
                        used = f"${{{space}.{rest}}}" if rest else "$out"
                        message = (
                            f"{used} belongs to one test, but {section} are shared between tests and runs"
                        )
                        self._problems.add(self._places[section][name], message)
        if cycle := find_cycle(ingredients):
            section, name = cycle[0]
            self._problems.subject = f"{section}.{name}"
            self._problems.add(
                self._places[section][name], f"a cycle: {' -> '.join(step for _, step in cycle)}"
            )

    def _read_tests(self, kinds: Sequence[Kind], opt_in: dict[Document, list[str]]) -> dict[str, Test]:
        merger = Merger(kinds, self._options, self._converter, self._defines)
        layers = Layers(
            self._root, self._entries["templates"], merger.known_keys, self._options, self._converter
        )
        expansion = Expansion(layers, merger, self._options, self._converter, self._cache)
        for entry in self._entries["tests"]:
            expansion.add(entry)
        layers.check_unused_templates()
        if expansion.knows_all_names:
            layers.report_unmatched(list(expansion.places), expansion.replaced_families)
            resolve_ties(
                expansion.tests, expansion.places, expansion.cases, expansion.stand_ins, self._problems
            )
            if len(expansion.tests) == len(expansion.places) and not expansion.replaced_families:
                self._check_opt_in(opt_in, merger.labels)
        for test in expansion.tests.values():
            secrets.notice_environment(test.env)
        return expansion.tests

    def _check_devices(self, tests: Iterable[Test], pools: Pools) -> None:
        for test in (test for test in tests if test.resources or test.uses):
            used = (name for space, name in test.uses if space == "resources")
            for mistake in mistakes_in(test.resources, used, pools):
                self._problems.subject = f"tests.{test.family}"
                self._problems.add(place_of("resources", test.layers) or test.place, mistake)

    def _check_opt_in(self, opt_in: dict[Document, list[str]], known: set[str]) -> None:
        self._problems.subject = "opt_in"
        for document, labels in opt_in.items():
            # A label may be kept for tests yet to come, but not one that looks like a slip for another.
            for label in sorted(set(labels) - known):
                if hint := suggest(label, known.difference(*opt_in.values())):
                    self._problems.add(
                        document.sections["opt_in"].place, f"no test has the label {label!r}{hint}"
                    )
