"""The proof that int8 is int8: the graph that onnxruntime really runs, beside the one that was stored."""

import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from pytest_model_matrix.display import counted
from pytest_model_matrix.models.kernels import (
    PRODUCTS,
    QDQ_OPS,
    Kernels,
    count_kernels,
    holds_integers,
)
from pytest_model_matrix.models.keys import CPU, Int8Keys, RuntimeKeys
from pytest_model_matrix.models.onnx_files import is_small, load_outline, model_digest, runtime_fingerprint
from pytest_model_matrix.models.packed import PackedProbe
from pytest_model_matrix.models.proto import ModelProto, NodeProto, all_nodes, node_label
from pytest_model_matrix.models.recipe import Recipe, recipe_of
from pytest_model_matrix.models.sessions import (
    CompiledGraph,
    Session,
    open_file,
    open_session,
    optimizing,
)
from pytest_model_matrix.store.cache import Cache, remember

# What the optimizer adds to the name of a node that it rewrites.
_REWRITTEN = re.compile(r"^fused |(/\w+Fusion/?|_nchwc|_token_\d+)+$")
_DEFAULT_INT8_SHARE = 0.5


class Form(Struct, kw_only=True):
    """How a stored model is quantized."""

    qdq: bool
    integer: bool  # it holds integer or packed kernels, as dynamic, QOperator and weights-only models do
    quantized_weights: bool
    expects_nan: bool  # the model has nodes that replace missing values
    recipe: Recipe | None = None  # if `quantize` made it

    @property
    def is_quantized(self) -> bool:
        return self.qdq or self.integer or self.quantized_weights


class Proof(Struct, kw_only=True):
    stored: Form
    kernels: Kernels | None  # None when the provider compiles the graph
    only_in_subgraphs: bool = False  # the integer kernels lie in branches, which the data may never take
    products_on_cpu: dict[str, int] = {}  # by op type: those that another provider did not take

    @property
    def fallbacks(self) -> list[str]:
        return self.kernels.fallbacks if self.kernels else []

    @property
    def int8_share(self) -> float | None:
        """Of the products' weights, those that run in integers. None if none can be seen."""
        if self.kernels is None:
            return None
        total = self.kernels.integer_weights + self.kernels.float_weights
        return self.kernels.integer_weights / total if total else None


def has_quantized_weights(model: ModelProto) -> bool:
    suspects = any(node.op_type in QDQ_OPS or holds_integers(node) for node in _every_node(model))
    return suspects and ((form := form_of(model)).integer or form.quantized_weights)


def _every_node(model: ModelProto) -> list[NodeProto]:
    return [*all_nodes(model.graph), *(node for function in model.functions for node in function.node)]


def form_of(model: ModelProto) -> Form:
    nodes = _every_node(model)
    return Form(
        qdq=any(node.op_type in QDQ_OPS for node in nodes),
        integer=any(map(holds_integers, nodes)),
        quantized_weights=bool(count_kernels(model.graph).fallbacks),
        expects_nan=any(node.op_type in ("Imputer", "IsNaN") for node in nodes),
        recipe=recipe_of(model),
    )


def open_proven(
    file: Path, runtime: RuntimeKeys, *, threads: int, cache: Cache, scratch: Path
) -> tuple[Session, Proof]:
    """Open the model and say what it runs on."""
    # Even where no key is needed: the digest is what says that the model or its weights are missing.
    key = [runtime_fingerprint(cache), model_digest(file, cache), runtime]
    if runtime.provider != CPU or is_small(file, cache):  # no key covers a device and its driver
        return open_and_prove(file, runtime, threads, scratch)
    opened: list[Session] = []

    def prove() -> Proof:
        session, proof = open_and_prove(file, runtime, threads, scratch)
        opened.append(session)
        return proof

    proof = remember(cache, "kernels", key, prove, Proof)
    return opened[0] if opened else open_file(file, runtime, threads), proof


def read_proof(
    stored: ModelProto, optimized: ModelProto | None, session: Session, runtime: RuntimeKeys
) -> Proof:
    proof = Proof(stored=form_of(stored), kernels=None)
    if optimized is not None:
        proof.kernels = _kernels_that_run(stored, optimized, runtime)
        proof.only_in_subgraphs = proof.kernels.proving.isdisjoint(it.op_type for it in optimized.graph.node)
    if runtime.provider != CPU:
        on_cpu = session.assignment().get(CPU, Counter())
        proof.products_on_cpu = {op: count for op, count in sorted(on_cpu.items()) if op in PRODUCTS}
    return proof


def provider_problems(proof: Proof, keys: Int8Keys) -> list[str]:
    if sum(proof.products_on_cpu.values()) <= keys.max_float_kernels:
        return []
    left = ", ".join(f"{count} {op}" for op, count in proof.products_on_cpu.items())
    return [f"the provider {keys.provider} did not take the whole model: it left {left} to the CPU"]


