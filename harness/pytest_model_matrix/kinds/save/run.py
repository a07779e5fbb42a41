"""Running a `save` test."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.datasets import open_dataset
from pytest_model_matrix.datasets.inputs import Array, ModelInput, model_inputs, random_values
from pytest_model_matrix.datasets.samples import batches
from pytest_model_matrix.display import message
from pytest_model_matrix.errors import Failure, SetupError
from pytest_model_matrix.kinds.comparison.diagnosis import run_experiments
from pytest_model_matrix.kinds.comparison.outputs import non_finite
from pytest_model_matrix.kinds.comparison.remarks import subset_remarks
from pytest_model_matrix.kinds.provenance import record_inputs
from pytest_model_matrix.kinds.save import SaveKeys
from pytest_model_matrix.models import proof as proofs
from pytest_model_matrix.models.fallbacks import fallback_causes, float_nodes
from pytest_model_matrix.models.onnx_files import load_outline
from pytest_model_matrix.models.restriction import restricted_model
from pytest_model_matrix.models.sessions import Session, open_and_save, open_file, taking_turns

MODEL_FILE = "model.onnx"

_RANDOM_BATCHES = 2
_FREE_LENGTHS = (8, 64, 224, 1)  # tried in turn for the axes that a model leaves free


def run(keys: SaveKeys, context: Context) -> None:
    record_inputs(keys, context)
    context.stage("writing the int8 model")
    saved = context.out / MODEL_FILE
    original = _write(keys, context, saved)
    context.stage("loading the saved model")
    reloaded = open_file(saved, taking_turns(keys.runtime()), context.threads, f"the saved {MODEL_FILE}")
    if reloaded.output_names != original.output_names:
        raise Failure(f"the saved model has the outputs {reloaded.output_names}, not {original.output_names}")

    context.stage("comparing outputs")
    for feed, rows, where in _feeds(keys, original, context):
        before, after = original.run(feed), reloaded.run(feed)
        for name in before:
            if found := non_finite(before[name]):
                raise Failure(f"the output {name!r} of int8 holds {found[0]} for {where}")
            if difference := _difference(before[name], after[name]):
                raise Failure(f"the saved model gives another output {name!r} for {where}: {difference}")
        context.metrics["samples"] += rows


def _write(keys: SaveKeys, context: Context, saved: Path) -> Session:
    """Save the model, check the kernels in the file, and return the session that wrote it."""
    file = restricted_model(Path(keys.quant_model), keys.ops_to_quantize, context.cache)
    stored = load_outline(file)
    session = open_and_save(file, stored, keys.runtime(), saved, context.threads)
    proof = proofs.read_proof(stored, load_outline(saved), session, keys)
    context.metrics.update(
        samples=0, bytes=sum(it.stat().st_size for it in context.out.glob(f"{MODEL_FILE}*"))
    )
    if proof.kernels:
        context.metrics.update(
            integer_kernels=proof.kernels.integer, float_kernels=proof.fallbacks, int8_share=proof.int8_share
        )
    if problem := proofs.no_int8_problem(proof, keys):
        raise Failure(problem)
    if problems := [*proofs.provider_problems(proof, keys), *proofs.fallback_problems(proof, keys)]:
        causes = run_experiments([lambda _: fallback_causes(file, proof.fallbacks)])
        raise Failure(message(problems, causes, list(float_nodes(proof.kernels))))
    return session


def _feeds(keys: SaveKeys, session: Session, context: Context) -> Iterator[tuple[dict[str, Array], int, str]]:
    """Each feed, the number of samples in it, and what to call it."""
    inputs = model_inputs(session)
    if keys.dataset is None:
        length = _workable_length(session, keys.batch_size)
        for seed in range(keys.batch_num or _RANDOM_BATCHES):
            feed = {it.name: _random(it, keys.batch_size, length, seed) for it in inputs}
            rows = max((len(array) for array in feed.values() if array.ndim), default=1)
            yield feed, rows, "random inputs (give a 'dataset' for real ones)"
        return
    samples = open_dataset(keys.dataset)
    context.notes.extend(subset_remarks(keys, samples))
    for batch in batches(samples, range(keys.sample_count(len(samples))), inputs, keys.batch_size):
        yield batch.feed, batch.rows, f"the batch from sample {batch.indices[0]}"


def _workable_length(session: Session, rows: int) -> int:
    """A model does not say how many tokens it has positions for, nor how far it shrinks a picture."""
    errors = []
    for length in _FREE_LENGTHS:
        feed = {it.name: _random(it, rows, length, 0) for it in model_inputs(session)}
        try:
            session.run(feed)
        except Failure as error:
            errors.append(str(error))
        else:
            return length
    raise Failure(message(["the model does not run on random inputs: give a 'dataset'"], errors[:1]))


def _random(target: ModelInput, rows: int, length: int, seed: int) -> Array:
    shape = [size or (length if axis else rows) for axis, size in enumerate(target.shape)]
    if target.dtype.kind == "O":
        raise SetupError(f"the input {target} takes text, which cannot be made up: give a 'dataset'")
    # Wide integers are tokens, segments or masks, for all of which 0 and 1 are valid.
    is_wide = target.dtype.kind in "iu" and target.dtype.itemsize > 1
    low = 1 if "mask" in target.name.lower() else None
    values = random_values(target.name, shape, target.dtype, [seed], low, 1 if is_wide else low)
    return values.astype(target.dtype)


def _difference(before: Any, after: Any) -> str | None:
    if not isinstance(before, np.ndarray):  # a sequence or a map
        pairs = zip(before, after, strict=False)
        is_same = len(before) == len(after) and all(np.array_equal(*pair) for pair in pairs)
        return None if is_same else "its items differ"
    if before.shape != after.shape:
        return f"its shape is {list(after.shape)}, not {list(before.shape)}"
    differing = int(np.sum(before != after))
    return f"{differing} of {before.size} values differ" if differing else None
