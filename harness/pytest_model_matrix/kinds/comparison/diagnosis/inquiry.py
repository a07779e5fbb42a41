"""The whole diagnosis of an int8 comparison: which experiments, in what order, and in how much time."""

import functools
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.kinds.comparison import QuantKeys
from pytest_model_matrix.kinds.comparison.diagnosis import (
    Experiment,
    blames_data,
    evidence,
    run_experiments,
    suspects,
)
from pytest_model_matrix.kinds.comparison.diagnosis.noise import NoisyLayer, noisy_layers
from pytest_model_matrix.kinds.comparison.diagnosis.saturation import saturation
from pytest_model_matrix.kinds.comparison.measurement import Measurement
from pytest_model_matrix.kinds.comparison.references import Reference
from pytest_model_matrix.models.fallbacks import fallback_causes
from pytest_model_matrix.models.paddle import FAKE_QUANT, other_form
from pytest_model_matrix.models.proof import Proof
from pytest_model_matrix.models.quantize import Quantize

_SAMPLES_DIAGNOSED = 8
_SHARE_OF_TIME_LEFT = 0.8  # the rest is for reporting the failure


class Inquiry:
    def __init__(self, keys: QuantKeys, context: Context) -> None:
        self._keys = keys
        self._context = context
        left = (context.deadline - time.time()) * _SHARE_OF_TIME_LEFT
        self._seconds = max(0.0, min(keys.diagnosis_timeout, left))
        self._end = time.monotonic() + self._seconds
        limit = "the test's 'timeout'" if left < keys.diagnosis_timeout else "'diagnosis_timeout'"
        self._cut_short = f"the diagnosis was cut short after {self._seconds:.3g} s by {limit}"
        self.lines: list[str] = []

    def into_kernels(self, file: Path, fallbacks: list[str]) -> None:
        if fallbacks:
            self._run([lambda _: fallback_causes(file, fallbacks)])

    def into_outputs(
        self, measured: Measurement, file: Path, references: Sequence[Reference]
    ) -> list[NoisyLayer]:
        comparison, work, runtime = measured.comparison, measured.work, self._keys.runtime()
        ranking: list[NoisyLayer] = []
        experiments: list[Experiment] = [lambda _: evidence(comparison)]
        if not blames_data(comparison):
            indices = suspects(comparison, _SAMPLES_DIAGNOSED)
            by_target = {reference.target: reference for reference in references}
            worst = by_target[comparison.worst_reference]
            float_file = by_target["fp32"].file if "fp32" in by_target else None
            # Training changed a QAT model's weights, so its own unfused layers are the ones to compare with.
            float_file = other_form(Path(self._keys.quant_model), FAKE_QUANT) or float_file
            experiments += [
                functools.partial(saturation, file, runtime, worst, work, indices),
                functools.partial(noisy_layers, file, float_file, runtime, work, indices, ranking),
            ]
        self._run(experiments)
        layers = [{"name": it.name, "sqnr": round(it.sqnr, 2)} for it in ranking]
        self._context.metrics["diagnosis"] = {"layers": layers, "trials": [], "remedy": None}
        return ranking

    def into_remedies(
        self,
        measured: Measurement,
        proof: Proof,
        ranking: list[NoisyLayer],
        judge: Callable[[Path, Context], bool],
    ) -> None:
        recipe, tried = proof.stored.recipe, []
        if derived := self._context.derived.get(self._keys.quant_model):
            # A passing test needs none of what this imports.
            from pytest_model_matrix.kinds.comparison.diagnosis.remedies import Remedies

            keys = msgspec.convert(derived, Quantize)

            def rank(file: Path, stop: threading.Event) -> list[NoisyLayer]:
                layers: list[NoisyLayer] = []
                indices = suspects(measured.comparison, _SAMPLES_DIAGNOSED)
                list(
                    noisy_layers(
                        file, Path(keys.model), self._keys.runtime(), measured.work, indices, layers, stop
                    )
                )
                return layers

            remedies = Remedies(keys, self._context, judge, rank)
            self._run([functools.partial(remedies.search, ranking)])
            self.lines += remedies.lines()
            tried, best = list(remedies.trials), remedies.best
            self._context.metrics["diagnosis"] |= {
                "trials": msgspec.to_builtins(tried),
                "remedy": best and best.quantize,
            }
        if not tried and self._keys.diagnosis_timeout and recipe and recipe.per_channel is False:
            self.lines.append(
                "not tried: `per_channel: true` in `quantize`, as each layer's weights now share one scale"
            )

    def _run(self, experiments: Sequence[Experiment]) -> None:
        # An experiment that was cut short may still be reading the dataset.
        if self._keys.diagnosis_timeout and self._cut_short not in self.lines:
            self.lines += run_experiments(experiments, self._end - time.monotonic(), self._cut_short)
