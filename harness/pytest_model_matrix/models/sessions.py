"""The one way to open an onnxruntime session: no silent fallback, and errors that read well."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime as ort
from msgspec.structs import replace

from pytest_model_matrix.datasets.inputs import model_inputs
from pytest_model_matrix.datasets.samples import Batch, Samples, batches
from pytest_model_matrix.errors import Failure, SetupError, suggest
from pytest_model_matrix.internals.of_onnxruntime import NATIVE_ERRORS
from pytest_model_matrix.machine import usable_cores
from pytest_model_matrix.models.config_entries import entry_problem
from pytest_model_matrix.models.keys import CPU, SESSION_SWITCHES, SWITCH_VALUES, Level, RuntimeKeys
from pytest_model_matrix.models.onnx_files import (
    external_locations,
    pointing_at_weights,
    without_links,
)
from pytest_model_matrix.models.proto import ModelProto, TensorProto

_LEVELS: dict[Level, Any] = {
    "off": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_NVIDIA_PROVIDERS = ("CUDAExecutionProvider", "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider")
_SHARED_ARENA = "session.use_env_allocators"
# Planning memory from the first run would allocate all of it again for the second.
_TAKING_TURNS = {_SHARED_ARENA: "1", "enable_mem_pattern": "0"}
_arena_settings: dict[str, int] = {}
_FATAL_ONLY = 4  # errors reach us as exceptions, so the log need not repeat them

# onnxruntime's Python layer raises the plain ones.
_ERRORS: tuple[type[Exception], ...] = (RuntimeError, ValueError, TypeError, *NATIVE_ERRORS)
_STATUS_PREFIX = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:")
_CPP_ORIGIN = re.compile(r"\S+\.(?:cc|cpp|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? (?=[^)]|$)")

DEFAULT_RUNTIME = RuntimeKeys()
WEIGHTS_FILE_ENTRY = "session.optimized_model_external_initializers_file_name"


class CompiledGraph(Failure):
    """The optimized graph was asked for, but the provider compiled it into something that it hides."""


class Session:
    """A loaded model. `inputs` and `outputs` are onnxruntime's, each with `name`, `type` and `shape`."""

    def __init__(self, raw: ort.InferenceSession, name: str) -> None:
        self.raw = raw
        self.name = name
        self.inputs: list[Any] = raw.get_inputs()
        self.outputs: list[Any] = raw.get_outputs()
        self.output_names: list[str] = [output.name for output in self.outputs]
        self._bound: dict[str, Any] = {}

    def get_inputs(self) -> list[Any]:
        return self.inputs

    def bind(self, values: Mapping[str, Any]) -> None:
        """Feed these inputs the same values on every run. They leave `inputs`."""
        self._bound.update(values)
        self.inputs = [it for it in self.inputs if it.name not in values]

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """The outputs by name: all of them in the model's order, unless some are asked for."""
        names = list(outputs or self.output_names)
        try:
            return dict(zip(names, self.raw.run(names, {**self._bound, **feeds}), strict=True))
        except _ERRORS as error:
            raise Failure(f"onnxruntime cannot run {self.name}: {clean_message(error)}") from None

    def batches(
        self, samples: Samples, batch_size: int = 1, indices: Iterable[int] | None = None
    ) -> Iterator[Batch]:
        """The samples, or those at `indices`, as feeds in the shapes and types that this model takes."""
        indices = range(len(samples)) if indices is None else indices
        return batches(samples, indices, model_inputs(self), batch_size)

    def assignment(self) -> dict[str, Counter[str]]:
        """The op types that each provider took. Recorded only where the provider is not the CPU."""
        taken: dict[str, Counter[str]] = {}
        for part in self.raw.get_provider_graph_assignment_info():
            taken.setdefault(part.ep_name, Counter()).update(node.op_type for node in part.get_nodes())
        return taken


class Wrapper(Session):
    """Adds something to each run of another session."""

    def __init__(self, inner: Session) -> None:
        super().__init__(inner.raw, inner.name)
        self.bind(inner._bound)


