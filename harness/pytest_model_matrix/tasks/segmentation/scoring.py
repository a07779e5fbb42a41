"""Scoring the task `segmentation`."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.tasks.segmentation import Segmentation
from pytest_model_matrix.tasks.task import AgreeingTask, Block, Records, Values, as_records

_CLASSES_UNKNOWN = 256  # room for them, where the model took the argmax itself


class SegmentationTask(AgreeingTask):
    def __init__(self, keys: Segmentation) -> None:
        self._keys = keys

    def choose_outputs(self, names: Sequence[str]) -> list[str]:
        return ["out"] if "out" in names else super().choose_outputs(names)  # torchvision's, beside "aux"

    def prepare(self, count: int, first_block: Callable[[], Block]) -> Iterable[str]:
        return self.check_labels(lambda: self._mask(0))

    def record(self, block: Block) -> Records:
        predicted, classes = self._pixel_classes(block)
        if not self.is_scored:
            return {}
        return as_records(self._areas(block, row, it, classes) for row, it in enumerate(predicted))

    def kept(self, block: Block) -> Iterable[Array]:
        predicted, classes = self._pixel_classes(block)
        return predicted.astype(np.min_scalar_type(classes - 1))

    def _pixel_classes(self, block: Block) -> tuple[Array, int]:
        """A class for each pixel, and how many classes there are."""
        output = block.output
        if output.ndim == 4 and self._keys.layout == "NHWC":
            output = np.moveaxis(output, -1, 1)
        if output.ndim == 4 and output.shape[1] > 1:
            return output.argmax(axis=1), output.shape[1]
        output = output[:, 0] if output.ndim == 4 else output
        if output.ndim != 3:
            raise self.misfit(block, "segmentation needs scores or a class for each pixel")
        if output.dtype.kind != "f":
            if not 0 <= output.min() <= output.max() < _CLASSES_UNKNOWN:
                raise self.misfit(block, f"its classes must lie from 0 to {_CLASSES_UNKNOWN - 1}")
            return output.astype(np.int64), _CLASSES_UNKNOWN
        if self._keys.threshold is None:
            raise self.misfit(block, "one score a pixel needs the task's 'threshold': 0.5, or 0 for logits")
        return (output > self._keys.threshold).astype(np.int64), 2

    def _mask(self, index: int) -> Array:
        stored: Array = np.squeeze(self.samples.stored_labels[index])
        if stored.ndim != 2 or stored.dtype.kind not in "biuf" or (stored != np.rint(stored)).any():
            raise self.bad_label(index, "is not a class number for each pixel")
        return stored.astype(np.int64)

    def _areas(self, block: Block, row: int, predicted: Array, classes: int) -> Values:
        index = block.indices[row]
        label = self._mask(index)
        factors, spare = np.divmod(label.shape, predicted.shape)
        if spare.any() or factors[0] != factors[1]:
            needed = f"its label is {list(label.shape)}, which is no whole multiple (see the task's 'layout')"
            raise self.misfit(block, needed, row)
        predicted = predicted.repeat(factors[0], axis=0).repeat(factors[1], axis=1)
        is_scored = (label != self._keys.ignore) & (label >= 0)
        label, predicted = label[is_scored], predicted[is_scored]
        if label.size and label.max() >= classes:
            raise self.bad_label(index, f"holds the class {label.max()}, but the model has {classes} classes")
        both, true, found = (
            np.bincount(it, minlength=classes) for it in (label[label == predicted], label, predicted)
        )
        return {
            "both": both.astype(np.int32),
            "either": (true + found - both).astype(np.int32),
            "is_present": true > 0,
        }

    def complete(self, targets: Sequence[Records]) -> None:
        if self.is_scored and targets[0]["is_present"].any(axis=0).sum() < 2:
            raise SetupError(
                f"{self.samples.source}: the scored pixels hold fewer than two classes, so a model that "
                f"finds nothing would do best. Pixels of {self._keys.ignore} are not scored (see the task's "
                "'ignore'): store a mask of 0 and 255 as 0 and 1"
            )

    def score(self, records: Records) -> Values:
        both, either = records["both"].sum(axis=0), records["either"].sum(axis=0)
        return {"miou": np.mean(both[either > 0] / either[either > 0]) if either.any() else np.nan}
