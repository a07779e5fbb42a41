"""Scoring the task `regression`."""

from collections.abc import Callable, Iterable

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.tasks.likeness import spearman
from pytest_model_matrix.tasks.regression import Regression
from pytest_model_matrix.tasks.task import Block, Records, Task, Values, squeezed


class RegressionTask(Task):
    has_fixed_shapes = True
    joins_batches = True

    def __init__(self, keys: Regression) -> None:
        self._labels = np.empty(0)

    def prepare(self, count: int, first_block: Callable[[], Block]) -> Iterable[str]:
        return self.check_labels(self._read_labels)

    def _read_labels(self) -> None:
        self._labels = self.samples.stored_labels.numbers()

    def record(self, block: Block) -> Records:
        output = squeezed(block.output)
        if output.ndim != 1:
            raise self.misfit(block, "regression needs one number")
        labels = {"label": self._labels[block.indices]} if self.is_scored else {}
        return {"value": output.astype(np.float64), **labels}

    def score(self, records: Records) -> Values:
        values, labels = records["value"], records["label"]
        return {"spearman": spearman(values, labels), "rmse": _rms(values - labels)}

    def compare(self, pairs: Records, reference: Records, model: Records) -> Values:
        theirs, ours = reference["value"], model["value"]
        return {
            "max_error": np.abs(theirs - ours).max(),
            "rank_agreement": spearman(theirs, ours),
            "relative_error": _rms(theirs - ours) / theirs.std() if np.ptp(theirs) else np.nan,
        }


def _rms(errors: Array) -> float:
    return float(np.sqrt(np.square(errors).mean()))