class _Mapped(Wrapper):
    """Its weights are the file's own bytes, so they would change with it."""

    def __init__(self, opened: Session, file: Path, status: os.stat_result) -> None:
        super().__init__(opened)
        self._file, self._status = file, status

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        found = super().run(feeds, outputs)
        with suppress(FileNotFoundError):
            now = self._file.stat()
            if os.path.samestat(now, self._status) and now.st_mtime_ns != self._status.st_mtime_ns:
                raise SetupError(f"{self._file} changed while the test ran")
        return found


def open_session(
    model: str | Path | bytes,
    runtime: RuntimeKeys = DEFAULT_RUNTIME,
    *,
    threads: int = 1,
    optimized: Path | None = None,
    profile: Path | None = None,
    name: str | None = None,
    weights_folder: Path | None = None,
    config: Mapping[str, str] = {},
) -> Session:
    """Load a model from a file or from its bytes. Raises Failure.

    `optimized` receives the graph as it will run, `profile` begins the name of the profiler's file, `name`
    is what messages call the model, `weights_folder` holds the external weights of a model given as bytes,
    and `config` adds session config entries to the user's.
    """
    name = name or ("the model" if isinstance(model, bytes) else Path(model).name)
    require_provider(runtime.provider)
    if runtime.provider in _NVIDIA_PROVIDERS:
        _load_nvidia_libraries()
    options = _session_options(runtime, threads, config)
    if optimized is not None:
        options.optimized_model_filepath = str(optimized)
    if profile is not None:
        options.enable_profiling = True
        options.profile_file_prefix = str(profile)
    if weights_folder is not None and isinstance(model, bytes):
        model, weights_folder = without_links(model, weights_folder)
        entry = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(entry, str(weights_folder))
    providers = [(runtime.provider, runtime.provider_options)]
    with _load_errors(name, runtime.provider):
        raw = ort.InferenceSession(model, options, providers=providers, enable_fallback=False)
    session = Session(raw, name)
    if runtime.provider != CPU:
        _check_provider_ran(session, runtime.provider)
    return session


def open_file(file: Path, runtime: RuntimeKeys, threads: int, name: str | None = None) -> Session:
    mapped = _open_mapped(file, runtime, threads, name)
    return mapped or open_session(file, runtime, threads=threads, name=name)


def _open_mapped(
    file: Path, runtime: RuntimeKeys, threads: int, name: str | None = None, **settings: Any
) -> Session | None:
    if runtime.provider != CPU or not _TAKING_TURNS.items() <= runtime.session_options.items():
        return None
    with suppress(Failure, OSError):  # only the file as it is may be blamed
        status = file.stat()
        if model := pointing_at_weights(file):
            opened = open_session(
                model,
                runtime,
                threads=threads,
                name=name or file.name,
                weights_folder=file.parent,
                **settings,
            )
            if os.path.samestat(status, file.stat()):  # else the offsets are another file's
                return _Mapped(opened, file, status)
    return None


def open_and_save(file: Path, stored: ModelProto, runtime: RuntimeKeys, saved: Path, threads: int) -> Session:
    """Open `file`, which holds `stored`, and write to `saved` the model as that session runs it."""
    # Otherwise the new file would point at weights that lie beside the old one.
    config = {WEIGHTS_FILE_ENTRY: f"{saved.name}.data"} if external_locations(stored) else {}
    return open_session(file, runtime, threads=threads, optimized=saved, config=config)


@contextmanager
def optimizing(
    file: Path,
    runtime: RuntimeKeys,
    threads: int,
    scratch: Path,
    *,
    folds_weights: bool = False,
    edited: bytes | None = None,
) -> Iterator[tuple[Session, Path]]:
    """The session, and for a while the model that it runs.

    With `folds_weights`, few weights are `file`'s. `edited` is loaded in its place, and may point at them.
    """
    # With its weights apart, the graph is quick to read and may exceed protobuf's 2 GB.
    graph, weights = (scratch / f"running-{os.urandom(4).hex()}.{it}" for it in ("onnx", "data"))
    try:
        apart = {WEIGHTS_FILE_ENTRY: weights.name}
        # Left where they are, mapped weights are not written again.
        if_mapped = apart if folds_weights else {}
        yield (
            (None if edited else _open_mapped(file, runtime, threads, optimized=graph, config=if_mapped))
            or open_session(
                edited or file,
                runtime,
                threads=threads,
                optimized=graph,
                name=file.name,
                weights_folder=file.parent,
                config=apart,
            ),
            graph,
        )
    finally:
        for written in (graph, weights):
            written.unlink(missing_ok=True)


