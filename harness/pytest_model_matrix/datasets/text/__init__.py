"""`text`: sentences or pairs in a table, tokenized a batch at a time."""

from typing import Annotated

from pytest_model_matrix.datasets.keys import Classes, Columns, LabelColumn, Size, TokenizerKeys
from pytest_model_matrix.keys import KeyProblem, doc


class Text(TokenizerKeys, frozen=True, kw_only=True, tag="text"):
    columns: Columns = []
    text: Annotated[list[str], doc("The column of text, or two for pairs. Default: 'text'.")] = []
    label: LabelColumn = None
    classes: Classes = []
    max_length: Annotated[
        Size | None, doc("Longer samples are cut to this many tokens. Default: the tokenizer's, else 512.")
    ] = None
    quoted: Annotated[
        bool | None, doc("Whether quotes around a field are syntax, as in CSV. Rarely needed, for TSV.")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.text) > 2:
            raise KeyProblem("text", "'text' names one column, or two for pairs")