def no_int8_problem(proof: Proof, keys: Int8Keys) -> str | None:
    """Why nothing shows that any integer kernel runs, if that is so."""
    name = Path(keys.quant_model).name
    if not proof.stored.is_quantized:
        return f"int8 is not int8: {name} is not quantized, so no integer kernel ran; is it the fp32 model?"
    if proof.kernels is None:
        return (
            f"{keys.provider} compiles the graph and hides its kernels, so int8 cannot be proved; "
            "say 'verify_int8: false' to accept that"
        )
    if proof.kernels.proving:
        return None
    if proof.stored.qdq and keys.level in ("off", "basic"):
        cause = f"at level {keys.level!r} a QDQ model is only simulated; use 'extended' or 'all'"
    elif proof.kernels.integer:
        others = ", ".join(proof.kernels.integer)
        return f"int8 is not int8: every product of {name} ran in float; only {others} ran in integers"
    elif keys.ops_to_quantize:
        cause = f"ops_to_quantize ({', '.join(keys.ops_to_quantize)}) leaves no node that has one"
    elif proof.stored.integer:
        cause = (
            "its packed weights are multiplied in float (MatMulNBits needs accuracy_level 4, stored uint8 "
            "zero points or none, and an integer kernel for its bits and block size on this provider)"
        )
    else:
        cause = "onnxruntime fused none of its nodes, so all ran in float"
    return f"int8 is not int8: no integer kernel ran in {name}: {cause}"


def fallback_problems(proof: Proof, keys: Int8Keys) -> list[str]:
    """Where integer kernels do run: why too much runs in float all the same."""
    problems = []
    if len(proof.fallbacks) > keys.max_float_kernels:
        problems.append(
            f"int8 is not int8: {counted(len(proof.fallbacks), 'node')} with quantized weights ran in float; "
            f"max_float_kernels is {keys.max_float_kernels}"
        )
    if problem := _share_problem(proof, keys):
        problems.append(problem)
    return problems


def _share_problem(proof: Proof, keys: Int8Keys) -> str | None:
    share, least, recipe = proof.int8_share, keys.min_int8_share, proof.stored.recipe
    if share is None:
        return "min_int8_share cannot be checked: no product with weights can be seen" if least else None
    if least is not None:
        limit = f"min_int8_share is {least:.2%}"
    elif keys.ops_to_quantize or (recipe and recipe.chooses_nodes):
        return None
    else:
        least, limit = _DEFAULT_INT8_SHARE, "half must, unless the test sets min_int8_share"
    if share >= least:
        return None
    return f"int8 is only partly int8: {share:.2%} of the products' weights ran in integers; {limit}"


def open_and_prove(file: Path, runtime: RuntimeKeys, threads: int, scratch: Path) -> tuple[Session, Proof]:
    stored = load_outline(file)
    try:
        with optimizing(file, runtime, threads, scratch) as (session, saved):
            optimized = load_outline(saved)
    except CompiledGraph:
        session, optimized = open_session(file, runtime, threads=threads), None
    return session, read_proof(stored, optimized, session, runtime)


def _kernels_that_run(stored: ModelProto, optimized: ModelProto, runtime: RuntimeKeys) -> Kernels:
    """The optimized graph's census, under the names that the stored model has for its nodes."""
    before, after = count_kernels(stored.graph), count_kernels(optimized.graph, PackedProbe(runtime))
    nodes = list(all_nodes(stored.graph))
    labels = {name: node_label(node) for node in nodes for name in (*node.output, node.name) if name}

    def as_stored(label: str) -> str:
        return labels.get(label) or labels.get(_REWRITTEN.sub("", label), label)

    fallbacks = [as_stored(label) for label in after.fallbacks]
    # Constant folding turns quantized weights into float ones, and so makes a fallback look intended.
    has_surplus = not stored.functions and len(after.unquantized) > len(before.unquantized)
    quantized, intended = set(before.fallbacks), set(before.unquantized)
    unquantized: list[str] = []
    for label in map(as_stored, after.unquantized):
        was_folded = label in quantized or (has_surplus and label not in intended)
        (fallbacks if was_folded else unquantized).append(label)
    return replace(after, fallbacks=fallbacks, unquantized=unquantized)


def ops_that_run(
    file: Path, runtime: RuntimeKeys, feeds: Iterable[Mapping[str, Any]], scratch: Path
) -> set[str]:
    """The op types that onnxruntime's profiler sees, in a session of their own so as to slow no timing."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        session = open_session(file, runtime, profile=Path(folder, "profile"))
        for feed in feeds:
            session.run(feed)
        events = json.loads(Path(session.raw.end_profiling()).read_bytes())
    return {event["args"]["op_name"] for event in events if event["cat"] == "Node"}