def taking_turns(runtime: RuntimeKeys) -> RuntimeKeys:
    """For sessions that run one after the other: each reuses the memory that the last has just freed.

    `open_file` also maps their weights, where onnxruntime would copy them. Neither changes a result.
    """
    if runtime.provider != CPU or runtime.session_options:
        return runtime
    return replace(runtime, session_options=_TAKING_TURNS)


def expect_one_shape() -> None:
    """Before this process's first session: the shared arena then grows by exactly what is asked for.

    In blocks that double, small tensors take the place of large ones. Exact ones pile up if feeds vary.
    """
    _arena_settings["arena_extend_strategy"] = 1


def require_provider(provider: str) -> None:
    installed = ort.get_available_providers()
    if provider not in installed:
        hint = suggest(provider, installed) if provider not in ort.get_all_providers() else ""
        raise SetupError(
            f"the provider {provider} is not installed{hint}\n\n"
            f"  onnxruntime {ort.__version__} here has: {', '.join(installed)}\n"
            f"  to skip the test where it is missing, add: when: \"'{provider}' in providers\""
        )


def clean_message(error: BaseException) -> str:
    """onnxruntime's message without its status codes and C++ signatures."""
    text = _CPP_ORIGIN.sub("", _STATUS_PREFIX.sub("", str(error)))
    return " ".join(text.split())


@cache
def _make_shared_arena() -> None:
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg(_arena_settings))


@cache
def _load_nvidia_libraries() -> None:
    """CUDA and cuDNN from pip lie in site-packages, where the system's loader does not look."""
    ort.preload_dlls()


def _session_options(runtime: RuntimeKeys, threads: int, config: Mapping[str, str]) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.graph_optimization_level = _LEVELS[runtime.level]
    # Left alone, it starts a thread for every core of the host, whatever the container's quota.
    options.intra_op_num_threads = max(1, min(threads, usable_cores()))
    options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    entries = {**runtime.session_options, **config}
    if _SHARED_ARENA in entries:
        _make_shared_arena()
    if runtime.provider != CPU:
        entries["session.record_ep_graph_assignment_info"] = "1"
    for option, typed in entries.items():
        value = SWITCH_VALUES.get(typed.lower(), typed)  # onnxruntime reads anything but "1" as off
        if option in SESSION_SWITCHES:
            setattr(options, option, value == "1")
        elif problem := entry_problem(option):
            raise SetupError(problem)
        else:
            options.add_session_config_entry(option, value)
    return options


@contextmanager
def _load_errors(name: str, provider: str) -> Iterator[None]:
    try:
        yield
    except _ERRORS as error:
        if "contains compiled nodes" in str(error):
            raise CompiledGraph(f"{provider} compiles {name}, so its graph cannot be read") from None
        raise Failure(f"onnxruntime cannot load {name}: {clean_message(error)}") from None


def _check_provider_ran(session: Session, provider: str) -> None:
    if provider not in session.raw.get_providers():
        raise SetupError(f"the provider {provider} could not start, so {session.name} would run on the CPU")
    if provider not in session.assignment():
        raise Failure(f"the provider {provider} took no node of {session.name}: all would run on the CPU")


def _build_kernel_tables() -> None:
    """onnxruntime does that for its first session. Done on import, it serves every test that forks later.

    A session with one thread starts no pool, so this process stays safe to fork.
    """
    model = ModelProto(ir_version=8)
    model.opset_import.add(version=17)
    model.graph.node.add(op_type="Relu", input=["x"], output=["y"])
    model.graph.input.add(name="x").type.tensor_type.elem_type = TensorProto.FLOAT
    model.graph.output.add(name="y")
    open_session(model.SerializeToString())


_build_kernel_tables()
