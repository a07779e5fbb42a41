"""Each build folder and configuration that goes into a matrix, and the options that tell them apart."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_model_matrix.ctest.assets import NamedPath, Renamer
from pytest_model_matrix.ctest.build_tree import BuildTree
from pytest_model_matrix.ctest.downloads import is_true
from pytest_model_matrix.ctest.entries import TestEntry, map_text, new_name
from pytest_model_matrix.ctest.listing import Warn
from pytest_model_matrix.ctest.programs import Programs, find_programs
from pytest_model_matrix.ctest.properties import translate
from pytest_model_matrix.ctest.resource_groups import pools_of
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.matrix.devices import Pools
from pytest_model_matrix.matrix.names import as_written, escape

OWN_OPTIONS = ("source", "build", "cmake", "ctest", "config", "variant")

_USUAL_TIMEOUT = 1500  # the default of include(CTest), and of a matrix
_SWITCHES = {"ON", "OFF", "TRUE", "FALSE", "YES", "NO"}


@dataclass
class Variant:
    tree: BuildTree
    config: str | None
    tests: dict[str, TestEntry]  # as CTest has them, with this machine's paths
    pools: Pools | None
    programs: Programs
    archives: list[NamedPath] = field(default_factory=list)

    @property
    def timeout(self) -> float | None:
        """That of the tests without one, unless it is a matrix's default too."""
        return None if self.tree.default_timeout == _USUAL_TIMEOUT else self.tree.default_timeout

    @property
    def paths(self) -> dict[str, str]:
        """By option. In a build inside its own source folder, `build` comes first and so wins."""
        return {
            "build": self.tree.build,
            "source": self.tree.source,
            "cmake": self.tree.setting("CMAKE_COMMAND"),
            "ctest": self.tree.setting("CMAKE_CTEST_COMMAND"),
        }

    def renamer(self, archives: Sequence[NamedPath] = ()) -> Renamer:
        return Renamer([*archives, *(NamedPath(path, as_written(name)) for name, path in self.paths.items())])

    def with_config_named(self, settings: TestEntry) -> TestEntry:
        """`$config` for the configuration, in its variable and in the folders of a multi-config build."""
        if not self.config:
            return settings
        named = dict(settings)
        if self.tree.configurations:
            folder = re.compile(rf"(\$\{{build\}}(?:/[^/:;]+)*?/){re.escape(escape(self.config))}(?![^/:;])")
            named = map_text(settings, lambda text: folder.sub(r"\1${config}", text))
        if named.get("env", {}).get("CMAKE_CONFIG_TYPE") == escape(self.config):
            named["env"] = {**named["env"], "CMAKE_CONFIG_TYPE": as_written("config")}
        return named


def read_variants(
    folders: Sequence[Path],
    configs: Sequence[str],
    warn: Warn,
    *,
    spec: Path | None = None,
    live: bool = True,
) -> list[Variant]:
    """Without `configs`, a multi-config build gives all that it has. `live` looks for programs with cases."""
    variants = []
    for folder in dict.fromkeys(map(os.path.abspath, folders)):
        tree = BuildTree.open(Path(folder))
        chosen: Sequence[str | None] = [*map(tree.configuration, configs)] or tree.configurations or [None]
        pools = pools_of(tree, spec)
        for config in dict.fromkeys(chosen):
            tests = translate(tree, config, pools, warn)
            programs = find_programs(tests, tree, warn) if live else Programs(tests)
            variants.append(Variant(tree, config, tests, pools, programs))
    projects = dict.fromkeys(variant.tree.setting("CMAKE_PROJECT_NAME") for variant in variants)
    if len(projects) > 1:
        raise HarnessError(
            f"these are builds of different projects ({', '.join(projects)}); import each alone"
        )
    if not any(variant.tests for variant in variants):
        raise HarnessError(f"{variants[0].tree.test_folder}: CTest finds no tests here")
    return variants


def differing_options(variants: Sequence[Variant]) -> dict[str, list[str | bool]]:
    """Each option's value in every variant, the likeliest causes of a difference first."""
    caches = [variant.tree.cache for variant in variants]
    types = {name: entry.type for cache in caches for name, entry in cache.items()}

    def unlikeliness(name: str) -> tuple[bool, ...]:
        return (
            types[name] in ("PATH", "FILEPATH"),
            not all(name in cache for cache in caches),
            name.startswith("CMAKE_"),
            any(f"{name}-ADVANCED" in cache for cache in caches),
        )

    options: dict[str, list[str | bool]] = {"config": [variant.config or "" for variant in variants]}
    renamers = [variant.renamer() for variant in variants]
    for name in sorted(
        (name for name in types if types[name] not in ("INTERNAL", "STATIC")), key=unlikeliness
    ):
        texts = [variant.tree.setting(name) for variant in variants]
        if len({renamer.text(escape(text)) for renamer, text in zip(renamers, texts, strict=True)}) > 1:
            is_switch = types[name] == "BOOL" or {text.upper() for text in texts} <= {*_SWITCHES, ""}
            options[new_name(name, {*OWN_OPTIONS, *options})] = [
                is_true(it) if is_switch else it for it in texts
            ]
    if len(set(zip(*options.values(), strict=True))) < len(variants):
        folders = [variant.tree.test_folder for variant in variants]
        options["variant"] = [os.path.relpath(it, os.path.commonpath(folders)) for it in folders]
    return options


def url_options(variant: Variant) -> Mapping[str, str]:
    """The cache options that hold the start of a URL, the longest first."""
    urls = {
        name: entry.value for name, entry in variant.tree.cache.items() if re.match(r"\w+://.", entry.value)
    }
    settable = (name for name in urls if variant.tree.cache[name].type not in ("INTERNAL", "STATIC"))
    return {name: urls[name].rstrip("/") for name in sorted(settable, key=lambda name: -len(urls[name]))}
