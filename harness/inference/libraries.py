"""Libraries that are imported only when they are needed."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.errors import SetupError

_DISTRIBUTIONS = {"PIL": "[Pp]illow"}


@contextmanager
def needs_extra(extra: str, library: str) -> Iterator[None]:
    """Wrap the imports of the format that has the same name as its extra."""
    try:
        yield
    except ImportError:
        raise SetupError(
            f"the format {extra!r} needs {library}: pip install 'pytest-model-matrix[{extra}]'"
        ) from None


def library_stamp(package: str) -> str:
    """Changes with the package's version, for cache keys. It imports nothing."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return ""
    # importlib.metadata costs as much as a small test; an installer names this folder after the version.
    site = Path(spec.origin).parents[1]
    installed = sorted(site.glob(f"{_DISTRIBUTIONS.get(package, package)}-*.dist-info"))
    return " ".join(folder.name for folder in installed) or spec.origin
