"""`conll`: a word on each line with its tag last, and an empty line after each sentence."""

from typing import Annotated

from pytest_model_matrix.datasets.keys import Size, TokenizerKeys, check_classes
from pytest_model_matrix.keys import doc


class Conll(TokenizerKeys, frozen=True, kw_only=True, tag="conll"):
    classes: Annotated[list[str], doc("The tags in the model's order, such as [O, B-PER, I-PER].")] = []
    max_length: Annotated[Size, doc("The most tokens that the model takes.")] = 512

    def __post_init__(self) -> None:
        check_classes(self.classes)
