"""The keys of an entry under `datasets`: one type for each `format`."""

from typing import Annotated, Literal

from msgspec import Meta

from harness.matrix.fields import FilePath, KeyProblem, Keys, doc, role

Size = Annotated[int, Meta(ge=1)]


class DatasetKeys(Keys, frozen=True, kw_only=True, tag_field="format"):
    path: Annotated[FilePath, doc("The file or folder that holds the samples.")]

    def files(self) -> dict[str, str]:
        """The files and folders that it reads, by the key that names each."""
        return {"path": self.path}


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


class Npz(PixelKeys, frozen=True, kw_only=True, tag="npz"):
    labels: Annotated[str | None, doc("The name of the array of labels, if it is not 'labels'.")] = None


class ImageBin(PixelKeys, frozen=True, kw_only=True, tag="image_bin"):
    shape: Annotated[list[Size], doc("One image as stored, channels first. Default: [3, 224, 224].")] = []

    @property
    def image_shape(self) -> tuple[int, ...]:
        return tuple(self.shape or (3, 224, 224))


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


class Idx(BytePixelKeys, frozen=True, kw_only=True, tag="idx"):
    pass


class Images(BytePixelKeys, frozen=True, kw_only=True, tag="images"):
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
        _check_classes(self.classes)


class TensorLines(DatasetKeys, frozen=True, kw_only=True, tag="tensor_lines"):
    labels: Annotated[FilePath | None, doc("A file with one integer a line.")] = None

    def files(self) -> dict[str, str]:
        return super().files() | ({"labels": self.labels} if self.labels else {})


class Text(DatasetKeys, frozen=True, kw_only=True, tag="text"):
    tokenizer: Annotated[FilePath, doc("A tokenizer.json, or a WordPiece vocab.txt.")]
    text: Annotated[list[str], doc("The column of text, or two for pairs. Default: 'text'.")] = []
    label: Annotated[str | None, doc("The column of labels. Default: 'label', if there is one.")] = None
    classes: Annotated[list[str], doc("Class names in the model's order, for labels that are words.")] = []
    max_length: Annotated[
        Size | None, doc("Longer samples are cut to this many tokens. Default: the tokenizer's, else 512.")
    ] = None
    quoted: Annotated[
        bool | None, doc("Whether quotes around a field are syntax, as in CSV. Rarely needed, for TSV.")
    ] = None
    lowercase: Annotated[
        bool | None, doc("For a vocab.txt. By default, true unless its words have capitals.")
    ] = None

    def __post_init__(self) -> None:
        if len(self.text) > 2:
            raise KeyProblem("text", "'text' names one column, or two for pairs")
        _check_classes(self.classes)

    def files(self) -> dict[str, str]:
        return super().files() | {"tokenizer": self.tokenizer}


def _check_classes(classes: list[str]) -> None:
    if len(set(classes)) < len(classes):
        raise KeyProblem("classes", "'classes' names a class twice")


Dataset = Annotated[Npz | ImageBin | Idx | Images | TensorLines | Text, role("dataset")]
