"""`table`: numbers or lists in the columns of Parquet, CSV, TSV or JSON. Other formats read tables too."""

from typing import Annotated

from pytest_model_matrix.datasets.keys import Classes, Columns, DatasetKeys, LabelColumn
from pytest_model_matrix.keys import doc


class Table(DatasetKeys, frozen=True, kw_only=True, tag="table"):
    has_named_arrays = True

    columns: Columns = []
    features: Annotated[list[str], doc("The columns that, side by side, feed a model's only input.")] = []
    label: LabelColumn = None
    classes: Classes = []
