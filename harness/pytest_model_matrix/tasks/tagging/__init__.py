"""`tagging`: a tag for each word, scored by whole entities."""

from pytest_model_matrix.measures import Metric
from pytest_model_matrix.tasks.keys import TaskKeys


class Tagging(TaskKeys, frozen=True, kw_only=True, tag="tagging"):
    metrics = (
        Metric("f1", "higher", "%", 0, 1, title="F1"),
        Metric("agreement", "higher", "%", 0, 1, of_pair=True),
    )
    backstops = {"agreement": {"min": 0.5}}
