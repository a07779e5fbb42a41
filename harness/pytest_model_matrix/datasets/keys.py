"""The keys that the formats share."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from pytest_model_matrix.keys import FilePath, KeyProblem, Keys, doc

Size = Annotated[int, Meta(ge=1)]
Classes = Annotated[
    list[str] | FilePath, doc("Class names in the model's order: a list, or a file with a name on each line.")
]
Columns = Annotated[list[str], doc("Names for the columns of a table that has no header row.")]
LabelColumn = Annotated[str | None, doc("The column of labels. Default: 'label', if there is one.")]


class Fill(Keys, frozen=True, kw_only=True):
    """An input that is the same for every sample, such as a first state or a sampling rate."""

    fill: Annotated[int | float | bool, doc("The value of every element.")]
    shape: Annotated[
        list[Annotated[int, Meta(ge=0)] | Literal["batch"]] | None,
        doc("Such as [2, batch, 128], where the model leaves more than the batch open."),
    ] = None


class DatasetKeys(Keys, frozen=True, kw_only=True, omit_defaults=True, tag_field="format"):
    library: ClassVar[str] = ""  # a package whose next version may read the same files in another way
    has_named_arrays: ClassVar[bool] = False

    path: Annotated[FilePath, doc("The file or folder that holds the samples.")]
    inputs: Annotated[
        dict[str, str | Fill], doc("For a model's input: the name of its array or column, or {fill: VALUE}.")
    ] = {}
    label_offset: Annotated[
        int, doc("Added to each class number, as for a model with a background class.")
    ] = 0

    def __post_init__(self) -> None:
        for name, source in self.inputs.items():
            if isinstance(source, str) and not self.has_named_arrays:
                raise KeyProblem(
                    "inputs", f"this format names no arrays, so {name!r} takes only {{fill: VALUE}}"
                )
        classes = getattr(self, "classes", [])
        if isinstance(classes, list) and len(set(classes)) < len(classes):
            raise KeyProblem("classes", "'classes' names a class twice")

    def files(self) -> dict[str, str]:
        """The files and folders that it reads, by the key that names each."""
        classes = getattr(self, "classes", [])
        return {"path": self.path} | ({"classes": classes} if isinstance(classes, str) else {})


class TokenizerKeys(DatasetKeys, frozen=True, kw_only=True):
    library = "tokenizers"
    has_named_arrays = True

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
        doc("A divisor of the stored values. By default white for pictures (255 or 65535), else 1."),
    ] = None
    mean: Annotated[list[float], doc("Subtracted after scaling: one value, or one for each channel.")] = []
    std: Annotated[list[float], doc("Divides last: one value, or one for each channel.")] = []
    layout: Annotated[Literal["NCHW", "NHWC"], doc("The order of axes that the model takes.")] = "NCHW"
    channels: Annotated[
        Literal["RGB", "BGR"], doc("The order that the model takes, and that 'mean' and 'std' are in.")
    ] = "RGB"

    def __post_init__(self) -> None:
        super().__post_init__()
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
    classes: Classes = []

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sides("resize", self.resize)


def check_sides(key: str, sizes: list[int]) -> None:
    if len(sizes) > 2:
        raise KeyProblem(key, f"{key!r} is one size, or [height, width]")
