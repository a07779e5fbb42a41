"""Running a `graph` test."""

import traceback
from collections import Counter
from pathlib import Path

import onnx

from pytest_model_matrix.child.call import load_object
from pytest_model_matrix.child.context import Context
from pytest_model_matrix.errors import Failure, HarnessError, SetupError
from pytest_model_matrix.graphs.agreement import Agreement, Feeds, Outputs, outputs_of, require_agreement
from pytest_model_matrix.graphs.backends import open_backend
from pytest_model_matrix.graphs.feeds import random_feeds
from pytest_model_matrix.graphs.model_file import ModelFile, open_source, validity_problem
from pytest_model_matrix.kinds.graph import LEVELS, GraphKeys
from pytest_model_matrix.kinds.graph.structure import nodes_of, structure_problems
from pytest_model_matrix.kinds.provenance import record_inputs
from pytest_model_matrix.models.kernels import QDQ_OPS
from pytest_model_matrix.models.onnx_files import external_locations, load_model
from pytest_model_matrix.models.proto import all_nodes

# Integer kernels round differently from the float simulation that they replace, layer after layer.
_INTEGER_KERNEL_ERROR = 0.05

Step = tuple[str, ModelFile]  # a pass, and the model after it


def run(keys: GraphKeys, context: Context) -> None:
    record_inputs(keys, context)
    original = source = open_source(keys.model, keys.graph, context.out)
    steps: list[Step] = []
    for number, name in enumerate(keys.passes, start=1):
        context.stage(f"applying {_short(name)}")
        source = _apply(name, source, context.out / f"after-{number}.onnx", keys, context)
        _require_same_interface(original, source, name)
        steps.append((name, source))

    context.stage("checking the structure")
    problems = _structure_problems(original, source, keys, context)
    if problems:
        context.record_failure(problems)
    try:
        if keys.skip_run is not None:
            _check_without_running(original, steps)
            context.note(f"the graph was not run: {keys.skip_run}")
        elif steps:
            _check_results(original, steps, keys, context)
    except (Failure, SetupError) as error:
        if not problems:
            raise
        problems += f"\n\n{error}"
    if problems:
        raise Failure(problems)


def _apply(name: str, source: ModelFile, file: Path, keys: GraphKeys, context: Context) -> ModelFile:
    if name in LEVELS:
        source.optimize(keys.runtime(LEVELS[name]), file, context.threads)
        return ModelFile.read(file)
    model, function = load_model(source.file), load_object(name)
    try:
        result = function(model)
    except HarnessError:
        raise
    except Exception as error:
        own_frames = error.__traceback__ and error.__traceback__.tb_next
        trace = "".join(traceback.format_exception(type(error), error, own_frames)).rstrip()
        first_line = str(error).partition("\n")[0]
        raise Failure(f"{_short(name)} raised {type(error).__name__}: {first_line}\n\n{trace}") from None
    if result is None:  # it worked in place
        result = model
    if not isinstance(result, onnx.ModelProto):
        raise Failure(f"{_short(name)} returned {type(result).__name__}, not an onnx.ModelProto or None")
    is_large = bool(external_locations(source.model))
    onnx.save(result, file, save_as_external_data=is_large, location=f"{file.name}.data")
    return ModelFile.read(file)


def _require_same_interface(before: ModelFile, after: ModelFile, name: str) -> None:
    for side, old, new in (
        ("inputs", before.inputs, after.inputs),
        ("outputs", before.outputs, after.outputs),
    ):
        if list(old) != list(new):
            raise Failure(f"{_short(name)} changed the model's {side} from {list(old)} to {list(new)}")


def _structure_problems(original: ModelFile, result: ModelFile, keys: GraphKeys, context: Context) -> str:
    needs_weights = keys.expect.nodes and external_locations(result.model)
    before = nodes_of(original.model)
    after = nodes_of(load_model(result.file) if needs_weights else result.model)
    ops = dict(sorted(Counter(node.proto.op_type for node in after).items()))
    context.metrics.update(nodes_before=len(before), nodes_after=len(after), ops=ops)
    headline, *others = structure_problems(before, after, keys.expect) or [""]
    if not headline:
        return ""
    census = ", ".join(f"{count} {op}" for op, count in ops.items()) or "no nodes"
    return "\n".join([headline, *others, "", f"  the graph has: {census}", f"  it is in {result.file}"])


def _check_without_running(original: ModelFile, steps: list[Step]) -> None:
    """What would have shown on loading it. onnxruntime's own output need not be standard ONNX."""
    before = original
    for name, after in steps:
        problem = None if name in LEVELS else validity_problem(after.file)
        # Given a file, the checker also objects to external weights that are links.
        if problem and not (validity_problem(before.file) and validity_problem(load_model(before.file))):
            raise Failure(f"{_short(name)} left an invalid graph: {problem}")
        before = after


def _check_results(original: ModelFile, steps: list[Step], keys: GraphKeys, context: Context) -> None:
    """Compare every step with the original, so that a failure names the first pass to go wrong."""
    names = original.compared_outputs(keys.ignore)
    feeds = random_feeds(original, keys)
    try:
        reference = _outputs(original, feeds, keys, context)
    except Failure as failure:
        way_out = "if the provider has no kernel for it, say `run_on: onnx`, or give a reason in 'skip_run'"
        raise Failure(f"before the passes, {failure}\n\n  {way_out}") from None
    strict = Agreement(names, keys.max_relative_error, keys.max_absolute_error, context.metrics)
    strict.require_meaningful(reference, "the graph before the passes")

    for name, source in steps:
        try:
            actual = _outputs(source, feeds, keys, context)
        except (Failure, SetupError) as error:
            raise Failure(f"after {_short(name)}, {error}") from None
        rounds = keys.max_relative_error is None and name in LEVELS and _is_quantized(original)
        loose = Agreement(names, _INTEGER_KERNEL_ERROR, keys.max_absolute_error, context.metrics)
        headline = f"{_short(name)} changed the result"
        agreement = loose if rounds else strict
        require_agreement(agreement, actual, reference, headline=headline, feeds=feeds, context=context)
        if rounds:  # the allowance is for onnxruntime's kernels: the user's next pass gets none of it
            reference = actual


def _outputs(source: ModelFile, feeds: Feeds, keys: GraphKeys, context: Context) -> list[Outputs]:
    # Unoptimized, or onnxruntime might turn both graphs into one and the same.
    runtime = None if keys.run_on == "onnx" else keys.runtime("off")
    return outputs_of(open_backend(source, runtime, context.threads), feeds, context)


def _is_quantized(source: ModelFile) -> bool:
    return any(node.op_type in QDQ_OPS for node in all_nodes(source.model.graph))


def _short(name: str) -> str:
    return f"the level {name}" if name in LEVELS else Path(name).name
