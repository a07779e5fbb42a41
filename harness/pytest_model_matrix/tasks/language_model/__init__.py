"""`language_model`: the next token, at every token."""

from pytest_model_matrix.measures import Metric
from pytest_model_matrix.tasks.keys import TaskKeys


class LanguageModel(TaskKeys, frozen=True, kw_only=True, tag="language_model"):
    metrics = (
        Metric("perplexity", "lower", "", 1),
        Metric("kl", "lower", "nats", 0, of_pair=True, title="KL"),
        Metric("agreement", "higher", "%", 0, 1, of_pair=True),
    )
    backstops = {"agreement": {"min": 0.5}}  # a model that sees the next token has a lower perplexity
    starting_gates = {"kl": {"max": 0.05}}
