"""`coco`: a folder of pictures, and their objects in a file such as instances_val2017.json."""

from typing import Annotated

from pytest_model_matrix.datasets.keys import PictureKeys
from pytest_model_matrix.keys import FilePath, KeyProblem, doc


class Coco(PictureKeys, frozen=True, kw_only=True, tag="coco"):
    labels: Annotated[FilePath, doc("The annotations, in COCO's JSON.")]
    letterbox: Annotated[
        bool, doc("Keep the proportions, and pad with grey to the size in 'resize', as for YOLO.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.letterbox and not self.resize:
            raise KeyProblem("letterbox", "'letterbox' needs the size to pad to, under 'resize'")
