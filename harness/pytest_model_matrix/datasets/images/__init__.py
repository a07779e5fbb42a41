"""`images`: picture files, in a folder for each class or named by a list of labels."""

from typing import Annotated

from pytest_model_matrix.datasets.keys import Columns, LabelColumn, PictureKeys, Size, check_sides
from pytest_model_matrix.keys import doc


class Images(PictureKeys, frozen=True, kw_only=True, tag="images"):
    has_named_arrays = True

    columns: Columns = []
    label: LabelColumn = None
    crop: Annotated[list[Size], doc("The centre to keep: a side, or [height, width].")] = []

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sides("crop", self.crop)
