"""`conll`: a word on each line with its tag last, and an empty line after each sentence."""

from typing import Annotated

from pytest_model_matrix.datasets.keys import Classes, Size, TokenizerKeys
from pytest_model_matrix.keys import doc


class Conll(TokenizerKeys, frozen=True, kw_only=True, tag="conll"):
    classes: Classes = []
    max_length: Annotated[Size, doc("The most tokens that the model takes.")] = 512
