"""From a detector's outputs to detections: rows of left, top, right, bottom, score and class."""

import numpy as np

from pytest_model_matrix.datasets.inputs import Array

MOST_DETECTIONS = 100  # in a picture, as COCO counts them
SCORE, CLASS = 4, 5
_LEAST_SCORE = 0.001
_MOST_CANDIDATES = 30_000


def from_detr(logits: Array, boxes: Array) -> Array:
    """Each query gives its best class. The last class is "no object"."""
    scores = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float32)
    scores = (scores / scores.sum(axis=1, keepdims=True))[:, :-1]
    found = np.column_stack([_corners(boxes), scores.max(axis=1), scores.argmax(axis=1)])
    return found[np.argsort(-found[:, SCORE], kind="stable")[:MOST_DETECTIONS]]


def from_yolo(boxes: Array, scores: Array, nms_iou: float) -> Array:
    """Each anchor gives every class that has some score, and overlapping boxes of a class are thinned out."""
    anchors, classes = np.nonzero(scores > _LEAST_SCORE)
    left = np.column_stack([_corners(boxes[anchors]), scores[anchors, classes], classes])
    left = left[np.argsort(-left[:, SCORE], kind="stable")[:_MOST_CANDIDATES]]
    found: list[Array] = []
    while len(left) and len(found) < MOST_DETECTIONS:
        found.append(left[0].copy())
        left = left[1:][overlaps(left[0], left[1:]) <= nms_iou]
    return np.reshape(found, (-1, 6))


def overlaps(one: Array, others: Array) -> Array:
    """Intersection over union, or 0 where the class differs."""
    shared = np.clip(np.minimum(one[2:4], others[:, 2:4]) - np.maximum(one[:2], others[:, :2]), 0, None).prod(
        axis=1
    )
    either = (one[2:4] - one[:2]).prod() + (others[:, 2:4] - others[:, :2]).prod(axis=1) - shared
    ratios: Array = shared / np.maximum(either, 1e-12) * (others[:, CLASS] == one[CLASS])
    return ratios


def _corners(boxes: Array) -> Array:
    """From centres and sizes."""
    centres, halves = boxes[:, :2].astype(np.float64), boxes[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves])
