"""Reading the format `coco`."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import msgspec
import numpy as np

from pytest_model_matrix.datasets.coco import Coco
from pytest_model_matrix.datasets.inputs import Array, ModelInput
from pytest_model_matrix.datasets.labels import read_classes
from pytest_model_matrix.datasets.lines import reading
from pytest_model_matrix.datasets.pictures import open_picture, pixels_at, resized_size, stored_name
from pytest_model_matrix.datasets.rows import only_input, prepare
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.errors import SetupError, suggest

_GREY = 114  # YOLO's padding


class Picture(msgspec.Struct):
    id: int | str
    file_name: str
    width: int
    height: int


class Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]  # left, top, width, height
    iscrowd: int | bool = 0


class Category(msgspec.Struct):
    id: int
    name: str = ""


class _File(msgspec.Struct):
    images: list[Picture]
    categories: list[Category]
    annotations: list[Annotation] | None = None


class CocoSamples(Samples):
    """A sample's label is its list of `Annotation`."""

    def __init__(self, keys: Coco, contents: _File) -> None:
        self._keys = keys
        self._pictures = contents.images
        self.categories = sorted(category.id for category in contents.categories)
        by_name = {category.name: category.id for category in contents.categories}
        # The category of each of the model's classes, where `classes` says. A name such as N/A has none.
        classes = read_classes(keys.classes)
        self.category_of_class = [by_name.get(name, -1) for name in classes]
        # By text, since some tools write an id as 7 in one list and as "7" in the other.
        objects: dict[str, list[Annotation]] = {str(picture.id): [] for picture in contents.images}
        known = set(self.category_of_class or self.categories)
        for annotation in contents.annotations or ():
            if annotation.category_id not in known:
                name = next((name for name, it in by_name.items() if it == annotation.category_id), None)
                fault = f"{name!r}, which is not one of 'classes'{suggest(name, classes)}" if name else None
                raise SetupError(
                    f"{keys.labels}: the picture with id {annotation.image_id} holds "
                    + (fault or f"the category {annotation.category_id}, which is not among 'categories'")
                )
            # A file cut down to some pictures often keeps the annotations of the rest.
            objects.get(str(annotation.image_id), []).append(annotation)
        labels = [objects[str(picture.id)] for picture in contents.images] if contents.annotations else None
        super().__init__(keys.path, len(contents.images), labels)

    def groups(self, indices: Sequence[int]) -> Iterator[Sequence[int]]:
        return (list(group) for _, group in itertools.groupby(indices, lambda index: self._layout(index)[0]))

    def read(self, indices: Sequence[int], inputs: Sequence[ModelInput]) -> list[Array]:
        target = only_input([it for it in inputs if it.name != "pixel_mask"], self.source)
        pixels = np.concatenate(
            [prepare(self._pixels(it, target)[np.newaxis], self._keys, target) for it in indices]
        )
        width, height = self._layout(indices[0])[0]
        # DETR's export fixes its mask's size, and scales the mask itself.
        masks = {
            it: [size or own for size, own in zip(it.shape[1:], (height, width), strict=False)]
            for it in inputs
        }
        return [pixels if it is target else np.ones((len(indices), *masks[it]), np.int64) for it in inputs]

    def in_picture(self, index: int, corners: Array) -> Array:
        """From [left, top, right, bottom] as shares of the model's input to pixels of the stored picture."""
        picture, (whole, inner, offset) = self._pictures[index], self._layout(index)
        scale = np.tile(np.divide((picture.width, picture.height), inner), 2)
        placed: Array = (corners * np.tile(whole, 2) - np.tile(offset, 2)) * scale
        return placed

    def input_size(self, index: int) -> tuple[int, int]:
        """Width and height."""
        return self._layout(index)[0]

    def describe(self, index: int) -> str:
        return self._pictures[index].file_name

    def _layout(self, index: int) -> tuple[tuple[int, int], tuple[int, int], tuple[int, int]]:
        """The size of the model's input, that of the picture in it, and where that begins."""
        picture, resize = self._pictures[index], self._keys.resize
        if not self._keys.letterbox:
            size = resized_size((picture.width, picture.height), resize)
            return size, size, (0, 0)
        scale = min(resize[-1] / picture.width, resize[0] / picture.height)
        width, height = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
        return (
            (resize[-1], resize[0]),
            (width, height),
            ((resize[-1] - width) // 2, (resize[0] - height) // 2),
        )

    def _pixels(self, index: int, target: ModelInput) -> Array:
        listed, (whole, inner, (left, top)) = self._pictures[index], self._layout(index)
        file = os.path.join(self.source, listed.file_name)
        picture = open_picture(file, self._keys, target)
        if picture.size != (listed.width, listed.height):
            raise SetupError(
                f"{file} is {picture.width} by {picture.height} pixels, but its boxes in "
                f"{self._keys.labels} are for {listed.width} by {listed.height}"
            )
        margins = (top, whole[1] - inner[1] - top), (left, whole[0] - inner[0] - left), (0, 0)
        pixels = pixels_at(picture, inner, self._keys, target)
        grey = _GREY * (257 if pixels.dtype == np.uint16 else 1)
        return np.pad(pixels, margins, constant_values=grey).transpose(2, 0, 1)


def open_samples(keys: Coco) -> Samples:
    if not os.path.isdir(keys.path):
        raise SetupError(f"{keys.path}: 'path' is the folder of pictures, and 'labels' the annotations")
    with reading(keys.labels, "COCO annotations"):
        contents = msgspec.json.decode(
            Path(keys.labels).read_text(encoding="utf-8-sig"), type=_File, strict=False
        )
    for picture in contents.images:
        name = PurePosixPath(picture.file_name.replace("\\", "/"))
        picture.file_name = stored_name(keys.path, str(name)) or ""
        # Only what lies in the folder counts towards the dataset's digest.
        if name.is_absolute() or ".." in name.parts or not picture.file_name:
            raise SetupError(f"{keys.labels}: there is no file {name} in {keys.path}")
        if min(picture.width, picture.height) < 1:
            raise SetupError(f"{keys.labels}: {name} needs its width and height")
    return CocoSamples(keys, contents)
