"""What is known of a build before it runs: its command, and the files that it names or declares."""

import itertools
import os
import re
import shutil
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.keys import Asset
from pytest_model_matrix.store.sources import without_tokens

_REDIRECTION = re.compile(r">+\s*\S+")
_SEPARATORS = re.compile(r"""[\s=,;&|<()'"]+""")


def recipe_of(
    asset: Asset, uses: Iterable[Path], cache: Cache, root: Path, cancel: threading.Event
) -> object:
    """The cache key of a built asset. `uses` has the assets and models that it names."""
    inputs = (root / path for path in asset.inputs or ())
    read = {executable_of(asset, root), *uses, *inputs, *_named_paths(asset, root)}
    return {
        "root": root,
        "command": [without_tokens(word) for word in asset.command],
        "env": {name: value and without_tokens(value) for name, value in asset.env.items()},
        "contents": {str(path): cache.digest(path, cancel) for path in read},
        "inputs": asset.inputs,
    }


def variable_of(asset: Asset, name: str) -> str:
    return asset.env.get(name, os.environ.get(name)) or ""


def executable_of(asset: Asset, root: Path) -> Path:
    program = asset.command[0]
    folders = [str(root / folder) for folder in (variable_of(asset, "PATH") or os.defpath).split(os.pathsep)]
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
