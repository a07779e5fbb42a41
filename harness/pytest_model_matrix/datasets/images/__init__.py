"""`images`: picture files, in a folder for each class or named by a list of labels."""

from typing import Annotated, Literal

from pytest_model_matrix.datasets.keys import BytePixelKeys, Size, check_classes
from pytest_model_matrix.keys import KeyProblem, doc


class Images(BytePixelKeys, frozen=True, kw_only=True, tag="images"):
    library = "PIL"

    resize: Annotated[list[Size], doc("The shorter side, or [height, width].")] = []
    crop: Annotated[list[Size], doc("The centre to keep: a side, or [height, width].")] = []
    interpolation: Annotated[
        Literal["nearest", "bilinear", "bicubic", "lanczos"], doc("The filter that resizes.")
    ] = "bilinear"
    classes: Annotated[list[str], doc("Class names in the model's order. Default: the folders, sorted.")] = []

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, sizes in (("resize", self.resize), ("crop", self.crop)):
            if len(sizes) > 2:
                raise KeyProblem(key, f"{key!r} is one size, or [height, width]")
        check_classes(self.classes)
