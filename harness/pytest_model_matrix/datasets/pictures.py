"""Decoding and resizing a picture file."""

import numpy as np

from pytest_model_matrix.datasets.inputs import Array, ModelInput
from pytest_model_matrix.datasets.keys import PictureKeys
from pytest_model_matrix.errors import SetupError, needs_extra

with needs_extra("images", "Pillow"):
    from PIL import Image, ImageOps

# HEIC is here so that such a picture is refused rather than passed over as a stray file.
SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"}
    | {".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
# Pillow goes by a file's contents, and would hand PostScript to Ghostscript.
_FORMATS = sorted({name for suffix, name in Image.registered_extensions().items() if suffix in SUFFIXES})
_MAX_16_BIT = 65535


def open_picture(file: str, keys: PictureKeys, target: ModelInput) -> Image.Image:
    """Upright, and grey or in colour as the model takes it."""
    channels = target.shape[-1 if keys.layout == "NHWC" else 1] if len(target.shape) == 4 else None
    grey = channels == 1 or 2 <= len(target.shape) <= 3
    try:
        with Image.open(file, formats=_FORMATS) as stored:
            return _eight_bit(ImageOps.exif_transpose(stored)).convert("L" if grey else "RGB")
    except Exception as error:  # Pillow's decoders raise errors of many types on a damaged file
        raise SetupError(f"{file}: cannot be read as a picture: {error}") from None


def resized_size(size: tuple[int, int], resize: list[int]) -> tuple[int, int]:
    """Width and height, as the key `resize` makes them."""
    if len(resize) != 1:
        return (resize[1], resize[0]) if resize else size
    width, height = size
    return width * resize[0] // min(size), height * resize[0] // min(size)


def pixels_at(picture: Image.Image, size: tuple[int, int], keys: PictureKeys) -> Array:
    """[height, width, channels]"""
    return np.atleast_3d(np.asarray(picture.resize(size, Image.Resampling[keys.interpolation.upper()])))


def _eight_bit(picture: Image.Image) -> Image.Image:
    if picture.mode == "P":
        return picture.convert("RGBA")
    if picture.mode[0] not in "IF":
        return picture
    # Pillow's own conversion clips 16-bit values at 255, which leaves a white picture.
    values = np.asarray(picture)
    if picture.mode == "F" or values.min() < 0 or values.max() > _MAX_16_BIT:
        raise ValueError("32-bit pixels do not say which value is white; save it with 8 or 16 bits")
    return Image.fromarray(np.rint(values / (_MAX_16_BIT / 255)).astype(np.uint8))
