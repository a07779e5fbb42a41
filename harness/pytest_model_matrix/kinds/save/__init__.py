"""`save`: write the model as it runs in int8, and prove the file that was written."""

from typing import Annotated

from pytest_model_matrix.datasets import Dataset
from pytest_model_matrix.keys import doc
from pytest_model_matrix.models.keys import Int8Keys, Level


class SaveKeys(Int8Keys, frozen=True, kw_only=True):
    dataset: Annotated[Dataset | None, doc("The samples to compare outputs on. Default: random ones.")] = None
    level: Annotated[
        Level, doc("The optimization level. 'all' adds memory layouts that suit only this CPU.")
    ] = "extended"
