"""CTest's resource groups as `resources`, with the variables through which a test learns its share."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_model_matrix.ctest.build_tree import BuildTree, read_text
from pytest_model_matrix.ctest.entries import TestEntry
from pytest_model_matrix.matrix.devices import Pools, read_resource_spec
from pytest_model_matrix.matrix.names import as_written


def pools_of(tree: BuildTree, spec: Path | None) -> Pools | None:
    """From the given spec file, else the build's. None where CTest would allocate nothing."""
    top = read_text(tree.test_folder / "CTestTestfile.cmake")
    if spec is None and (named := re.search(r'^set\(CTEST_RESOURCE_SPEC_FILE "(.+)"\)', top, re.MULTILINE)):
        spec = Path(named[1])
    return read_resource_spec(Path(os.path.join(tree.test_folder, spec))) if spec else None


def as_resources(groups: Sequence[Mapping[str, Any]]) -> TestEntry:
    """`groups` is RESOURCE_GROUPS as ctest's JSON has it."""
    shares: dict[str, list[int]] = defaultdict(list)
    env = {"CTEST_RESOURCE_GROUP_COUNT": str(len(groups))}
    for number, group in enumerate(groups):
        told: dict[str, list[str]] = defaultdict(list)
        for wanted in group["requirements"]:
            kind, slots = wanted[".type"], wanted["slots"]
            told[kind].append(f"id:{as_written(f'resources.{kind}.{len(shares[kind])}')},slots:{slots}")
            shares[kind].append(slots)
        env[f"CTEST_RESOURCE_GROUP_{number}"] = ",".join(sorted(told))
        env |= {f"CTEST_RESOURCE_GROUP_{number}_{kind.upper()}": ";".join(it) for kind, it in told.items()}
    resources = {kind: 1 if slots == [1] else slots for kind, slots in shares.items()}
    return {"env": env, **({"resources": resources} if resources else {})}


def written(pools: Pools) -> dict[str, Any]:
    """The section `resources`: a plain list where every device has one slot."""
    return {kind: list(pool) if set(pool.values()) <= {1} else dict(pool) for kind, pool in pools.items()}
