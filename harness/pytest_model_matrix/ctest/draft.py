"""The text of a matrix: one that a person would want to keep, or CTest's list for a single run."""

import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pytest_model_matrix.ctest.assets import CHECKSUMS, Assets, NamedPath, Renamer
from pytest_model_matrix.ctest.build_tree import BuildTree, read_text
from pytest_model_matrix.ctest.differences import Guards, merge
from pytest_model_matrix.ctest.downloads import find_downloads
from pytest_model_matrix.ctest.entries import TestEntry, map_text, new_name, take_defaults, take_templates
from pytest_model_matrix.ctest.families import fold
from pytest_model_matrix.ctest.hooks import PRE_TEST
from pytest_model_matrix.ctest.listing import Warn
from pytest_model_matrix.ctest.properties import translate
from pytest_model_matrix.ctest.resource_groups import pools_of, written
from pytest_model_matrix.ctest.variants import OWN_OPTIONS, Variant, differing_options, url_options
from pytest_model_matrix.ctest.yaml_text import render
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.matrix.devices import Pools
from pytest_model_matrix.matrix.names import as_written, escape
from pytest_model_matrix.store.files import replace_contents


@dataclass(frozen=True)
class Draft:
    text: str
    defines: list[dict[str, str]]  # for each variant, the -D options that select it
    tests: int
    entries: int
    assets: int


def draft(variants: Sequence[Variant], root: Path, warn: Warn, *, with_assets: bool, folded: bool) -> Draft:
    """`root` is the folder that the matrix will lie in."""
    choices = differing_options(variants)
    taken = {*OWN_OPTIONS, *choices}
    assets = Assets(taken, warn)
    builds, places = [], set[NamedPath]()
    of_cases: dict[str, TestEntry] = {}
    shares_timeout = len({variant.timeout for variant in variants}) == 1
    trees = {variant.tree.build: variant.tree for variant in variants}
    found = {build: find_downloads(tree, warn) for build, tree in trees.items() if with_assets}
    for variant in variants:
        variant.archives = assets.add(found.get(variant.tree.build, []), "\0".join(_texts(variant.tests)))
        renamer = variant.renamer(variant.archives)
        limit = {} if shares_timeout or variant.timeout is None else {"timeout": variant.timeout}
        named = {
            name: variant.with_config_named(renamer.settings(it))
            for name, it in variant.programs.entries.items()
        }
        builds.append({name: limit | settings for name, settings in named.items()})
        for name, settings in variant.programs.overrides.items():
            of_cases.setdefault(name, variant.with_config_named(renamer.settings(settings)))
        places |= renamer.used
    entries, comments = _kept_assets(assets.entries, places, warn)
    mirrors = _name_locations(entries, variants[0], taken)

    guards = Guards(choices, warn)
    tests, overrides = merge(builds, guards)
    overrides += _by_settings(of_cases)
    if PRE_TEST in tests:  # so that it goes into `defaults`, which never tie a test to itself
        tests[PRE_TEST]["needs"] = [PRE_TEST]
    defaults, rest = take_defaults(tests)
    rest.get(PRE_TEST, {}).pop("needs", None)
    templates, rest = take_templates(fold(rest, taken) if folded else rest)
    body = {
        "defaults": defaults,
        "assets": entries,
        "templates": templates,
        "tests": rest,
        "overrides": overrides,
    }

    text = "\0".join([*_texts(body), *rest])
    paths = {name: [variant.paths[name] for variant in variants] for name in variants[0].paths}
    values: dict[str, Sequence[str | bool]] = {**paths, **choices}
    values = {name: each for name, each in values.items() if name in guards.used or as_written(name) in text}
    options = {
        name: _option(each[0], root if name in ("source", "build") else None) for name, each in values.items()
    }
    defines = [
        {name: _spelled(each[index]) for name, each in values.items() if each[index] != each[0]}
        for index in range(len(variants))
    ]
    timeout = variants[0].timeout if shares_timeout else None
    document = {**_top(timeout, variants[0].pools, tests), "options": options | mirrors, **body}
    count = len({name for variant in variants for name in variant.tests})
    return Draft(render(document, _header(defines), comments), defines, count, len(rest), len(entries))


