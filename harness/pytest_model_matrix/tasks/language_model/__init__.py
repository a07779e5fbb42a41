"""`language_model`: the next token, at every token."""

from pytest_model_matrix.measures import Metric
from pytest_model_matrix.tasks.keys import TaskKeys


class LanguageModel(TaskKeys, frozen=True, kw_only=True, tag="language_model"):
    metrics = (
        Metric("perplexity", "lower", "", 1),
        Metric("kl", "lower", "nats", 0, of_pair=True, title="KL"),
        Metric("agreement", "higher", "%", 0, 1, of_pair=True),
    )
    starting_gates = {"kl": {"max": 0.05}}
