"""Scoring the task `detection`, by pycocotools."""

import contextlib
import io
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from pytest_model_matrix.datasets.coco.reader import CocoSamples
from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.datasets.samples import Mask
from pytest_model_matrix.errors import SetupError, needs_extra
from pytest_model_matrix.tasks.detection import Detection
from pytest_model_matrix.tasks.detection.boxes import (
    CLASS,
    MOST_DETECTIONS,
    SCORE,
    from_detr,
    from_yolo,
    overlaps,
)
from pytest_model_matrix.tasks.task import AgreeingTask, Block, Records, Values, as_records

with needs_extra("coco", "pycocotools"):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

_DETR_OUTPUTS = ["logits", "pred_boxes"]
_SAME_OBJECT = 0.5  # IoU
_NO_CATEGORY = -1


class DetectionTask(AgreeingTask):
    """A picture's record is its detections, filled up with rows of no category."""

    def __init__(self, keys: Detection) -> None:
        self._keys = keys
        self._scorers: dict[int, tuple[Records, Callable[[Mask], Values]]] = {}

    def choose_outputs(self, names: Sequence[str]) -> list[str]:
        return _DETR_OUTPUTS if set(_DETR_OUTPUTS) <= set(names) else super().choose_outputs(names)

    def prepare(self, count: int, first_block: Callable[[], Block]) -> Iterable[str]:
        return self.check_labels(self._require_boxes)

    def _require_boxes(self) -> None:
        if not isinstance(self.samples, CocoSamples):
            raise SetupError(f"{self.samples.source}: detection takes its labels from `format: coco`")

    def record(self, block: Block) -> Records:
        detections = np.full((len(block.indices), MOST_DETECTIONS, 6), _NO_CATEGORY, np.float32)
        for row, index in enumerate(block.indices):
            found, classes = self._detect(block, row)
            if isinstance(self.samples, CocoSamples):
                if len(block.outputs) == 1:  # YOLO's boxes are in pixels
                    found[:, :4] /= np.tile(self.samples.input_size(index), 2)
                found[:, :4] = self.samples.in_picture(index, found[:, :4])
                found[:, CLASS] = self._categories(block, self.samples, classes)[found[:, CLASS].astype(int)]
            detections[row, : len(found)] = found
        return {"detections": detections, "index": np.array(block.indices)}

    def _detect(self, block: Block, row: int) -> tuple[Array, int]:
        """The detections, and how many classes the model has."""
        output, layout = block.output[row], self._keys.layout
        if len(block.outputs) == 2 and layout in (None, "detr"):
            boxes = block.outputs["pred_boxes"][row]
            if output.ndim == 2 and output.shape[1] > 1 and boxes.shape == (len(output), 4):
                return from_detr(output, boxes), output.shape[1] - 1
        elif output.ndim == 2 and len(block.outputs) == 1 and layout != "detr":
            # There are more anchors than classes.
            if layout == "yolov5" or (layout is None and output.shape[0] > output.shape[1]):
                boxes, scores = (
                    output[:, :4],
                    output[:, 4:5] * output[:, 5:] if output.shape[1] > 5 else output[:, :0],
                )
            else:
                boxes, scores = output[:4].T, output[4:].T
            if scores.size:
                return from_yolo(boxes, scores, self._keys.nms_iou), scores.shape[1]
        raise self.misfit(
            block,
            "detection needs DETR's `logits` and `pred_boxes`, YOLO's [4 + classes, anchors], "
            "or YOLOv5's [anchors, 5 + classes]",
            row,
        )

    def _categories(self, block: Block, samples: CocoSamples, classes: int) -> Array:
        """The category of each of the model's classes."""
        listed = samples.category_of_class or samples.categories
        if len(listed) == classes:
            return np.array(listed)
        if len(block.outputs) == 2 and not samples.category_of_class and max(listed, default=0) < classes:
            return np.arange(classes)  # as DETR has them, with gaps
        raise self.misfit(
            block,
            f"its {classes} classes do not fit the dataset's {len(listed)}, unless 'classes' names them",
        )

    def score(self, records: Records) -> Values:
        return self.rescorer(records)(np.ones(len(records["index"]), bool))

    def rescorer(self, records: Records) -> Callable[[Mask], Values]:
        """Matching boxes is the slow part, and is done once for a target's score and its interval."""
        if id(records) not in self._scorers:
            self._scorers[id(records)] = records, self._matched(records)  # held, so that the id stays its own
        return self._scorers[id(records)][1]

    def _matched(self, records: Records) -> Callable[[Mask], Values]:
        labels, indices = self.samples.stored_labels, records["index"].tolist()
        true = [
            {
                "image_id": index,
                "category_id": it.category_id,
                "bbox": list(it.bbox),
                "iscrowd": int(it.iscrowd),
            }
            for index in indices
            for it in labels[index]
        ]
        found = [
            {
                "image_id": index,
                "category_id": int(kind),
                "bbox": [x, y, right - x, bottom - y],
                "score": score,
            }
            for index, detections in zip(indices, records["detections"], strict=True)
            for x, y, right, bottom, score, kind in detections[detections[:, CLASS] != _NO_CATEGORY].tolist()
        ]
        categories = {it["category_id"] for it in true}
        with _quiet():
            evaluation = COCOeval(_coco(indices, categories, true), _coco(indices, categories, found), "bbox")
            settings = evaluation.params
            settings.areaRng, settings.maxDets = (
                settings.areaRng[:1],
                [MOST_DETECTIONS],
            )  # objects of any size
            evaluation.evaluate()
        matches = evaluation.evalImgs

        def score(chosen: Mask) -> Values:
            evaluation.evalImgs = [it if it and chosen[it["image_id"]] else None for it in matches]
            with _quiet():
                evaluation.accumulate()
            precision = evaluation.eval["precision"]  # by overlap first; -1 where a category has no object
            by_name = {"map": precision, "map50": precision[0]}
            return {name: it[it >= 0].mean() if (it >= 0).any() else np.nan for name, it in by_name.items()}

        return score

    def kept(self, block: Block) -> Iterable[Array]:
        return ()  # the records hold the detections

    def pairs(self, reference: Records, model: Records) -> Records:
        return as_records(map(self.pair, reference["detections"], model["detections"]))

    def pair(self, reference: Array, model: Array) -> Values:
        """Each of the reference's confident detections takes the best of the model's that is still free."""
        wanted = reference[
            (reference[:, SCORE] >= self._keys.confidence) & (reference[:, CLASS] != _NO_CATEGORY)
        ]
        offered = model[model[:, SCORE] >= self._keys.confidence / 2]  # a score at the limit may dip under it
        agreed = 0
        for detection in wanted:
            if (ratios := overlaps(detection, offered)).max(initial=0) >= _SAME_OBJECT:
                offered = np.delete(offered, ratios.argmax(), axis=0)
                agreed += 1
        return {"agreed": agreed, "compared": len(wanted)}


def _coco(indices: list[int], categories: set[Any], objects: list[dict[str, Any]]) -> Any:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in indices],
        "categories": [{"id": category} for category in categories],
        "annotations": [
            {**it, "id": number, "area": it["bbox"][2] * it["bbox"][3]}
            for number, it in enumerate(objects, start=1)
        ],
    }
    coco.createIndex()
    return coco


def _quiet() -> contextlib.AbstractContextManager[Any]:
    """pycocotools prints its progress."""
    return contextlib.redirect_stdout(io.StringIO())
