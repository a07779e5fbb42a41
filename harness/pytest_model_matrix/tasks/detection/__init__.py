"""`detection`: boxes and their classes, scored as in COCO."""

from typing import Annotated, Literal

from pytest_model_matrix.keys import doc
from pytest_model_matrix.measures import Metric
from pytest_model_matrix.tasks.keys import TaskKeys


class Detection(TaskKeys, frozen=True, kw_only=True, tag="detection"):
    metrics = (
        Metric("map", "higher", "%", 0, 1, title="mAP"),
        Metric("map50", "higher", "%", 0, 1, title="mAP50"),
        Metric("agreement", "higher", "%", 0, 1, of_pair=True),
    )
    backstops = {"agreement": {"min": 0.5}}  # mAP sees only the order of the scores, however low they sink
    starting_gates = {"agreement": {"min": 0.9}}
    library = "pycocotools"

    layout: Annotated[
        Literal["detr", "yolo", "yolov5"] | None,
        doc("How the outputs hold the detections. By default, their names and shapes tell."),
    ] = None
    confidence: Annotated[
        float, doc("The score from which a detection counts for agreement.", gt=0, lt=1)
    ] = 0.5
    nms_iou: Annotated[float, doc("For YOLO: the overlap above which the weaker box goes.", gt=0, le=1)] = 0.7