def _top(timeout: float | None, pools: Pools | None, tests: Mapping[str, TestEntry]) -> dict[str, Any]:
    """A kind of resource that the machine lacks is empty, so that only the tests that want it cannot run."""
    wanted: Pools = {kind: {} for test in tests.values() for kind in test.get("resources", ())}
    limit = {} if timeout is None else {"timeout": int(timeout)}
    return {"version": 1, "jobs": 1, **limit, "resources": written({**wanted, **(pools or {})})}


def _by_settings(cases: Mapping[str, TestEntry]) -> list[TestEntry]:
    overrides: dict[str, TestEntry] = {}
    for name, settings in cases.items():
        override = overrides.setdefault(repr(settings), {"match": [], "set": settings})
        override["match"].append(name.replace("*", "?"))
    return list(overrides.values())


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _kept_assets(
    entries: Mapping[str, TestEntry], places: set[NamedPath], warn: Warn
) -> tuple[dict[str, TestEntry], dict[str, str]]:
    """The assets to write, and the comments on them."""
    for doubt in sorted(place.doubt for place in places if place.doubt):
        warn(doubt)
    unused = [
        name for name in entries if not any(place.text.startswith(as_written(name)) for place in places)
    ]
    unpinned = [
        name for name, entry in entries.items() if "url" in entry and entry.keys().isdisjoint(CHECKSUMS)
    ]
    # A matrix does not load until every asset is pinned, which nobody should wait for without need.
    dropped = unpinned if set(unpinned) <= set(unused) else []
    if unused:
        warn(f"no test names a path in these downloads: {', '.join(unused)}")
    if dropped:
        warn(f"left out, being unused and without a checksum: {', '.join(dropped)}")
    elif unpinned:
        warn(f"run `harness pin` before the tests; these have no checksum: {', '.join(unpinned)}")
    kept = {name: entry for name, entry in entries.items() if name not in dropped}
    return kept, dict.fromkeys(unused, "No test uses this.")


def _name_locations(entries: dict[str, TestEntry], variant: Variant, taken: set[str]) -> dict[str, str]:
    """Put options in place of the assets' servers and local folders. Returns those for the servers."""
    options = {}
    for cache_name, start in url_options(variant).items():
        option = new_name(cache_name, taken)
        mirror = Renamer([NamedPath(start, as_written(option))])
        entries.update(map_text(entries, mirror.text))
        if mirror.used:
            taken.add(option)
            options[option] = escape(start)
    entries.update(map_text(entries, variant.renamer().text))
    return options


def _option(value: str | bool, root: Path | None) -> str | bool:
    """A folder at or under the matrix's own moves with it."""
    if isinstance(value, bool):
        return value
    if root is None or not Path(value).is_relative_to(root):
        return escape(value)
    return "/".join([as_written("root"), *map(escape, Path(value).relative_to(root).parts)])


def _spelled(value: str | bool) -> str:
    return str(value).lower() if isinstance(value, bool) else value


def _header(defines: Sequence[Mapping[str, str]]) -> list[str]:
    lines = ["Imported from CTest, which runs one test at a time. Delete `jobs` to use every core."]
    others = [
        shlex.join(word for pair in each.items() for word in ("-D", "=".join(pair))) for each in defines
    ]
    if any(others):
        lines += ["The other builds:", *(f"  harness run {flags}" for flags in others if flags)]
    return lines


def matrix_for_build(build: Path, config: str | None, spec: Path | None) -> Path:
    """The matrix behind `harness run --test-dir`, written afresh for each run."""
    tree = BuildTree.open(build)
    if tree.configurations and not config:
        raise HarnessError(f"{build}: choose a configuration with -C: {', '.join(tree.configurations)}")
    config, pools = config and tree.configuration(config), pools_of(tree, spec)
    tests = translate(tree, config, pools, print_warning, thorough=False)
    document = {**_top(tree.default_timeout, pools, tests), "tests": tests}
    text = render(
        document, ["Written again by every `harness run --test-dir`. To keep one: `harness import`."]
    )
    # Runs of two configurations at once must not read each other's.
    name = f"{quote(config, safe='')}.matrix.yaml" if config else "matrix.yaml"
    file = tree.test_folder / ".harness" / name
    if read_text(file) != text:
        file.parent.mkdir(exist_ok=True)
        replace_contents(file, text.encode())  # another run in this folder may be reading it
    return file


def print_warning(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
