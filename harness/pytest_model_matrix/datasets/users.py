"""A user's own dataset or task: how the matrix names it, making it, and all that its results depend on."""

import ast
import importlib.util
import inspect
import os
import site
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pytest_model_matrix.child.call import load_object
from pytest_model_matrix.datasets.keys import DatasetKeys
from pytest_model_matrix.errors import HarnessError, SetupError
from pytest_model_matrix.keys import USERS_OWN, FunctionName
from pytest_model_matrix.machine import library_stamp

if TYPE_CHECKING:
    from pytest_model_matrix.store.cache import Cache

T = TypeVar("T")

_OWN_PACKAGE = __name__.partition(".")[0]


class UserFormat(DatasetKeys, frozen=True, kw_only=True, tag=USERS_OWN):
    has_named_arrays = True

    source: FunctionName
    settings: dict[str, Any] = {}


@contextmanager
def running_users_code(source: str) -> Iterator[None]:
    """If that code breaks, the test has said nothing about the model."""
    try:
        yield
    except HarnessError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [it for it in frames if not Path(it.filename).is_relative_to(Path(__file__).parents[1])]
        trace = "".join(traceback.format_list(theirs or frames))
        raise SetupError(f"{source}: {type(error).__name__}: {error}\n\n{trace}") from None


def make_instance(source: str, base: type[T], /, *arguments: Any, **settings: Any) -> T:
    with running_users_code(source):
        found = load_object(source)
        if not (isinstance(found, type) and issubclass(found, base)):
            raise SetupError(f"{source} must be a subclass of {_OWN_PACKAGE}.{base.__name__}")
        try:
            inspect.signature(found).bind(*arguments, **settings)
        except TypeError as error:
            raise SetupError(f"{source} does not take these keys: {error}") from None
        return found(*arguments, **settings)


def user_code_digests(source: str, settings: dict[str, Any], cache: "Cache") -> list[object]:
    """Its file, the local modules that it imports, its libraries' versions, and files that its keys name."""
    found = load_object(source)
    place = source.rpartition(":")[0]
    pending = [Path(place if place.endswith(".py") else sys.modules[place].__file__ or "")]
    pending.append(Path(sys.modules[found.__module__].__file__ or ""))
    files: list[Path] = []
    libraries = set()
    while pending:
        if (file := pending.pop()) not in files:
            files.append(file)
            for name in _imported_names(file):
                if local := _local_files(name, file):
                    pending += local
                else:
                    libraries.add(library_stamp(name))
    named = [cache.digest(path) for path in _texts(settings) if os.path.exists(path)]
    return [source.rpartition(":")[2], settings, list(map(cache.digest, files)), sorted(libraries), named]


def _imported_names(file: Path) -> Iterator[str]:
    """Top-level packages, or "." for its own. From the source, since a function may import only later."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # a compiled module, or a file that nothing can import
    for node in ast.walk(tree):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom) and node.level:
            yield "."
        elif isinstance(node, ast.ImportFrom):
            names = [node.module or ""]
        for name in names:
            if (top := name.partition(".")[0]) not in (*sys.stdlib_module_names, _OWN_PACKAGE):
                yield top


def _local_files(name: str, importer: Path) -> list[Path]:
    """None for an installed library."""
    if name == ".":
        return sorted(importer.parent.rglob("*.py"))
    spec = importlib.util.find_spec(name)
    if spec is None:
        return []
    folders = spec.submodule_search_locations
    places = [Path(it) for it in (folders or [spec.origin or ""]) if it]
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    places = [it for it in places if not any(map(it.is_relative_to, installed))]
    return sorted(file for it in places for file in it.rglob("*.py")) if folders else places


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
