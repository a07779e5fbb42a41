"""`dot`: draw a model, as stored or as it runs."""

from typing import Annotated, Literal

from pytest_model_matrix.graphs import GraphText, Model, require_one_source
from pytest_model_matrix.keys import KeyProblem, doc
from pytest_model_matrix.models.keys import CPU, Level, ProviderKeys


class DotKeys(ProviderKeys, frozen=True, kw_only=True):
    model: Model = None
    graph: GraphText = None
    level: Annotated[Level | None, doc("Draw the graph as it runs at this level, not as stored.")] = None
    format: Annotated[Literal["svg", "pdf", "png", "dot"], doc("The picture's; `dot` is none.")] = "svg"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_source(self.model, self.graph)
        if self.level is None and (self.provider != CPU or self.provider_options or self.session_options):
            raise KeyProblem("level", "a provider and its options change the graph only at a 'level'")
