"""The keys that the formats share."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from pytest_model_matrix.keys import FilePath, KeyProblem, Keys, doc

Size = Annotated[int, Meta(ge=1)]


class DatasetKeys(Keys, frozen=True, kw_only=True, tag_field="format"):
    library: ClassVar[str] = ""  # a package whose next version may read the same files in another way

    path: Annotated[FilePath, doc("The file or folder that holds the samples.")]

    def files(self) -> dict[str, str]:
        """The files and folders that it reads, by the key that names each."""
        return {"path": self.path}


class TokenizerKeys(DatasetKeys, frozen=True, kw_only=True):
    library = "tokenizers"

    tokenizer: Annotated[FilePath, doc("A tokenizer.json, or a WordPiece vocab.txt.")]
    lowercase: Annotated[
        bool | None, doc("For a vocab.txt. By default, true unless its words have capitals.")
    ] = None

    def files(self) -> dict[str, str]:
        return super().files() | {"tokenizer": self.tokenizer}


class PixelKeys(DatasetKeys, frozen=True, kw_only=True):
    """A value becomes `(value / scale - mean) / std`."""

    scale: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        doc("A divisor. By default 255 for the 8-bit pixels of `idx` and `images`, else 1."),
    ] = None
    mean: Annotated[list[float], doc("Subtracted after scaling: one value, or one for each channel.")] = []
    std: Annotated[list[float], doc("Divides last: one value, or one for each channel.")] = []
    layout: Annotated[Literal["NCHW", "NHWC"], doc("The order of axes that the model takes.")] = "NCHW"

    def __post_init__(self) -> None:
        if 0 in self.std:
            raise KeyProblem("std", "'std' is a divisor, so it cannot be 0")


class BytePixelKeys(PixelKeys, frozen=True, kw_only=True):
    labels: Annotated[FilePath | None, doc("The file of labels.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale is None and any(value > 1 for value in (*self.mean, *self.std)):
            raise KeyProblem(
                "mean" if self.mean else "std",
                "pixels are first divided by 255, but 'mean' or 'std' is above 1: "
                "add 'scale: 1' for pixels from 0 to 255, or 'scale: 255' to confirm",
            )

    def files(self) -> dict[str, str]:
        return super().files() | ({"labels": self.labels} if self.labels else {})


class PictureKeys(BytePixelKeys, frozen=True, kw_only=True):
    library = "PIL"

    resize: Annotated[list[Size], doc("The shorter side, or [height, width].")] = []
    interpolation: Annotated[
        Literal["nearest", "bilinear", "bicubic", "lanczos"], doc("The filter that resizes.")
    ] = "bilinear"
    classes: Annotated[list[str], doc("Class names in the model's order.")] = []

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sides("resize", self.resize)
        check_classes(self.classes)


def check_sides(key: str, sizes: list[int]) -> None:
    if len(sizes) > 2:
        raise KeyProblem(key, f"{key!r} is one size, or [height, width]")


def check_classes(classes: list[str]) -> None:
    if len(set(classes)) < len(classes):
        raise KeyProblem("classes", "'classes' names a class twice")
