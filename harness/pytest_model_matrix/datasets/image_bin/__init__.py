"""`image_bin`: an int64 count, the float32 images, then the int64 labels, all little-endian."""

from typing import Annotated

from pytest_model_matrix.datasets.keys import PixelKeys, Size
from pytest_model_matrix.keys import doc


class ImageBin(PixelKeys, frozen=True, kw_only=True, tag="image_bin"):
    shape: Annotated[list[Size], doc("One image as stored, channels first. Default: [3, 224, 224].")] = []

    @property
    def image_shape(self) -> tuple[int, ...]:
        return tuple(self.shape or (3, 224, 224))
