"""Derived models: the keys of `quantize`, and what the steps of one derivation share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from pytest_model_matrix.datasets import Dataset
from pytest_model_matrix.keys import Duration, KeyProblem, Keys, ModelPath, doc

if TYPE_CHECKING:
    from pytest_model_matrix.store.cache import Cache

IntegerType = Literal["int8", "uint8"]
DEFAULT_BLOCK_SIZE = 32

# The keys that only some methods read.
_METHODS_OF = {
    "calibration": ("static",),
    "warmup_batch_size": ("static",),
    "algorithm": ("static",),
    "percentile": ("static",),
    "activation_type": ("static",),
    "per_channel": ("static", "dynamic"),
    "reduce_range": ("static", "dynamic"),
    "block_size": ("weights",),
}


class Quantize(Keys, frozen=True, kw_only=True):
    model: Annotated[ModelPath, doc("The float model.")]
    method: Annotated[
        Literal["static", "dynamic", "weights"],
        doc("Activation ranges are calibrated (QDQ) or found at run time; or only weights are packed."),
    ] = "static"
    calibration: Annotated[Dataset | None, doc("The dataset that activation ranges come from.")] = None
    warmup_batch_size: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        doc("Calibrate on this many samples, from the first; 0 is all. Default: 100, from all over."),
    ] = None
    algorithm: Annotated[
        Literal["minmax", "min-max", "entropy", "percentile"] | None,
        doc("How a range is chosen. Default: min-max."),
    ] = None
    percentile: Annotated[
        Annotated[float, Meta(gt=50, le=100)] | None,
        doc("The share of values that the percentile algorithm keeps in range. Default: 99.999."),
    ] = None
    per_channel: Annotated[bool | None, doc("A weight scale for each output channel. Default: false.")] = None
    reduce_range: Annotated[
        bool | None,
        doc("Keep weights to 7 bits, so x86 without VNNI cannot saturate. Default: for per-channel int8."),
    ] = None
    activation_type: Annotated[IntegerType | None, doc("Default: uint8.")] = None
    weight_type: Annotated[
        Literal["int8", "uint8", "int4"], doc("int4 is only for the method 'weights'.")
    ] = "int8"
    block_size: Annotated[
        Annotated[int, Meta(ge=16, le=256)] | None, doc("Weights that share a scale. Default: 32.")
    ] = None
    ops_to_quantize: Annotated[
        list[str], doc("Only these op types, by ONNX's names or Paddle's; a list, or joined by commas.")
    ] = []
    nodes_to_skip: Annotated[list[str], doc("The names of nodes that stay in float; * and ? are wild.")] = []

    @property
    def reduces_range(self) -> bool:
        # Per-channel scales stretch every channel to the full range, where saturation is the rule.
        by_default = bool(self.per_channel) and self.weight_type == "int8"
        return by_default if self.reduce_range is None else self.reduce_range

    def in_force(self) -> dict[str, object]:
        """The keys that shape the result and that the method reads, with their defaults filled in."""
        values = {
            "method": self.method,
            "weight_type": self.weight_type,
            "activation_type": self.activation_type or "uint8",
            "algorithm": self.algorithm if self.algorithm in ("entropy", "percentile") else "min-max",
            "per_channel": bool(self.per_channel),
            "reduce_range": self.reduces_range,
            "block_size": self.block_size or DEFAULT_BLOCK_SIZE,
            "ops_to_quantize": self.ops_to_quantize,
            "nodes_to_skip": self.nodes_to_skip,
        }
        return {key: it for key, it in values.items() if self.method in _METHODS_OF.get(key, [self.method])}

    def __post_init__(self) -> None:
        for key, methods in _METHODS_OF.items():
            if getattr(self, key) is not None and self.method not in methods:
                raise KeyProblem(key, f"{key!r} does nothing with the method {self.method!r}")
        if self.method == "static" and self.calibration is None:
            raise KeyProblem("model", "static quantization needs 'calibration'; or say 'method: dynamic'")
        if self.percentile is not None and self.algorithm != "percentile":
            raise KeyProblem("percentile", "'percentile' needs 'algorithm: percentile'")
        if self.weight_type == "int4" and self.method != "weights":
            raise KeyProblem("weight_type", "int4 weights need 'method: weights'")
        if self.activation_type == "int8" and self.weight_type == "uint8":
            raise KeyProblem("weight_type", "onnxruntime has no kernels for int8 by uint8; use int8 weights")
        if self.block_size is not None and self.block_size.bit_count() != 1:
            raise KeyProblem("block_size", "'block_size' is a power of two")


class DerivedModel(Keys, frozen=True, kw_only=True):
    quantize: Annotated[Quantize, doc("Made from a float model by onnxruntime's quantizer.")]
    timeout: Annotated[Duration | None, doc("For the build, which no test's timeout counts.")] = None


class Derivation(Struct, frozen=True):
    keys: Quantize
    cache: "Cache"
    threads: int
    stage: Callable[[str], None]
    sources: list[str]  # digests of the model, the calibration data and the libraries
    notes: list[str] = []

    @property
    def model_name(self) -> str:
        return Path(self.keys.model).name
