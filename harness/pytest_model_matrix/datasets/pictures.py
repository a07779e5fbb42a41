"""Decoding and resizing a picture file."""

import io
import os
import re
import unicodedata
from typing import Any

import numpy as np

from pytest_model_matrix.datasets.inputs import Array, ModelInput
from pytest_model_matrix.datasets.keys import PictureKeys
from pytest_model_matrix.errors import SetupError, needs_extra
from pytest_model_matrix.store.files import describe_wrong_file

with needs_extra("images", "Pillow"):
    from PIL import Image, ImageFile, ImageOps

# HEIC is here so that such a picture is refused rather than passed over as a stray file.
SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"}
    | {".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
# Pillow goes by a file's contents, and would hand PostScript to Ghostscript.
_FORMATS = sorted({name for suffix, name in Image.registered_extensions().items() if suffix in SUFFIXES})
_MAX_16_BIT = 65535


def stored_name(folder: str, name: str) -> str | None:
    """How the folder spells this file's name, if it has it. A Mac writes an accent apart from its letter."""
    forms = dict.fromkeys([name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)])
    return next((form for form in forms if os.path.isfile(os.path.join(folder, form))), None)


def open_picture(
    file: str, keys: PictureKeys, target: ModelInput, contents: bytes | None = None
) -> Image.Image:
    """Upright, and grey or in colour as the model takes it. With `contents`, `file` is only its name.

    A picture of more than 8 bits stays grey, in Pillow's mode I or F.
    """
    try:
        with Image.open(file if contents is None else io.BytesIO(contents), formats=_FORMATS) as stored:
            if _divides_stored_values(keys) and _is_rescaled_by_pillow(stored):
                raise ValueError(
                    "Pillow changes its 16-bit values as it reads them, so 'scale' cannot divide them; "
                    "leave 'scale' out to make white 1, or save the values in an npz"
                )
            picture = ImageOps.exif_transpose(stored)
            if picture.mode[0] in "IF":
                picture = _deep(np.asarray(picture), keys, target)
            if picture.mode in ("I", "F"):
                return picture
            return (picture.convert("RGBA") if picture.mode == "P" else picture).convert(
                "L" if _takes_grey(keys, target) else "RGB"
            )
    except Exception as error:  # Pillow's decoders raise errors of many types on a damaged file
        cause = describe_wrong_file(file) if os.path.isfile(file) else None
        raise SetupError(f"{file}: cannot be read as a picture: {cause or error}") from None


def resized_size(size: tuple[int, int], resize: list[int]) -> tuple[int, int]:
    """Width and height, as the key `resize` makes them."""
    if len(resize) != 1:
        return (resize[1], resize[0]) if resize else size
    width, height = size
    return width * resize[0] // min(size), height * resize[0] // min(size)


def pixels_at(picture: Image.Image, size: tuple[int, int], keys: PictureKeys, target: ModelInput) -> Array:
    """[height, width, channels]"""
    pixels = np.atleast_3d(np.asarray(picture.resize(size, Image.Resampling[keys.interpolation.upper()])))
    if picture.mode == "I":
        pixels = pixels.clip(0, _MAX_16_BIT).astype(np.uint16)
    return pixels if _takes_grey(keys, target) or pixels.shape[2] == 3 else pixels.repeat(3, axis=2)


def _takes_grey(keys: PictureKeys, target: ModelInput) -> bool:
    channels = target.shape[-1 if keys.layout == "NHWC" else 1] if len(target.shape) == 4 else None
    return channels == 1 or 2 <= len(target.shape) <= 3


def _divides_stored_values(keys: PictureKeys) -> bool:
    """`scale: 255` only confirms the default, which makes white 1 at any depth."""
    return keys.scale not in (None, 255)


def _is_rescaled_by_pillow(stored: ImageFile.ImageFile) -> bool:
    """It cuts 16-bit colour to 8 bits, and stretches a Netpbm file's own maximum."""
    arguments: Any = stored.tile[0][3] if stored.tile else ""
    if stored.format == "PPM" and isinstance(arguments, tuple) and arguments[-1] > 255:
        return bool(stored.mode != "I" or arguments[-1] != _MAX_16_BIT)
    return stored.mode[0] not in "IF" and bool(re.search(";16[BLN]", str(arguments)))


def _deep(values: Array, keys: PictureKeys, target: ModelInput) -> Image.Image:
    """Pillow's own conversion clips values at 255, which leaves a white picture."""
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > _MAX_16_BIT:
        if keys.scale is None:
            raise ValueError("32-bit pixels do not say which value is white; give it as 'scale'")
        return Image.fromarray(values.astype(np.float32))
    if not _divides_stored_values(keys) and (keys.scale or target.dtype.itemsize == 1):
        return Image.fromarray(np.rint(values / (_MAX_16_BIT / 255)).astype(np.uint8))
    return Image.fromarray(values.astype(np.int32))
