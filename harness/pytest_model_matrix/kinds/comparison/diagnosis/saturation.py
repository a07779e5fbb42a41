"""Whether uint8 by int8 products overflow on this CPU, and whether that is what went wrong.

Without VNNI, x86 adds pairs of such products in 16 bits. onnxruntime has a slower mode that cannot
overflow, and that changes nothing on other CPUs, so running the model both ways settles the question.
"""

import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.errors import Failure
from pytest_model_matrix.kinds.comparison.outputs import Workload, matching_outputs
from pytest_model_matrix.kinds.comparison.references import Reference
from pytest_model_matrix.models.keys import CPU, RuntimeKeys
from pytest_model_matrix.models.sessions import Session, open_session

_EXACT_MODE = "session.x64quantprecision"
_LIKELY_SHARE = 0.5
_NOTABLE_SHARE = 0.05


def saturation(
    file: Path,
    runtime: RuntimeKeys,
    reference: Reference,
    work: Workload,
    indices: list[int],
    stop: threading.Event,
) -> Iterator[str]:
    if runtime.provider != CPU:
        return

    def outputs(session: Session) -> Array:
        name = matching_outputs(session, work)[0]
        each = session.batches(work.samples, 1, indices)
        rows = [session.run(batch.feed, [name])[name][: batch.rows].ravel() for batch in each]
        return np.concatenate(rows).astype(np.float64)

    try:
        exact = outputs(open_session(file, runtime, threads=work.threads, config={_EXACT_MODE: "1"}))
    except Failure:
        return  # that mode makes the weights uint8, for which there are no kernels with int8 activations
    as_run = outputs(open_session(file, runtime, threads=work.threads))
    if np.array_equal(as_run, exact) or stop.is_set():
        return
    expected = outputs(reference.open(work))
    error, error_when_exact = np.square(as_run - expected).sum(), np.square(exact - expected).sum()
    share = max(0.0, 1 - error_when_exact / error) if error else 0.0
    if share >= _LIKELY_SHARE:
        yield (
            "likely cause: saturation. This CPU has no VNNI, so uint8 by int8 products overflow 16 bits; "
            f"that makes {share:.0%} of the error against {reference.target}"
        )
        yield f"  quantize with reduce_range: true, or run with session_options: {{{_EXACT_MODE}: 1}}"
    elif share >= _NOTABLE_SHARE:
        yield (
            f"saturation (this CPU has no VNNI) makes only {share:.0%} of the error against "
            f"{reference.target}; reduce_range would end it"
        )
