"""Loading the function or class that a matrix or a plugin names."""

import importlib
import importlib.util
import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.errors import SetupError, suggest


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
        sys.path.append(str(file.parent))  # it may import its neighbours, which shadow nothing from there
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
