"""`corpus`: a text file, tokenized whole and cut into windows that do not overlap."""

from typing import Annotated

from pytest_model_matrix.datasets.keys import TokenizerKeys
from pytest_model_matrix.keys import doc


class Corpus(TokenizerKeys, frozen=True, kw_only=True, tag="corpus"):
    window: Annotated[int, doc("Tokens in a sample. What is left over at the end is not used.", ge=2)] = 512
