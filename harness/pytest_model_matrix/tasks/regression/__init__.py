"""`regression`: a real number for each sample, as from a regressor or a reranker."""

from pytest_model_matrix.measures import Metric
from pytest_model_matrix.tasks.keys import TaskKeys


class Regression(TaskKeys, frozen=True, kw_only=True, tag="regression"):
    metrics = (
        Metric("spearman", "higher", "", -1, 1),
        Metric("rmse", "lower", "", 0),
        Metric("max_error", "lower", "", 0, of_pair=True),
        Metric("rank_agreement", "higher", "", -1, 1, of_pair=True),
        Metric("relative_error", "lower", "", 0, of_pair=True),
    )
    backstops = {"relative_error": {"max": 0.25}}  # ranks survive any scale and offset
    starting_gates = {"rank_agreement": {"min": 0.99}}
