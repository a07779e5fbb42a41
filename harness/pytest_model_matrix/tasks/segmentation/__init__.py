"""`segmentation`: a class for each pixel."""

from typing import Annotated, Literal

from pytest_model_matrix.keys import doc
from pytest_model_matrix.measures import Metric
from pytest_model_matrix.tasks.keys import TaskKeys


class Segmentation(TaskKeys, frozen=True, kw_only=True, tag="segmentation"):
    metrics = (
        Metric("miou", "higher", "%", 0, 1, title="mIoU"),
        Metric("agreement", "higher", "%", 0, 1, of_pair=True),
    )
    backstops = {"agreement": {"min": 0.5}}

    ignore: Annotated[int, doc("The label of pixels that are not scored. Negative labels never are.")] = 255
    layout: Annotated[Literal["NCHW", "NHWC"], doc("The order of the output's axes.")] = "NCHW"
    threshold: Annotated[
        float | None,
        doc("For one score a pixel: above this is class 1. 0.5 for probabilities, 0 for logits."),
    ] = None
