"""Running a comparison: the proof, each target, the gates and, on a failure, the diagnosis."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.datasets import dataset_digest, open_dataset
from pytest_model_matrix.datasets.inputs import model_inputs
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.display import message
from pytest_model_matrix.errors import Failure
from pytest_model_matrix.kinds.comparison import Quant2Keys, QuantKeys, Target, gates, remarks
from pytest_model_matrix.kinds.comparison.diagnosis import (
    Experiment,
    blames_data,
    causes,
    flips,
    run_experiments,
    suspects,
    worst_reference,
)
from pytest_model_matrix.kinds.comparison.diagnosis.noise import noisy_layers
from pytest_model_matrix.kinds.comparison.diagnosis.saturation import saturation
from pytest_model_matrix.kinds.comparison.metrics import Comparison
from pytest_model_matrix.kinds.comparison.outputs import Workload, choose_output
from pytest_model_matrix.kinds.comparison.predictions import (
    CachedReference,
    Predictions,
    Reference,
    predict,
    values_file,
)
from pytest_model_matrix.kinds.comparison.remarks import score_table
from pytest_model_matrix.machine import usable_cores
from pytest_model_matrix.measures import ComparisonMetrics, TargetMetrics
from pytest_model_matrix.models import proof as proofs
from pytest_model_matrix.models.fallbacks import fallback_causes, float_nodes
from pytest_model_matrix.models.onnx_files import model_digest, runtime_fingerprint
from pytest_model_matrix.models.proof import ops_that_run
from pytest_model_matrix.models.restriction import restricted_model
from pytest_model_matrix.models.sessions import Session

_SAMPLES_DIAGNOSED = 8
_SAMPLES_PROFILED = 16

# msgspec works out each type on first use. Here that happens once, before the tests are forked.
msgspec.json.Decoder(tuple[QuantKeys, Quant2Keys, proofs.Proof])


@dataclass(frozen=True)
class _Subject:
    """The model under test."""

    file: Path
    session: Session
    proof: proofs.Proof


def run(keys: QuantKeys, context: Context) -> None:
    context.stage("opening the dataset")
    samples = open_dataset(keys.dataset)
    fingerprint = runtime_fingerprint(context.cache)

    context.stage("loading int8")
    subject = _open_subject(keys, context, fingerprint)
    _publish(context, subject.proof, None)
    int8_problems = _int8_problems(keys, subject, context)
    references = _references(keys, subject.proof)
    targets: list[Target] = [*(reference.target for reference in references), "int8"]
    if samples.labels is not None and _compares_embeddings(keys, samples, subject.session):
        context.note("the output holds no class scores, so min_cosine takes the place of the accuracy gates")
        samples.labels = None
    gates.require_gates_apply(keys, targets, samples)
    work = _workload(keys, samples, subject, context)
    context.notes.extend(remarks.subset_remarks(keys, samples))

    try:
        predictions = _predict_all(keys, subject, references, work, context, fingerprint)
        context.stage("comparing")
        comparison = Comparison(keys, work, {target: predictions[target] for target in targets})
    finally:
        for target in targets:
            values_file(context.out, target).unlink(missing_ok=True)
    _publish(context, subject.proof, comparison)
    context.notes.extend(remarks.result_remarks(comparison))

    wrong_outputs = gates.output_problems(comparison, samples_differ=lambda: _samples_differ(work, subject))
    int8_problems += _unreached_kernels(keys, subject, work, context)
    problems = [*wrong_outputs, *int8_problems, *gates.speed_problems(comparison)]
    if not problems:
        return
    table = score_table(comparison.scores)
    in_float = list(float_nodes(subject.proof.kernels))
    context.record_failure(message(problems, table, in_float))

    context.stage("diagnosing the failure")
    experiments = _output_experiments(comparison, subject, references) if wrong_outputs else []
    experiments.append(lambda _: fallback_causes(subject.file, subject.proof.fallbacks))
    raise Failure(message(problems, table, run_experiments(experiments), in_float))


def _open_subject(keys: QuantKeys, context: Context, fingerprint: str) -> _Subject:
    cache = context.cache
    file = restricted_model(Path(keys.quant_model), keys.ops_to_quantize, cache)
    key = [fingerprint, model_digest(file, cache)]
    session, proof = proofs.open_proven(
        file, keys.runtime(), threads=context.threads, cache=cache, key=key, scratch=context.out
    )
    return _Subject(file, session, proof)


def _int8_problems(keys: QuantKeys, subject: _Subject, context: Context) -> list[str]:
    """Raises where there is no int8 to measure, and returns the problems that leave some."""
    proof = subject.proof
    problem = proofs.no_int8_problem(proof, keys)
    # The waiver is for kernels that cannot be seen. It never lets the float file pass as int8.
    is_waived = not keys.verify_int8 and proof.stored.is_quantized
    if problem and not is_waived:
        could_fuse = proof.fallbacks if keys.level in ("extended", "all") else []
        causes = run_experiments([lambda _: fallback_causes(subject.file, could_fuse)])
        raise Failure(message([problem], causes))
    fallbacks = proofs.fallback_problems(proof, keys)
    if is_waived and (problem or fallbacks):
        context.note("verify_int8 is false: nothing proves that int8 ran on integer kernels")
    return [*proofs.provider_problems(proof, keys), *([] if is_waived else fallbacks)]


def _unreached_kernels(keys: QuantKeys, subject: _Subject, work: Workload, context: Context) -> list[str]:
    proof = subject.proof
    if not (keys.verify_int8 and proof.kernels and proof.only_in_subgraphs):
        return []
    spread = range(0, work.count, math.ceil(work.count / _SAMPLES_PROFILED))
    feeds = (batch.feed for batch in subject.session.batches(work.samples, work.batch_size, spread))
    if ops_that_run(subject.file, keys.runtime(), feeds, context.out).isdisjoint(proof.kernels.integer):
        return [
            f"int8 is not int8: its integer kernels lie in a branch that none of {len(spread)} samples took"
        ]
    return []


def _references(keys: QuantKeys, proof: proofs.Proof) -> list[Reference]:
    references = []
    if isinstance(keys, Quant2Keys):
        references.append(Reference("fp32", Path(keys.fp32_model), keys.runtime()))
    # Integer kernels that are stored in the file run at every level, so they cannot be simulated.
    if not proof.stored.integer:
        references.append(Reference("quant", Path(keys.quant_model)))
    if not references:
        raise Failure(
            f"{Path(keys.quant_model).name} is stored with its integer kernels, so it has no simulated form "
            "to compare with; use kind: quant2, with an fp32_model"
        )
    return references


def _compares_embeddings(keys: QuantKeys, samples: Samples, session: Session) -> bool:
    """Whether only likeness is asked, of an output with a row for each token or pixel and so no top-1."""
    if keys.min_cosine is None or keys.sets_accuracy_gates or keys.expect_accuracy is not None:
        return False
    name = choose_output(session, keys.output, has_labels=True)
    batch = next(session.batches(samples, 1, [0]))
    values = session.run(batch.feed, [name])[name]
    return isinstance(values, np.ndarray) and sum(size > 1 for size in values.shape[1:]) > 1


def _workload(keys: QuantKeys, samples: Samples, subject: _Subject, context: Context) -> Workload:
    session, has_labels = subject.session, samples.labels is not None
    return Workload(
        samples=samples,
        count=keys.sample_count(len(samples)),
        batch_size=keys.batch_size,
        threads=min(context.threads, usable_cores()),
        output=choose_output(session, keys.output, has_labels=has_labels),
        is_only_output=len(session.outputs) == 1,
        checks_all_outputs=keys.output is None,
        allows_nan_inputs=subject.proof.stored.expects_nan,
        keeps_values=keys.min_cosine is not None or not has_labels,
    )


def _predict_all(
    keys: QuantKeys,
    subject: _Subject,
    references: list[Reference],
    work: Workload,
    context: Context,
    fingerprint: str,
) -> dict[Target, Predictions]:
    """Shared references come first, as other tests may need them; those that one is computing come last."""
    cache = context.cache

    def contents(model: Path) -> object:
        return [fingerprint, dataset_digest(keys.dataset, cache), model_digest(model, cache)]

    def run_now(target: Target, open_model: Callable[[Workload], Session]) -> Predictions:
        return predict(open_model(work), work, target, context.out)

    context.stage("hashing the dataset and the references")
    shared: dict[Target, CachedReference] = {}
    pending: dict[Target, Callable[[], Predictions]] = {}
    for reference in references:
        is_timed = keys.min_speedup is not None and reference is references[0]
        if reference.is_cacheable and not is_timed:
            digests = functools.partial(contents, reference.file)
            shared[reference.target] = CachedReference(reference, work, cache, digests)
            pending[reference.target] = shared[reference.target].predictions
        else:
            pending[reference.target] = functools.partial(run_now, reference.target, reference.open)
    pending["int8"] = functools.partial(run_now, "int8", lambda _: subject.session)

    predictions = {}
    while pending:
        free = (
            target for target in pending if target not in shared or not shared[target].is_being_computed()
        )
        target = next(free, None)
        context.stage(f"running {target}" if target else "waiting for a reference that another test computes")
        target = target or next(iter(pending))
        predictions[target] = pending.pop(target)()
    return predictions


def _samples_differ(work: Workload, subject: _Subject) -> bool:
    """Whether a sound model would give them different outputs."""
    if work.labels is not None:
        return bool((work.labels != work.labels[0]).any())
    inputs = model_inputs(subject.session)
    first = work.samples.batch([0], inputs)
    others = (work.samples.batch([index], inputs) for index in range(1, work.count))
    return any(not np.array_equal(first[name], other[name]) for other in others for name in first)


def _publish(context: Context, proof: proofs.Proof, comparison: Comparison | None) -> None:
    scores = comparison.scores if comparison else {}
    metrics = ComparisonMetrics(
        fp32=scores.get("fp32"),
        quant=scores.get("quant"),
        int8=scores.get("int8", TargetMetrics(samples=0)),
        against={str(target): it for target, it in comparison.differences.items()} if comparison else {},
        integer_kernels=proof.kernels.integer if proof.kernels else {},
        float_kernels=proof.fallbacks,
    )
    context.metrics.update(msgspec.to_builtins(metrics))


def _output_experiments(
    comparison: Comparison, subject: _Subject, references: list[Reference]
) -> list[Experiment]:
    experiments: list[Experiment] = [lambda _: causes(comparison)]
    if not blames_data(comparison):
        work, runtime = comparison.work, comparison.keys.runtime()
        indices = suspects(comparison, _SAMPLES_DIAGNOSED)
        by_target = {reference.target: reference for reference in references}
        worst = by_target[worst_reference(comparison)]
        float_file = by_target["fp32"].file if "fp32" in by_target else None
        experiments += [
            functools.partial(saturation, subject.file, runtime, worst, work, indices),
            functools.partial(noisy_layers, subject.file, float_file, runtime, work, indices),
        ]
    return [lambda _: flips(comparison), *experiments]
