"""Reading the format `images`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from pytest_model_matrix.datasets.images import Images
from pytest_model_matrix.datasets.inputs import Array, ModelInput, fit
from pytest_model_matrix.datasets.lines import ClassNumbers, filled_lines, shorten
from pytest_model_matrix.datasets.rows import only_input, prepare, reading
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.errors import Failure, needs_extra, suggest

# What file managers and archivers leave behind, beside names that start with a dot.
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}
_FILE_AND_LABEL = re.compile(r'"?(?P<file>.+?\.\w+)"?[\s,;]+"?(?P<label>[^\s,;"][^."]*(?:\.0+)?)"?')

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


class ImageSamples(Samples):
    def __init__(self, keys: Images, files: list[str], labels: list[int] | None) -> None:
        super().__init__(keys.path, len(files), None if labels is None else np.array(labels, np.int64))
        self._keys = keys
        self._files = files

    def read(self, indices: Sequence[int], inputs: Sequence[ModelInput]) -> list[Array]:
        keys, target = self._keys, only_input(inputs, self.source)
        channels = target.shape[-1 if keys.layout == "NHWC" else 1] if len(target.shape) == 4 else None
        grey = channels == 1 or 2 <= len(target.shape) <= 3
        pictures: list[Array] = []
        for index in indices:
            file = os.path.join(keys.path, self._files[index])
            picture = prepare(read_picture(file, keys, grey)[np.newaxis], keys, target)
            pictures.append(fit(picture, target, f"{file} (see 'resize' and 'crop')"))
            if pictures[-1].shape != pictures[0].shape:
                raise Failure(
                    f"{file} differs in size from {self._files[indices[0]]}, so they cannot share a batch: "
                    "add 'resize' and 'crop'"
                )
        return [np.concatenate(pictures)]

    def describe(self, index: int) -> str:
        return self._files[index]


def open_samples(keys: Images) -> Samples:
    folder = Path(keys.path)
    if not folder.is_dir():
        raise Failure(f"{folder}: the format 'images' needs a folder, but this is a file")
    with reading(keys.path, "a folder of pictures"):
        if keys.labels:
            return ImageSamples(keys, *_listed(folder, keys.labels, keys.classes))
        return ImageSamples(keys, *_by_folder(folder, keys.classes))


def _listed(folder: Path, listing: str, classes: list[str]) -> tuple[list[str], list[int]]:
    numbers = ClassNumbers(classes)
    files, labels = [], []
    for line in filled_lines(listing):
        place = f"{listing}:{line.number}"
        match = _FILE_AND_LABEL.fullmatch(line.text.strip())
        if match is None:
            raise Failure(f"{place}: expected 'file label', as in 'cat.jpg 3', not {shorten(line.text)!r}")
        name = PurePosixPath(match["file"].replace("\\", "/"))
        # Only what lies in the folder counts towards the dataset's digest.
        if name.is_absolute() or ".." in name.parts:
            raise Failure(f"{place}: {name} must be relative to 'path', and inside it")
        if not os.path.isfile(folder / name):
            raise Failure(f"{place}: there is no file {shorten(str(name))} in {folder}")
        files.append(str(name))
        labels.append(numbers.parse(match["label"], place, "; list the class names under 'classes'"))
    return files, labels


def _by_folder(folder: Path, classes: list[str]) -> tuple[list[str], list[int] | None]:
    entries = _entries(folder)
    names = [entry.name for entry in entries if entry.is_dir()]
    loose = [entry.name for entry in entries if _is_picture(entry)]
    pictures = {name: _pictures_under(folder / name, name) for name in names}
    if not any(pictures.values()):
        if classes and loose:
            raise Failure(f"{folder}: 'classes' is given, but there are no class folders and no 'labels'")
        return loose, None
    if loose:
        raise Failure(
            f"{folder}: {loose[0]} lies beside the class folders, so it has no label; "
            "move it into one, or give 'labels'"
        )
    if classes:
        numbers = {name: number for number, name in enumerate(classes)}
    elif all(name.isdecimal() and len(name) < 10 for name in names):
        numbers = {name: int(name) for name in names}
    else:
        numbers = {name: number for number, name in enumerate(names)}
    files, labels = [], []
    for name in filter(pictures.__getitem__, names):
        if name not in numbers:
            raise Failure(f"{folder}: the folder {name!r} is not one of 'classes'{suggest(name, classes)}")
        files += pictures[name]
        labels += [numbers[name]] * len(pictures[name])
    return files, labels


def _pictures_under(folder: Path, prefix: str) -> list[str]:
    found = []
    for entry in _entries(folder):
        if entry.is_dir():
            found += _pictures_under(folder / entry.name, f"{prefix}/{entry.name}")
        elif _is_picture(entry):
            found.append(f"{prefix}/{entry.name}")
    return found


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    visible = (it for it in os.scandir(folder) if it.name[0] != "." and it.name not in _SYSTEM_FOLDERS)
    return sorted(visible, key=lambda entry: entry.name)


def _is_picture(entry: os.DirEntry[str]) -> bool:
    return not entry.is_dir() and os.path.splitext(entry.name)[1].lower() in SUFFIXES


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
