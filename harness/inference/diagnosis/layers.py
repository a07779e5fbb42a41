"""The layers that add the most quantization noise.

Noise that a layer only passes on is not its own. So each float layer is given the very inputs that its
int8 twin had, and the two results are compared.
"""

import math
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness.inference.comparison.outputs import Workload
from harness.inference.constants import AS_STORED
from harness.inference.datasets import batches, model_inputs
from harness.inference.datasets.inputs import Array
from harness.inference.diagnosis.taps import Tap, cut_at_taps, find_taps, layer_names, show_sizes, show_taps
from harness.inference.models import load_model
from harness.inference.proof import form_of
from harness.inference.proto import ModelProto
from harness.inference.sessions import Session, open_session
from harness.matrix.keys.runtime import RuntimeKeys

MOST_BYTES = 1 << 30  # for the two model files, and again for the tensors of one sample
_COPIES = 8  # parsing, editing and loading a model take about five times its size
_BYTES_A_VALUE = 8  # a float in each of two models
_LAYERS_SHOWN = 3
_CLOSE_DB = 3.0
_BROKEN_DB = 10.0


def noisy_layers(
    file: Path,
    float_file: Path | None,
    runtime: RuntimeKeys,
    work: Workload,
    indices: list[int],
    stop: threading.Event,
) -> Iterator[str]:
    import psutil

    most_bytes = min(MOST_BYTES, psutil.virtual_memory().available // _COPIES)
    if sum(it.stat().st_size for it in (file, float_file) if it) > most_bytes:
        yield "the layers were not compared: the models are too large to hold twice"
        return
    quantized = load_model(file, weights=False)
    reference_file, reference, taps = _best_reference(quantized, file, float_file)
    if not taps:
        return
    if _tapped_values(file, taps, work, indices[0]) * _BYTES_A_VALUE > most_bytes:
        yield "the layers were not compared: the tensors of one sample are too large to hold at once"
        return

    names = layer_names(reference.graph, taps)
    show_taps(quantized.graph, taps)
    cut_at_taps(reference.graph, taps)
    # Another provider would compile a different graph, so the layers are those of the CPU.
    on_cpu = RuntimeKeys(level=runtime.level, session_options=runtime.session_options)
    int8 = _open(quantized, file, on_cpu, work)
    in_float = _open(reference, reference_file, AS_STORED, work)
    del quantized, reference
    ratios = _signal_to_noise(int8, in_float, taps, work, indices, stop, clips=reference_file == file)
    worst = _ranked(ratios)[:_LAYERS_SHOWN]
    if worst:
        listed = ", then ".join(f"{names[position]} (SQNR {ratios[position]:.1f} dB)" for position in worst)
        yield f"most noise is added by: {listed}"


def _best_reference(
    quantized: ModelProto, file: Path, float_file: Path | None
) -> tuple[Path, ModelProto, list[Tap]]:
    """The float model if it names its tensors alike. Else a QDQ model's own layers, run in float, serve."""
    own_taps = [] if form_of(quantized).integer else find_taps(quantized.graph, quantized.graph)
    if float_file is not None:
        model = load_model(float_file, weights=False)
        taps = find_taps(quantized.graph, model.graph)
        if 2 * len(taps) >= len(own_taps):
            return float_file, model, taps
    return file, load_model(file, weights=False), own_taps


def _open(model: ModelProto, file: Path, runtime: RuntimeKeys, work: Workload) -> Session:
    contents = model.SerializeToString()
    return open_session(contents, runtime, threads=work.threads, name=file.name, weights_folder=file.parent)


def _tapped_values(file: Path, taps: list[Tap], work: Workload, index: int) -> int:
    model = load_model(file, weights=False)
    sizes = show_sizes(model.graph, taps)
    session = _open(model, file, AS_STORED, work)
    batch = next(batches(work.samples, [index], model_inputs(session), 1))
    return int(sum(session.run(batch.feed, sizes).values()))


def _signal_to_noise(
    int8: Session,
    in_float: Session,
    taps: list[Tap],
    work: Workload,
    indices: list[int],
    stop: threading.Event,
    *,
    clips: bool,
) -> list[float]:
    """In dB, for each tap. With `clips`, the reference lacks the Relus whose work a Q does."""
    signal, noise = np.zeros(len(taps)), np.zeros(len(taps))
    fed = [tap.fed for tap in taps]
    own_inputs = [it for it in model_inputs(in_float) if it.name not in fed]
    ours = batches(work.samples, indices, model_inputs(int8), 1)
    for batch, their_batch in zip(ours, batches(work.samples, indices, own_inputs, 1), strict=True):
        found = int8.run(batch.feed, fed)
        expected = in_float.run({**their_batch.feed, **found})
        for position, tap in enumerate(taps):
            exact, rounded = expected.pop(tap.tensor), found.pop(tap.fed)
            if clips and rounded.min(initial=0) >= 0:
                exact = np.maximum(exact, 0)
            if exact.shape == rounded.shape:
                signal[position] += _energy(exact)
                noise[position] += _energy(rounded - exact)
        if stop.is_set():
            break
    return [
        10 * math.log10(s / n) if s > 0 and 0 < n < math.inf else math.inf
        for s, n in zip(signal, noise, strict=True)
    ]


def _energy(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def _ranked(ratios: list[float]) -> list[int]:
    """The noisiest first. A broken layer gives later ones inputs they were not calibrated for, and so
    breaks them too: among those about as bad as the worst, the earliest leads."""
    order = sorted((it for it, ratio in enumerate(ratios) if math.isfinite(ratio)), key=ratios.__getitem__)
    if not order or ratios[order[0]] > _BROKEN_DB:
        return order
    earliest = min(it for it in order if ratios[it] <= max(ratios[order[0]], 0) + _CLOSE_DB)
    return [earliest, *(it for it in order if it != earliest)]
