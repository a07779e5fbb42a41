"""Whether two runs on the same inputs agree, and whether that agreement means anything."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.datasets.inputs import Array, family
from pytest_model_matrix.errors import Failure, HarnessError, SetupError
from pytest_model_matrix.graphs.backends import Backend
from pytest_model_matrix.graphs.tensors import (
    distances,
    element,
    encoded,
    leaves,
    magnitudes,
    rounded_up,
    shown,
    type_name,
)

DEFAULT_RELATIVE_ERROR = 1e-4

Outputs = dict[str, Any]
Feeds = Sequence[dict[str, Array]]


class Disagreement(Failure):
    def __init__(self, message: str, iteration: int) -> None:
        super().__init__(message)
        self.iteration = iteration


@dataclass
class Agreement:
    """Compares runs, and keeps the worst errors that it has seen."""

    outputs: list[str]
    max_relative_error: float | None
    max_absolute_error: float | None
    metrics: dict[str, Any] = field(default_factory=dict)

    def require_meaningful(self, reference: list[Outputs], source: str) -> None:
        """Anything agrees with an empty reference, and a dead back end agrees with one of zeros."""
        for name in self.outputs:
            arrays = [array for outputs in reference for array in leaves(name, outputs[name]).values()]
            if not any(array.size for array in arrays):
                problem = "is empty"
            elif any(family(array.dtype) == "float" and not np.isfinite(array).all() for array in arrays):
                problem = "holds NaN or infinity"
            elif not any(array.astype(bool).any() for array in arrays):
                problem = "is all zeros"
            else:
                continue
            raise SetupError(
                f"nothing can be compared: {name!r} from {source} {problem}\n\n"
                "  give inputs that suit the graph, such as `inputs: {x: {low: 0.1, high: 1}}`, "
                "or list the output under 'ignore'"
            )

    def check(self, actual: list[Outputs], reference: list[Outputs], headline: str) -> None:
        for iteration, (ours, theirs) in enumerate(zip(actual, reference, strict=True)):
            problems = [it for name in self.outputs for it in self._problems(name, ours[name], theirs[name])]
            if problems:
                raise Disagreement(f"{headline}: " + "\n\n".join(problems), iteration)

    def _problems(self, name: str, actual: Any, reference: Any) -> list[str]:
        ours, theirs = leaves(name, actual), leaves(name, reference)
        if ours.keys() != theirs.keys():
            return [f"{name} holds {len(ours)} tensors, not {len(theirs)}"]
        return [problem for leaf in ours if (problem := self._problem(leaf, ours[leaf], theirs[leaf]))]

    def _problem(self, name: str, actual: Array, reference: Array) -> str | None:
        if actual.shape != reference.shape:
            return f"{name} has the shape {list(actual.shape)}, not {list(reference.shape)}"
        if type_name(actual.dtype) != type_name(reference.dtype):
            return f"{name} has the type {type_name(actual.dtype)}, not {type_name(reference.dtype)}"
        distance = distances(actual.ravel(), reference.ravel())
        absolute = float(distance.max(initial=0))
        with np.errstate(all="ignore"):
            relative = float(distance.sum() / magnitudes(reference).sum()) if absolute else 0.0
        self._remember(relative, absolute, distance.size)
        verdict = self._verdict(actual, relative, absolute)
        if verdict is None:
            return None
        worst = int(distance.argmax())
        return (
            f"{name} {verdict}\n\n"
            f"  worst: {element(name, actual.shape, worst)} is {shown(actual.flat[worst])}, "
            f"not {shown(reference.flat[worst])}\n"
            f"  {np.count_nonzero(distance)} of {distance.size} values are not identical"
        )

    def _verdict(self, actual: Array, relative: float, absolute: float) -> str | None:
        kind = family(actual.dtype)
        # 8 and 16 bits hold quantized numbers, which may round. Wider integers are indices and counts.
        may_round = kind == "integer" and actual.itemsize <= 2 and self.max_relative_error is not None
        if kind != "float" and not may_round:
            return f"differs, and {type_name(actual.dtype)} values must be equal" if absolute else None
        if not np.isfinite(absolute):
            return "holds NaN or infinity"
        allowed = DEFAULT_RELATIVE_ERROR if self.max_relative_error is None else self.max_relative_error
        if not relative <= allowed:
            return f"has a relative error of {rounded_up(relative):g}; {allowed:g} is allowed"
        if self.max_absolute_error is not None and absolute > self.max_absolute_error:
            return (
                f"has an absolute error of {rounded_up(absolute):g}; {self.max_absolute_error:g} is allowed"
            )
        return None

    def _remember(self, relative: float, absolute: float, count: int) -> None:
        self.metrics["compared"] = self.metrics.get("compared", 0) + count
        for key, error in (("relative_error", relative), ("absolute_error", absolute)):
            if np.isfinite(error):
                self.metrics[key] = max(self.metrics.get(key, 0.0), error)


def outputs_of(backend: Backend, feeds: Feeds, context: Context) -> list[Outputs]:
    context.stage(f"running on {backend.name}")
    try:
        return [backend.run(feed) for feed in feeds]
    except HarnessError as error:
        fed = ", ".join(f"{name} {list(array.shape)}" for name, array in feeds[0].items())
        hint = "'inputs' and 'dims' choose their shapes and ranges"
        raise type(error)(f"{error}\n\n  it was fed {fed or 'nothing'}; {hint}") from None


def require_agreement(
    agreement: Agreement,
    actual: list[Outputs],
    reference: list[Outputs],
    *,
    headline: str,
    feeds: Feeds,
    context: Context,
) -> None:
    """On a failure, keep the inputs that show it."""
    try:
        agreement.check(actual, reference, headline)
    except Disagreement as failure:
        file = context.out / "inputs.npz"
        file.write_bytes(encoded(file, feeds[failure.iteration]))
        raise Failure(f"{failure}\n  inputs (set {failure.iteration + 1} of {len(feeds)}): {file}") from None
