"""The keys that say how onnxruntime runs a model."""

from typing import Annotated, Literal

from harness.errors import suggest
from harness.matrix.fields import KeyProblem, Keys, doc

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
    return None
