"""`npy`: one NumPy array, with a row for each sample."""

from typing import Annotated

from pytest_model_matrix.datasets.keys import Classes, PixelKeys
from pytest_model_matrix.keys import FilePath, doc


class Npy(PixelKeys, frozen=True, kw_only=True, tag="npy"):
    labels: Annotated[FilePath | None, doc("Another .npy file, or text with a label on each line.")] = None
    classes: Classes = []

    def files(self) -> dict[str, str]:
        return super().files() | ({"labels": self.labels} if self.labels else {})
