"""Describing a kind's function so that a child process can call it."""

import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from harness.kinds.protocol import Call
from harness.matrix.fields import Keys
from harness.matrix.kind import Kind
from harness.store.cache import Cache


def make_call(
    kind: Kind, keys: Keys, *, name: str, root: Path, out: str, log: str, threads: int, cache: Cache
) -> Call:
    os.makedirs(out, exist_ok=True)
    function = kind.run if isinstance(kind.run, str) else _reference(kind.run)
    return Call(
        function=function,
        keys_type=_reference(kind.keys),
        keys=msgspec.to_builtins(keys),
        preload=kind.preload,
        import_paths=[] if function.startswith("harness.") else [os.path.abspath(path) for path in sys.path],
        name=name,
        root=str(root),
        out=out,
        threads=threads,
        cache=str(cache.root),
        computed_cache=str(cache.computed_root),
        journal=f"{log}.journal",
    )


def _reference(target: Any) -> str:
    # Many files are called conftest, so the name of a module outside a package does not say which is meant.
    module = sys.modules[target.__module__]
    return f"{module.__name__ if module.__package__ else module.__file__}:{target.__qualname__}"
