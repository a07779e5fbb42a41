"""`similarity`: two texts, each embedded alone, whose cosine should follow a score."""

from typing import Annotated, Literal

from pytest_model_matrix.keys import doc
from pytest_model_matrix.measures import Metric
from pytest_model_matrix.tasks.keys import TaskKeys


class Similarity(TaskKeys, frozen=True, kw_only=True, tag="similarity"):
    metrics = (
        Metric("spearman", "higher", "", -1, 1),
        Metric("cosine", "higher", "", -1, 1, of_pair=True),
    )
    backstops = {"cosine": {"min": 0.5}}

    pooling: Annotated[
        Literal["mean", "cls", "none"] | None,
        doc("From a vector for each token to one. Default: mean, or none if the model has pooled already."),
    ] = None
