"""The kinds of test. Each has a folder: its keys in `__init__.py`, its function in `run.py`.

pytest's process imports the keys, so they do without numpy, onnx and onnxruntime.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pytest_model_matrix.datasets import QUICK_READERS
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.keys import Keys
from pytest_model_matrix.kinds.command import CommandKeys, ScriptKeys
from pytest_model_matrix.kinds.comparison import CompareKeys, Quant2Keys, QuantKeys
from pytest_model_matrix.kinds.dot import DotKeys
from pytest_model_matrix.kinds.golden import GoldenKeys
from pytest_model_matrix.kinds.graph import GraphKeys
from pytest_model_matrix.kinds.parity import ParityKeys
from pytest_model_matrix.kinds.save import SaveKeys
from pytest_model_matrix.tasks import DEFAULT_SCORING


@dataclass(frozen=True)
class Kind:
    """`run(keys, context)` passes by returning and fails by raising `Failure`.

    Give `run` as "package.module:function" to keep that module's imports out of the pytest process.
    It is None only for the kinds that run the user's own command.
    """

    name: str
    keys: type[Keys]
    run: str | Callable[[Any, Any], None] | None
    preload: tuple[str, ...] = ()  # modules that are safe to import once, before forking


def check_kinds(kinds: Iterable[object]) -> list[Kind]:
    """Refuse at once what could otherwise only go wrong in a child."""
    by_name: dict[str, Kind] = {}
    for kind in kinds:
        if not isinstance(kind, Kind):
            raise HarnessError(f"pytest_matrix_kinds returns a list of Kind, not of {kind!r}")
        if by_name.setdefault(kind.name, kind) != kind:
            raise HarnessError(f"pytest_matrix_kinds: two kinds are named {kind.name!r}")
        if not (isinstance(kind.keys, type) and issubclass(kind.keys, Keys)):
            raise HarnessError(f"the keys of the kind {kind.name!r} must be a subclass of Keys")
        for part in (kind.keys, kind.run):
            if "<" in getattr(part, "__qualname__", "" if isinstance(part, str | None) else "<"):
                raise HarnessError(
                    f"the kind {kind.name!r} runs in a child process, which must be able to import {part!r}: "
                    "define it at the top level of its module"
                )
    return list(by_name.values())


def _built_in(name: str, keys: type[Keys], *preload: str) -> Kind:
    """Its function is `run`, in the run.py beside its keys."""
    module = f"{keys.__module__}.run"
    return Kind(name, keys, f"{module}:run", (module, *preload))


_FOR_COMPARISONS = (*QUICK_READERS, DEFAULT_SCORING)

BUILTIN_KINDS = [
    Kind("command", CommandKeys, None),
    Kind("script", ScriptKeys, None),
    _built_in("quant", QuantKeys, *_FOR_COMPARISONS),
    _built_in("quant2", Quant2Keys, *_FOR_COMPARISONS),
    _built_in("nlp", Quant2Keys, *_FOR_COMPARISONS),
    _built_in("compare", CompareKeys, *_FOR_COMPARISONS),
    _built_in("save", SaveKeys),
    _built_in("dot", DotKeys),
    _built_in("golden", GoldenKeys),
    _built_in("parity", ParityKeys),
    # Users' passes are mostly written on onnx_ir, whose import costs ten times as much as a small test.
    _built_in("graph", GraphKeys, "onnx_ir"),
]
