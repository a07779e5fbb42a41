"""A Paddle program in memory: ops in order, each tensor written once."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.models.paddle.attributes import has_no_effect
from pytest_model_matrix.models.proto import unused_name

T = TypeVar("T")

# Paddle's numbers for its element types.
DTYPES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
}
CONVOLUTIONS = ("conv2d", "depthwise_conv2d")
MATRIX_PRODUCTS = ("mul", "matmul", "matmul_v2")

_RESULT_PORTS = ("Out", "Output", "Y")
_TEMPORARY = re.compile(r"\.tmp_\d+.*")


@dataclass(eq=False)
class Op:
    """It notes which attributes and inputs were asked for, so that none is passed over in silence."""

    type: str
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attrs: dict[str, Any] = field(default_factory=dict)
    layer: str = ""
    _asked: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        # Ops have no names. A layer's tensors are called after it: conv2d_3.tmp_0.
        self.layer = self.layer or _TEMPORARY.sub("", next(iter(self.results), self.type))

    @property
    def sources(self) -> list[str]:
        return [name for names in self.inputs.values() for name in names]

    @property
    def results(self) -> list[str]:
        """Without the outputs that only training reads."""
        return next((self.outputs[port] for port in _RESULT_PORTS if port in self.outputs), [])

    @property
    def result(self) -> str:
        return self.results[0]

    def all(self, port: str) -> list[str]:
        self._asked.add(port)
        return self.inputs.get(port, [])

    def input(self, port: str = "X") -> str:
        if len(self.all(port)) != 1:
            raise self.error(f"needs one input {port}, and has {len(self.all(port))}")
        return self.inputs[port][0]

    def attr(self, name: str, default: T) -> T:
        self._asked.add(name)
        value = self.attrs.get(name, default)
        if not isinstance(value, int | float if isinstance(default, int | float) else type(default)):
            raise self.untranslated(name)
        return value  # type: ignore[return-value]

    def ints(self, name: str, *default: int) -> list[int]:
        return self.attr(name, list(default))

    def choice(self, name: str, default: T, *others: T) -> T:
        """An attribute of which only these values are translated."""
        if (value := self.attr(name, default)) not in (default, *others):
            raise self.untranslated(name)
        return value

    def ignore(self, *names: str) -> None:
        self._asked.update(names)

    def require_all_read(self) -> None:
        for port in sorted(self.inputs.keys() - self._asked):
            raise self.error(f"has the input {port}, which is not translated")
        for name, value in self.attrs.items():
            if name not in self._asked and not has_no_effect(name, value):
                raise self.untranslated(name)

    def rename_sources(self, names: dict[str, str]) -> None:
        self.inputs = {port: [names.get(it, it) for it in old] for port, old in self.inputs.items()}

    def untranslated(self, attribute: str) -> SetupError:
        return self.error(f"has {attribute}={self.attrs[attribute]!r}, which is not translated")

    def error(self, problem: str) -> SetupError:
        return SetupError(f"the op {self.type} of the layer {self.layer} {problem}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """For work on the op's shapes and values, which a damaged file can make disagree in any way."""
        try:
            with np.errstate(divide="raise", invalid="raise", over="raise"):
                yield
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise self.error(f"does not fit its tensors ({error!r}); is the file damaged?") from None


@dataclass(frozen=True)
class Variable:
    dtype: str
    shape: tuple[int, ...]  # as declared; -1 is any size


@dataclass(frozen=True)
class Quantized:
    """Weights that are `integers * step`."""

    integers: Array
    step: Array  # one, or one for each index of `axis`
    axis: int = 0


@dataclass
class Program:
    ops: list[Op]
    inputs: list[str]
    outputs: list[str]
    variables: dict[str, Variable]
    weights: dict[str, Array]
    quantized: dict[str, Quantized] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._names = set(self.variables)

    def rank(self, tensor: str) -> int:
        return len(self.variables[tensor].shape)

    def weight(self, op: Op, port: str) -> Array:
        if (name := op.input(port)) not in self.weights:
            raise op.error(f"computes its {port} as it runs, and only a stored one is translated")
        return self.weights[name]

    def readers(self) -> dict[str, list[Op]]:
        readers = defaultdict(list)
        for op in self.ops:
            for name in dict.fromkeys(op.sources):
                readers[name].append(op)
        return readers

    def like(self, tensor: str, suffix: str) -> str:
        """Declare a new tensor of the same shape."""
        name = unused_name(f"{tensor}/{suffix}", self._names)
        self.variables[name] = self.variables[tensor]
        return name

    def write_each_tensor_once(self) -> None:
        """Give the result of an op that works in place a name of its own."""
        written = {*self.inputs, *self.weights}
        latest: dict[str, str] = {}
        for op in self.ops:
            op.rename_sources(latest)
            for position, name in enumerate(op.results):
                if name in written:
                    with op.blamed():
                        latest[name] = op.results[position] = self.like(name, op.type)
                written.add(name)
        self.outputs = [latest.get(name, name) for name in self.outputs]

    def cut_off_metrics(self) -> None:
        """A model that takes labels and gives its own accuracy is made to give the scores instead."""
        ranked = {name for op in self.ops if op.type == "accuracy" for name in op.sources}
        rankings = (op for op in self.ops if op.type.startswith("top_k") and ranked.intersection(op.results))
        if scores := list(dict.fromkeys(op.input() for op in rankings)):
            self.outputs = scores
            needed = self.prune()
            self.inputs = [name for name in self.inputs if name in needed]

    def prune(self) -> set[str]:
        """Drop the ops that no output depends on, and return the tensors that one does."""
        needed = set(self.outputs)
        kept = []
        for op in reversed(self.ops):
            # An output that is also an input, as a running mean is, changes only in training.
            given = {name for names in op.outputs.values() for name in names}.difference(op.sources)
            if needed & given.union(op.results):
                kept.append(op)
                needed.update(op.sources)
        self.ops = kept[::-1]
        return needed
