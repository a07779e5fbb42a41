"""Running a `parity` test."""

from collections import Counter
from pathlib import Path

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.graphs.agreement import Agreement, outputs_of, require_agreement
from pytest_model_matrix.graphs.backends import Backend, open_backend, session_backend
from pytest_model_matrix.graphs.feeds import random_feeds
from pytest_model_matrix.graphs.model_file import ModelFile, open_source
from pytest_model_matrix.kinds.parity import ParityKeys, runtime_of
from pytest_model_matrix.kinds.provenance import record_inputs
from pytest_model_matrix.models.keys import CPU, RuntimeKeys
from pytest_model_matrix.models.proto import all_nodes


def run(keys: ParityKeys, context: Context) -> None:
    record_inputs(keys, context)
    source = open_source(keys.model, keys.graph, context.out)
    names = source.compared_outputs(keys.ignore)
    agreement = Agreement(names, keys.max_relative_error, keys.max_absolute_error, context.metrics)
    feeds = random_feeds(source, keys)
    context.stage("loading")
    backend, reference = _open_both(source, runtime_of(keys.backend), runtime_of(keys.reference), context)

    expected = outputs_of(reference, feeds, context)
    agreement.require_meaningful(expected, reference.name)
    actual = outputs_of(backend, feeds, context)
    headline = f"{backend.name} disagrees with {reference.name}"
    require_agreement(agreement, actual, expected, headline=headline, feeds=feeds, context=context)


def _open_both(
    source: ModelFile, ours: RuntimeKeys | None, theirs: RuntimeKeys | None, context: Context
) -> tuple[Backend, Backend]:
    if ours is None or theirs is None or not _differ_only_in_level(ours, theirs):
        return open_backend(source, ours, context.threads), open_backend(source, theirs, context.threads)
    our_file, their_file = context.out / "backend.onnx", context.out / "reference.onnx"
    backend = session_backend(source.optimize(ours, our_file, context.threads), ours)
    reference = session_backend(source.optimize(theirs, their_file, context.threads), theirs)
    if _kernels(our_file) == _kernels(their_file):
        raise SetupError(
            f"the back end is compared with itself: the levels {ours.level} and {theirs.level} "
            "run the same nodes\n\n  `reference: onnx` is independent of onnxruntime"
        )
    return backend, reference


def _differ_only_in_level(ours: RuntimeKeys, theirs: RuntimeKeys) -> bool:
    """Only of the CPU, because another provider may hide its graph."""
    return ours.provider == theirs.provider == CPU and ours.session_options == theirs.session_options


def _kernels(file: Path) -> Counter[tuple[str, ...]]:
    nodes = all_nodes(ModelFile.read(file).model.graph)
    return Counter((node.domain, node.op_type, *node.input, "->", *node.output) for node in nodes)
