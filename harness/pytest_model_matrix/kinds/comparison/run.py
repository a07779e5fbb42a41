"""Running a comparison: the proof, each target, the gates and, on a failure, the diagnosis."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.datasets import open_dataset
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.datasets.users import running_users_code
from pytest_model_matrix.display import message
from pytest_model_matrix.errors import Failure, SetupError
from pytest_model_matrix.kinds.comparison import CompareKeys, ComparisonKeys, Quant2Keys, QuantKeys
from pytest_model_matrix.kinds.comparison.diagnosis import (
    blames_data,
    evidence,
    run_experiments,
)
from pytest_model_matrix.kinds.comparison.diagnosis.inquiry import Inquiry
from pytest_model_matrix.kinds.comparison.measurement import Measurement, measure
from pytest_model_matrix.kinds.comparison.outputs import Workload
from pytest_model_matrix.kinds.comparison.references import Reference
from pytest_model_matrix.kinds.provenance import record_inputs
from pytest_model_matrix.kinds.traits import has_own_arena, is_timed, users_sources
from pytest_model_matrix.measures import ComparisonMetrics, TargetMetrics
from pytest_model_matrix.models import proof as proofs
from pytest_model_matrix.models.fallbacks import float_nodes
from pytest_model_matrix.models.kernels import PRODUCTS
from pytest_model_matrix.models.keys import CPU, RuntimeKeys
from pytest_model_matrix.models.onnx_files import model_digest
from pytest_model_matrix.models.paddle import FAKE_QUANT, other_form
from pytest_model_matrix.models.proof import ops_that_run
from pytest_model_matrix.models.restriction import restricted_model
from pytest_model_matrix.models.sessions import Session, expect_one_shape, open_file, taking_turns

_SAMPLES_PROFILED = 16

# msgspec works out each type on first use. Here that happens once, before the tests are forked.
msgspec.json.Decoder(tuple[QuantKeys, Quant2Keys, proofs.Proof])


@dataclass(frozen=True)
class _Subject:
    """The model under test."""

    file: Path
    session: Session
    proof: proofs.Proof


def run(keys: ComparisonKeys, context: Context) -> None:
    context.stage("opening the dataset")
    samples = open_dataset(keys.dataset)
    samples.decoded = context.decoded
    record_inputs(keys, context)
    if has_own_arena(keys):
        expect_one_shape()
    own = users_sources(keys)
    with running_users_code(" or ".join(own)) if own else nullcontext():
        if isinstance(keys, CompareKeys):
            _compare(keys, samples, context)
        else:
            _compare_int8(keys, samples, context)


def _compare(keys: CompareKeys, samples: Samples, context: Context) -> None:
    context.stage("loading the model")
    _publish(context, ComparisonMetrics(task=keys.task.title, subject="model", bounds=_bounds(keys)))
    file, reference = Path(keys.model), Reference("reference", Path(keys.reference), keys.reference_runtime)
    is_same_model = model_digest(file, context.cache) == model_digest(reference.file, context.cache)
    if is_same_model and keys.runtime() == reference.runtime:
        raise SetupError("'model' and 'reference' are one model, run in one way, so no comparison could fail")
    session = open_file(file, _runtime_of(keys), context.threads)
    if keys.provider != CPU:
        _require_provider_ran(session, keys.provider, context)
    measured = measure(keys, samples, "model", session, [reference], context, allows_nan_inputs=True)
    wrong_outputs = measured.output_problems()
    if problems := [*wrong_outputs, *measured.speed_problems()]:
        found = run_experiments([lambda _: evidence(measured.comparison)]) if wrong_outputs else []
        raise Failure(message(problems, measured.table(), found))


def _require_provider_ran(session: Session, provider: str, context: Context) -> None:
    taken = session.assignment()
    left = sorted(PRODUCTS.intersection(taken.get(CPU, ())))
    if not taken.get(provider) or (left and PRODUCTS.isdisjoint(taken[provider])):
        raise Failure(f"the provider {provider} left {'every product' if left else 'the model'} to the CPU")
    if left:
        context.note(f"{provider} did not take the whole model: it left {', '.join(left)} to the CPU")


def _compare_int8(keys: QuantKeys, samples: Samples, context: Context) -> None:
    subject, references, measured, int8_problems = _measure_int8(keys, samples, context)
    wrong_outputs, proof = measured.output_problems(), subject.proof
    problems = [*wrong_outputs, *int8_problems, *measured.speed_problems()]
    if not problems:
        return
    table, in_float = measured.table(), list(float_nodes(proof.kernels))

    def record(findings: list[str]) -> None:
        context.record_failure(message(problems, table, findings, in_float))

    def passes_with(model: Path, trial: Context) -> bool:
        untimed = msgspec.structs.replace(keys, quant_model=str(model), min_speedup=None, diagnosis_timeout=0)
        *_, again, faults = _measure_int8(untimed, samples, trial)
        return not (faults or again.output_problems())

    record([])
    context.stage("diagnosing the failure")
    inquiry = Inquiry(keys, context)
    ranking = inquiry.into_outputs(measured, subject.file, references) if wrong_outputs else []
    inquiry.into_kernels(subject.file, proof.fallbacks)
    if wrong_outputs and not blames_data(measured.comparison):
        record(inquiry.lines)  # quantizing again may run out of memory
        inquiry.into_remedies(measured, proof, ranking, passes_with)
    raise Failure(message(problems, table, inquiry.lines, in_float))


def _measure_int8(
    keys: QuantKeys, samples: Samples, context: Context
) -> tuple[_Subject, list[Reference], Measurement, list[str]]:
    """Last come the problems with the proof of int8."""
    context.stage("loading int8")
    subject = _open_subject(keys, context)
    proof = subject.proof
    _publish(
        context,
        ComparisonMetrics(
            task=keys.task.title,
            bounds=_bounds(keys),
            integer_kernels=proof.kernels.integer if proof.kernels else {},
            float_kernels=proof.fallbacks,
            int8_share=proof.int8_share,
        ),
    )
    int8_problems = _int8_problems(keys, subject, context)
    references = _references(keys, proof)
    measured = measure(
        keys,
        samples,
        "int8",
        subject.session,
        references,
        context,
        allows_nan_inputs=proof.stored.expects_nan,
    )
    int8_problems += _unreached_kernels(keys, subject, measured.work, context)
    return subject, references, measured, int8_problems


def _runtime_of(keys: ComparisonKeys) -> RuntimeKeys:
    """That of the model under test. A gated timing is of the model as it would be deployed."""
    return keys.runtime() if is_timed(keys) else taking_turns(keys.runtime())


def _open_subject(keys: QuantKeys, context: Context) -> _Subject:
    cache = context.cache
    file = restricted_model(Path(keys.quant_model), keys.ops_to_quantize, cache)
    session, proof = proofs.open_proven(
        file, _runtime_of(keys), threads=context.threads, cache=cache, scratch=context.out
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
        context.record_failure(problem)
        inquiry = Inquiry(keys, context)
        inquiry.into_kernels(subject.file, could_fuse)
        raise Failure(message([problem], inquiry.lines))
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
    if ops_that_run(subject.file, keys.runtime(), feeds, context.out).isdisjoint(proof.kernels.proving):
        return [
            f"int8 is not int8: its integer kernels lie in a branch that none of {len(spread)} samples took"
        ]
    return []


def _references(keys: QuantKeys, proof: proofs.Proof) -> list[Reference]:
    references = []
    if isinstance(keys, Quant2Keys):
        references.append(Reference("fp32", Path(keys.fp32_model), keys.runtime()))
    if paddles_own := other_form(Path(keys.quant_model), FAKE_QUANT):
        references.append(Reference("quant", paddles_own))
    # Integer kernels that are stored in the file run at every level, so they cannot be simulated.
    elif not proof.stored.integer:
        references.append(Reference("quant", Path(keys.quant_model)))
    if not references:
        raise Failure(
            f"{Path(keys.quant_model).name} is stored with its integer kernels, so it has no simulated form "
            "to compare with; use kind: quant2, with an fp32_model"
        )
    return references


def _bounds(keys: ComparisonKeys) -> dict[str, float]:
    bounds = {"speedup": keys.min_speedup}
    if isinstance(keys, QuantKeys) and keys.verify_int8:
        bounds |= {"int8_share": keys.min_int8_share, "float_kernels": keys.max_float_kernels}
    return {name: bound for name, bound in bounds.items() if bound is not None}


def _publish(context: Context, metrics: ComparisonMetrics) -> None:
    """What is known before any target has run."""
    context.metrics.update(msgspec.to_builtins(metrics), against={})
    context.metrics[metrics.subject] = msgspec.to_builtins(TargetMetrics(samples=0))
