"""Everything that can change what a built asset's command makes."""

import itertools
import os
import re
import shutil
import site
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.files import checksum_of
from pytest_model_matrix.store.keys import Asset

_REDIRECTION = re.compile(r">+\s*\S+")
_SEPARATORS = re.compile(r"""[\s=,;&|<()'"]+""")


def recipe(asset: Asset, uses: Iterable[Path], cache: Cache, root: Path, cancel: threading.Event) -> object:
    """The cache key of a built asset. `uses` has the assets and models that it names."""
    executable = _executable(asset, root)
    read = {executable, *uses, *(root / path for path in asset.inputs), *_named_paths(asset, root)}
    is_our_python = any(sys.executable in word for word in (str(executable), *asset.command))
    return {
        "root": root,
        "command": asset.command,
        "env": asset.env,
        "contents": {str(path): cache.digest(path, cancel) for path in read},
        "packages": _installed_packages(asset, root) if is_our_python else None,
    }


def _variable(asset: Asset, name: str) -> str:
    return asset.env.get(name, os.environ.get(name)) or ""


def _executable(asset: Asset, root: Path) -> Path:
    program = asset.command[0]
    folders = [str(root / folder) for folder in (_variable(asset, "PATH") or os.defpath).split(os.pathsep)]
    found = shutil.which(
        str(root / program) if os.path.dirname(program) else program, path=os.pathsep.join(folders)
    )
    if found is None:
        raise SetupError(f"its program {program!r} was not found, or is not executable")
    return Path(found)


def _named_paths(asset: Asset, root: Path) -> Iterator[Path]:
    """Files that the command names, also in `--flag=file` or a shell line, and folders under `root`."""
    texts = [*asset.command[1:], *filter(None, asset.env.values())]
    words = {*texts, *(text.partition("=")[2] for text in texts)}
    for text in texts:
        words.update(_SEPARATORS.split(_REDIRECTION.sub(" ", text)))
    for flag, module in itertools.pairwise(asset.command):
        if flag == "-m":
            package = module.partition(".")[0]
            words.update([package, f"{package}.py"])
    for word in words:
        path = Path(os.path.normpath(root / word))
        if os.path.isfile(path) or (root in path.parents and os.path.isdir(path)):
            yield path


def _installed_packages(asset: Asset, root: Path) -> list[tuple[str, str]]:
    """Each package's name and version, and its list of file hashes: a rebuilt wheel counts as a change."""
    extra = filter(None, _variable(asset, "PYTHONPATH").split(os.pathsep))
    packages = []
    for folder in (*extra, *site.getsitepackages(), site.getusersitepackages()):
        for metadata in sorted((root / folder).glob("*-info")):
            record = metadata / "RECORD"
            packages.append((metadata.name, checksum_of(record) if record.is_file() else ""))
    return packages
