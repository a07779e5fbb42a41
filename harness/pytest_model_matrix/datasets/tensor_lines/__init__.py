"""`tensor_lines`: a sample a line, as `dims:values;dims:values`. Tensors feed inputs by position."""

from typing import Annotated

from pytest_model_matrix.datasets.keys import DatasetKeys
from pytest_model_matrix.keys import FilePath, doc


class TensorLines(DatasetKeys, frozen=True, kw_only=True, tag="tensor_lines"):
    labels: Annotated[FilePath | None, doc("A file with one integer a line.")] = None

    def files(self) -> dict[str, str]:
        return super().files() | ({"labels": self.labels} if self.labels else {})
