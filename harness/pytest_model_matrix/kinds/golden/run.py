"""Running a `golden` test."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.display import relative
from pytest_model_matrix.errors import Failure, SetupError, Skip
from pytest_model_matrix.graphs import Input
from pytest_model_matrix.graphs.feeds import given_feed
from pytest_model_matrix.graphs.model_file import ModelFile, open_source, require_known
from pytest_model_matrix.graphs.tensors import Tolerance, leaves, read_arrays, read_tensor, suffix_of
from pytest_model_matrix.kinds.golden import Expected, GoldenKeys
from pytest_model_matrix.kinds.golden.expectations import Judge, Known
from pytest_model_matrix.kinds.golden.records import Recording, find_data_sets, read_values
from pytest_model_matrix.kinds.provenance import record_inputs
from pytest_model_matrix.models.sessions import Session, open_session

_DEFAULT = Tolerance(rtol=1e-4, atol=1e-6)
_ONNX_DEFAULT = Tolerance(rtol=1e-3, atol=1e-7)  # that of ONNX's own runner, for its data sets
_HOW_TO_RECORD = "to write the present outputs there: `harness run --record`, or `pytest --matrix-record`"


@dataclass
class Case:
    feed: dict[str, Any]
    folder: Path | None = None  # a test_data_set_N
    known: dict[str, Known] | None = None  # read once the outputs' names are known


def run(keys: GoldenKeys, context: Context) -> None:
    record_inputs(keys, context)
    source = open_source(keys.model, keys.graph, context.out)
    names = source.compared_outputs(keys.ignore)
    cases = _cases(source, keys)
    recording = Recording() if context.options.record else None
    equal_nan = keys.data is not None if keys.equal_nan is None else keys.equal_nan
    judge = Judge(_tolerance(keys), equal_nan, context.metrics)

    for prefix, session in _sessions(source, keys, context):
        for case in cases:
            context.stage(f"{prefix}running")
            outputs = _flattened(session.run(case.feed), names)
            if case.known is None:
                case.known = _known(source, outputs, case, keys, recording)
            problems = _count_problems(outputs, case) or judge.problems(outputs, case.known)
            if problems:
                place = f"{case.folder.name}: " if case.folder and len(cases) > 1 else ""
                raise Failure(prefix + place + "\n\n".join(problems))
    judge.require_meaningful(allow_empty=keys.allow_empty)

    if keys.data is None and _has_equal_rows(cases[0].feed):
        context.note("every row of the batch has the same inputs, so rows that got mixed up would not show")
    if recording is not None and recording.files:
        recording.write(context.cache, lock=context.out.parent / "record.lock")
        raise Skip(f"recorded {', '.join(relative(file, context.root) for file in recording.files)}")


def _cases(source: ModelFile, keys: GoldenKeys) -> list[Case]:
    if keys.data is not None:
        folders = find_data_sets(Path(keys.data))
        return [Case(read_values(folder, "input", source.inputs), folder) for folder in folders]
    inputs = _inputs_in_file(source, keys.inputs) if isinstance(keys.inputs, str) else keys.inputs
    return [Case(given_feed(source, inputs))]


def _inputs_in_file(source: ModelFile, file: str) -> dict[str, Input]:
    names = list(source.inputs)
    if len(names) == 1:
        return {names[0]: Input(file=file)}
    if suffix_of(Path(file)) != ".npz":
        raise SetupError(f"the model has {len(names)} inputs, and {Path(file).name} can hold only one")
    return {name: Input(file=file, array=name) for name in names}


def _tolerance(keys: GoldenKeys) -> Tolerance:
    if keys.data is not None:
        rtol = _ONNX_DEFAULT.rtol if keys.rtol is None else keys.rtol
        return Tolerance(rtol, _ONNX_DEFAULT.atol if keys.atol is None else keys.atol)
    if keys.rtol is None and keys.atol is None:
        return _DEFAULT
    return Tolerance(keys.rtol or 0.0, keys.atol or 0.0)  # a default atol would swamp a tight rtol


def _sessions(source: ModelFile, keys: GoldenKeys, context: Context) -> Iterator[tuple[str, Session]]:
    context.stage("loading")
    if not keys.reload:
        yield "", open_session(source.file, keys, threads=context.threads)
        return
    saved = context.out / "optimized.onnx"
    yield "", source.optimize(keys, saved, context.threads)
    yield "after saving and reloading, ", open_session(saved, keys.at("off"), threads=context.threads)


def _flattened(values: dict[str, Any], names: list[str]) -> dict[str, Array]:
    return {leaf: array for name in names for leaf, array in leaves(name, values[name]).items()}


def _known(
    source: ModelFile, outputs: dict[str, Array], case: Case, keys: GoldenKeys, recording: Recording | None
) -> dict[str, Known]:
    if case.folder is not None:
        values = read_values(case.folder, "output", source.outputs)
        stored = _flattened(values, source.compared_outputs(keys.ignore))
        from_data = Expected(file=str(case.folder))
        return {name: Known(from_data, array, exact_type=True) for name, array in stored.items()}
    if isinstance(keys.expect, str):
        return _known_from_file(Path(keys.expect), outputs, [*case.feed, *keys.ignore], recording)
    if both := [name for name in keys.expect if name in keys.ignore]:
        raise SetupError(f"the output {both[0]!r} is both expected and ignored")
    require_known(keys.expect, outputs, "output")
    known = {}
    for name, expected in keys.expect.items():
        if expected.file is None:
            known[name] = Known(expected)
        elif recording is not None:
            recording.add(Path(expected.file), expected.array or name, outputs[name])
            known[name] = Known(expected, outputs[name])
        else:
            known[name] = Known(expected, read_tensor(_existing(Path(expected.file)), name, expected.array))
    return known


def _known_from_file(
    file: Path, outputs: dict[str, Array], others: list[str], recording: Recording | None
) -> dict[str, Known]:
    """One file for all outputs. It may also hold `others`: the inputs, and outputs that are ignored."""
    if recording is not None:
        for name, array in outputs.items():
            recording.add(file, name, array)
        recording.kept[file] = others
        stored = outputs
    elif suffix_of(file) != ".npz" and len(outputs) != 1:
        raise SetupError(f"the model has {len(outputs)} outputs, and {file.name} can hold only one")
    elif suffix_of(file) != ".npz":
        stored = {name: read_tensor(_existing(file), name) for name in outputs}
    else:
        arrays = read_arrays(_existing(file))
        stored = {name: array for name, array in arrays.items() if name in outputs or name not in others}
    return {name: Known(Expected(file=str(file)), array) for name, array in stored.items()}


def _existing(file: Path) -> Path:
    if not file.exists():
        raise SetupError(f"the expected values are missing: {file} does not exist\n\n  {_HOW_TO_RECORD}")
    return file


def _count_problems(outputs: dict[str, Array], case: Case) -> list[str]:
    known = case.known or {}
    missing = [
        f"the model has no output {name!r}, which is expected" for name in known if name not in outputs
    ]
    way_out = "" if case.folder else ": add it to 'expect' or to 'ignore'"
    return missing + [
        f"nothing is expected of the output {name!r}{way_out}" for name in outputs if name not in known
    ]


def _has_equal_rows(feed: dict[str, Array]) -> bool:
    batches = [array for array in feed.values() if array.ndim > 1 and len(array) > 1]
    return bool(batches) and all((array == array[:1]).all() for array in batches)
