"""Settings of `quantize` that would pass. Each is tried on a new model, against the same gates."""

import json
import math
import shutil
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.display import counted
from pytest_model_matrix.errors import Failure
from pytest_model_matrix.kinds.comparison.diagnosis.noise import NoisyLayer, spare_bytes
from pytest_model_matrix.models.kernels import FLOAT_PRODUCTS
from pytest_model_matrix.models.onnx_files import load_outline
from pytest_model_matrix.models.quantize import Quantize
from pytest_model_matrix.models.quantize.run import quantized_model
from pytest_model_matrix.models.quantize.selection import matching_nodes
from pytest_model_matrix.store.cache import Cache

Changes = dict[str, Any]  # to the keys of `quantize`
Judge = Callable[[Path, Context], bool]  # whether the test passes with this model

PER_CHANNEL: Changes = {"per_channel": True}
_GROWTH = 3  # a trial may add this many times the nodes that were too few
_COMPARABLE_DB = 10.0


class Trial(msgspec.Struct):
    quantize: Changes
    passed: bool
    int8_share: float | None


class _Stopped(BaseException):
    """Not an Exception, so that nothing on the way takes it for a fault of the model."""


@dataclass(kw_only=True)
class _TrialContext(Context):
    """It has no journal, so nothing that happens in a trial reaches the test's result."""

    stop: threading.Event

    def stage(self, text: str) -> None:
        if self.stop.is_set():
            raise _Stopped


@dataclass
class Remedies:
    keys: Quantize
    context: Context
    judge: Judge
    rank: Callable[[Path, threading.Event], list[NoisyLayer]]
    trials: list[Trial] = field(default_factory=list)

    @property
    def best(self) -> Trial | None:
        """The search only ever goes on from a pass to a smaller change."""
        return next((it for it in reversed(self.trials) if it.passed), None)

    def search(self, ranking: Sequence[NoisyLayer], stop: threading.Event) -> Iterator[str]:
        if Path(self.keys.model).stat().st_size > spare_bytes():
            yield "no remedy was tried: the model is too large to quantize beside this test"
            return
        own, scratch = self.context, self.context.out / "remedies"
        scratch.mkdir()
        # The shared cache should not fill with models that nobody asked for.
        cache = Cache(own.cache.root, scratch / "cache")
        trial = _TrialContext(
            name=own.name, root=own.root, out=scratch, threads=own.threads, cache=cache, stop=stop
        )
        try:
            has_per_channel_off = self.keys.in_force().get("per_channel") is False
            per_channel_ranking = self._try(PER_CHANNEL, trial) if has_per_channel_off else []
            if not self.best:
                self._skip_enough({}, ranking, trial)
            if per_channel_ranking and not self.best:
                self._skip_enough(PER_CHANNEL, per_channel_ranking, trial)
        except _Stopped:
            pass
        finally:
            cache.close()
            shutil.rmtree(scratch, ignore_errors=True)

    def lines(self) -> Iterator[str]:
        if best := self.best:
            share = "" if best.int8_share is None else f", with {best.int8_share:.0%} of the weights in int8"
            yield f"remedy: add this to the model's `quantize`; it was tried, and passes{share}"
            yield from (f"  {key}: {json.dumps(it, ensure_ascii=False)}" for key, it in best.quantize.items())
        elif self.trials:
            tried = ["per_channel"] if any(it.quantize == PER_CHANNEL for it in self.trials) else []
            if most := max(len(it.quantize.get("nodes_to_skip", ())) for it in self.trials):
                more = most - len(self.keys.nodes_to_skip)
                tried.append(f"up to {counted(more, 'node')} more in nodes_to_skip")
            yield f"tried, and still failing: {'; '.join(tried)}"

    def _skip_enough(self, base: Changes, ranking: Sequence[NoisyLayer], trial: _TrialContext) -> None:
        """A layer that wipes out the signal hides later faults, so each failure is ranked anew."""
        graph = load_outline(self.keys.model).graph
        names = {node.name for node in graph.node}
        names -= {name for pattern in self.keys.nodes_to_skip for name in matching_nodes(pattern, names)}
        # With more than half in float, there is little left to call a quantized model.
        most = math.ceil(sum(node.op_type in FLOAT_PRODUCTS for node in graph.node) / 2)
        nodes: list[str] = []

        def skipping(count: int) -> Sequence[NoisyLayer]:
            return self._try(base | {"nodes_to_skip": [*self.keys.nodes_to_skip, *nodes[:count]]}, trial)

        too_few = 0
        while not self.best:
            too_few = len(nodes)
            nodes += _noisiest(ranking, names.difference(nodes))[: min(_GROWTH * too_few + 1, most - too_few)]
            if len(nodes) == too_few:
                return
            ranking = skipping(len(nodes))
        enough = len(nodes)
        while (middle := (too_few + enough) // 2) > too_few:
            skipping(middle)
            too_few, enough = (too_few, middle) if self.trials[-1].passed else (middle, enough)

    def _try(self, changes: Changes, trial: _TrialContext) -> Sequence[NoisyLayer]:
        """Adds a trial. If that fails, it gives the ranking of the new model's layers."""
        passed, ranking = False, []
        trial.metrics.clear()
        with suppress(Failure):
            keys = msgspec.structs.replace(self.keys, **changes)
            file, _ = quantized_model(keys, trial.cache, threads=trial.threads, stage=trial.stage)
            passed = self.judge(file, trial)
            ranking = [] if passed or self.best else self.rank(file, trial.stop)
            shutil.rmtree(file.parent, ignore_errors=True)
        self.trials.append(Trial(changes, passed, trial.metrics.get("int8_share")))
        return ranking


def _noisiest(ranking: Sequence[NoisyLayer], names: Collection[str]) -> list[str]:
    """Those of `names` that add about as much noise as the worst of them."""
    ratios: dict[str, float] = {}
    for layer in ranking:
        ratios |= {name: layer.sqnr for name in layer.nodes if name in names and name not in ratios}
    worst = min(ratios.values(), default=0)
    return [name for name, ratio in ratios.items() if ratio <= worst + _COMPARABLE_DB]
