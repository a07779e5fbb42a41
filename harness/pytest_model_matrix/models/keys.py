"""The keys that say how onnxruntime runs a model, and a quantized one."""

from typing import Annotated, Literal

from pytest_model_matrix.errors import suggest
from pytest_model_matrix.keys import Fraction, KeyProblem, Keys, ModelPath, doc
from pytest_model_matrix.models.config_entries import entry_problem, resembles_an_entry

CPU = "CPUExecutionProvider"

Level = Literal["off", "basic", "extended", "all"]

# Attributes of onnxruntime's SessionOptions. Every other option is a config entry, whose name has a dot.
SESSION_SWITCHES = (
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "use_deterministic_compute",
)
SWITCH_VALUES = {"true": "1", "false": "0", "1": "1", "0": "0"}
_OWN_KEYS = {"intra_op_num_threads": "threads", "graph_optimization_level": "level"}


class ProviderKeys(Keys, frozen=True, kw_only=True):
    provider: Annotated[str, doc("The execution provider. The test fails if it does not run.")] = CPU
    provider_options: Annotated[dict[str, str], doc("The provider's own, such as device_type.")] = {}
    session_options: Annotated[
        dict[str, str], doc("onnxruntime's session config entries, such as session.x64quantprecision.")
    ] = {}

    def __post_init__(self) -> None:
        for name, value in self.session_options.items():
            if problem := _option_problem(name, value):
                raise KeyProblem("session_options", problem)

    def at(self, level: Level) -> "RuntimeKeys":
        """The provider's keys alone, without those of a subclass, at this level."""
        return RuntimeKeys(
            provider=self.provider,
            provider_options=self.provider_options,
            session_options=self.session_options,
            level=level,
        )


class RuntimeKeys(ProviderKeys, frozen=True, kw_only=True):
    level: Annotated[Level, doc("onnxruntime's graph optimization level.")] = "all"

    def runtime(self) -> "RuntimeKeys":
        """These keys alone, without those of a subclass."""
        return self.at(self.level)


def _option_problem(name: str, value: str) -> str | None:
    if own_key := _OWN_KEYS.get(name.removeprefix("session.")):
        return f"{name} is set by the test's own key {own_key!r}"
    if name in SESSION_SWITCHES:
        is_valid = value.lower() in SWITCH_VALUES or "$" in value
        return None if is_valid else f"{name} is true or false, not {value!r}"
    if "." not in name:
        hint = suggest(name, SESSION_SWITCHES) or " (config entries have a dot: session.disable_prepacking)"
        return f"unknown session option {name!r}{hint}"
    # Any other name may be real in a later build, on the machine that runs the test. It is checked there.
    return entry_problem(name) if resembles_an_entry(name) else None


class Int8Keys(RuntimeKeys, frozen=True, kw_only=True):
    """What every test of a quantized model has."""

    quant_model: Annotated[ModelPath, doc("The quantized model.")]
    batch_size: Annotated[int, doc("Samples in a batch.", ge=1)] = 1
    batch_num: Annotated[int, doc("Use the first batch_size * batch_num samples; 0 is all.", ge=0)] = 0
    ops_to_quantize: Annotated[
        list[str], doc("Of a QDQ model, only these op types become int8. ONNX's names or Paddle's.")
    ] = []
    max_float_kernels: Annotated[
        int,
        doc("How many convolutions and other products with quantized weights may run in float.", ge=0),
    ] = 0
    min_int8_share: Annotated[
        Fraction | None,
        doc(
            "The share of the products' weights that must run in integers. "
            "Default: half, unless the matrix chooses the ops or nodes to quantize."
        ),
    ] = None

    def sample_count(self, available: int) -> int:
        return min(available, self.batch_size * self.batch_num or available)
