"""A kind's function as the runner describes it to a child, and finding it again there."""

import dataclasses
import importlib
import importlib.util
import math
import os
import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from pytest_model_matrix.errors import SetupError, suggest
from pytest_model_matrix.keys import Keys
from pytest_model_matrix.options import Options
from pytest_model_matrix.store.cache import Cache

if TYPE_CHECKING:
    from pytest_model_matrix.kinds import Kind


class Call(Struct, kw_only=True):
    function: str  # "package.module:function" or "/absolute/file.py:function"
    keys_type: str  # named in the same way
    keys: dict[str, Any]
    preload: tuple[str, ...] = ()
    import_paths: list[str] = []  # added to sys.path, for users' kinds
    name: str
    root: str
    out: str
    threads: int
    options: Options
    cache: str
    computed_cache: str  # differs from `cache` under --matrix-fresh
    lease: str = ""
    journal: str  # the file in which the child records its stage and its verdict
    shares_process: bool = False  # with the tests before and after it, where the platform allows
    around: str = ""  # a context manager in which the function runs, and which takes the same arguments
    conditions: str = ""  # the rest are as in Context
    loan_file: str = ""
    decoded: str = ""
    deadline: float = math.inf
    derived: dict[str, dict[str, Any]] = {}


def make_call(
    kind: "Kind",
    keys: Keys,
    *,
    name: str,
    root: Path,
    out: str,
    log: str,
    threads: int,
    cache: Cache,
    options: Options,
) -> Call:
    os.makedirs(out, exist_ok=True)
    function = kind.run if isinstance(kind.run, str) else _reference(kind.run)
    is_built_in = function.startswith("pytest_model_matrix.")
    return Call(
        function=function,
        keys_type=_reference(kind.keys),
        keys=msgspec.to_builtins(keys),
        preload=kind.preload,
        import_paths=[] if is_built_in else [os.path.abspath(path) for path in sys.path],
        name=name,
        root=str(root),
        out=out,
        threads=threads,
        options=dataclasses.replace(options, define=()),  # a call is written to disk, and these may be secret
        cache=str(cache.root),
        computed_cache=str(cache.computed_root),
        lease=cache.shared_lease(),
        journal=f"{log}.journal",
    )


def _reference(target: Any) -> str:
    # Many files are called conftest, so the name of a module outside a package does not say which is meant.
    module = sys.modules[target.__module__]
    return f"{module.__name__ if module.__package__ else module.__file__}:{target.__qualname__}"


def load_object(reference: str) -> Any:
    """Load "package.module:name" or "/absolute/file.py:name". Raise SetupError if it is not there."""
    place, _, name = reference.rpartition(":")
    if not place or not name:
        raise SetupError(f"{reference!r} should be 'file.py:name' or 'package.module:name'")
    found: Any = _load_file(Path(place)) if place.endswith(".py") else _load_module(place)
    for part in name.split("."):
        if not hasattr(found, part):
            raise SetupError(f"{place} has no {name!r}{suggest(part, dir(found))}")
        found = getattr(found, part)
    return found


def _load_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module is there, and its traceback shows which of its own imports is not
        raise SetupError(f"no module named {name!r} is installed or on the import path") from None


def _load_file(file: Path) -> ModuleType:
    # Named after its path: two files may share a stem, and a user's onnx.py must not replace the library.
    name = f"{file.stem.replace('.', '_')}_{zlib.crc32(bytes(file)):08x}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file)
    if not file.is_file() or spec is None or spec.loader is None:
        raise SetupError(f"{file}: no such file")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # for its neighbours; last, so that they hide no library
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
