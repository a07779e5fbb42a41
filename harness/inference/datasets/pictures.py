"""From a picture file to upright 8-bit pixels of the size asked for."""

import numpy as np

from harness.errors import Failure
from harness.inference.datasets.inputs import Array
from harness.inference.libraries import needs_extra
from harness.matrix.keys.datasets import Images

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


def read_picture(file: str, keys: Images, grey: bool) -> Array:
    """[channels, height, width]"""
    try:
        with Image.open(file, formats=_FORMATS) as stored:
            picture = _eight_bit(ImageOps.exif_transpose(stored)).convert("L" if grey else "RGB")
    except Exception as error:  # Pillow's decoders raise errors of many types on a damaged file
        raise Failure(f"{file}: cannot be read as a picture: {error}") from None
    if keys.resize:
        size = _resized(picture.size, keys.resize)
        picture = picture.resize(size, Image.Resampling[keys.interpolation.upper()])
    pixels = np.atleast_3d(np.asarray(picture))
    if keys.crop:
        pixels = _centre(pixels, keys.crop[0], keys.crop[-1], file)
    return pixels.transpose(2, 0, 1)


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


def _resized(size: tuple[int, int], resize: list[int]) -> tuple[int, int]:
    if len(resize) == 2:
        return resize[1], resize[0]
    width, height = size
    return width * resize[0] // min(size), height * resize[0] // min(size)


def _centre(pixels: Array, height: int, width: int, file: str) -> Array:
    spare_rows, spare_columns = pixels.shape[0] - height, pixels.shape[1] - width
    if min(spare_rows, spare_columns) < 0:
        raise Failure(
            f"{file}: at {pixels.shape[0]} by {pixels.shape[1]} it is smaller than 'crop' "
            f"({height} by {width}); 'resize' can enlarge it"
        )
    top, left = round(spare_rows / 2), round(spare_columns / 2)
    return pixels[top : top + height, left : left + width]
