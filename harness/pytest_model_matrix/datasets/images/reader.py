"""Reading the format `images`."""

import io
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import cast

import numpy as np

from pytest_model_matrix.datasets.images import Images
from pytest_model_matrix.datasets.inputs import Array, ModelInput, fit
from pytest_model_matrix.datasets.labels import Labels, WrittenLabels, read_classes
from pytest_model_matrix.datasets.lines import filled_lines, reading, shorten
from pytest_model_matrix.datasets.pictures import SUFFIXES, open_picture, pixels_at, resized_size
from pytest_model_matrix.datasets.rows import only_input, prepare
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.errors import SetupError, suggest
from pytest_model_matrix.store.digests import key_digest
from pytest_model_matrix.store.files import replace_contents, stamp_of

# What file managers and archivers leave behind, beside names that start with a dot.
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}
_MOST_SHARED_BYTES = 1 << 30  # of one dataset, on disk until the run ends
_FILE_AND_LABEL = re.compile(r'"?(?P<file>.+?\.\w+)"?[\s,;]+"?(?P<label>[^\s,;"][^."]*(?:\.0+)?)"?')


class ImageSamples(Samples):
    def __init__(self, keys: Images, files: list[str], labels: Labels | list[int] | None) -> None:
        super().__init__(keys.path, len(files), labels)
        self._keys = keys
        self._files = files

    def read(self, indices: Sequence[int], inputs: Sequence[ModelInput]) -> list[Array]:
        keys, target = self._keys, only_input(inputs, self.source)
        pictures: list[Array] = []
        for index in indices:
            file = os.path.join(keys.path, self._files[index])
            picture = prepare(self._pixels(index, file, target)[np.newaxis], keys, target)
            pictures.append(fit(picture, target, f"{file} (see 'resize' and 'crop')"))
            if pictures[-1].shape != pictures[0].shape:
                raise SetupError(
                    f"{file} differs in size from {self._files[indices[0]]}, so they cannot share a batch: "
                    "add 'resize' and 'crop'"
                )
        return [np.concatenate(pictures)]

    def describe(self, index: int) -> str:
        return self._files[index]

    def _pixels(self, index: int, file: str, target: ModelInput) -> Array:
        if not self.decoded:
            return _read_picture(file, self._keys, target)
        shared = None
        with suppress(OSError):
            key = ascii([file, stamp_of(file, os.stat(file)), self._keys, target.shape, target.dtype])
            shared = Path(self.decoded, key_digest(key))
            return cast(Array, np.load(shared))
        pixels = _read_picture(file, self._keys, target)
        if shared and index * pixels.nbytes < _MOST_SHARED_BYTES:
            np.save(contents := io.BytesIO(), pixels)
            with suppress(OSError):
                shared.parent.mkdir(exist_ok=True)
                replace_contents(shared, contents.getvalue())
        return pixels


def open_samples(keys: Images) -> Samples:
    folder = Path(keys.path)
    if not folder.is_dir():
        raise SetupError(f"{folder}: the format 'images' needs a folder, but this is a file")
    with reading(keys.path, "a folder of pictures"):
        if keys.labels:
            return ImageSamples(keys, *_listed(folder, keys.labels, read_classes(keys.classes)))
        return ImageSamples(keys, *_by_folder(folder, read_classes(keys.classes)))


def _listed(folder: Path, listing: str, classes: list[str]) -> tuple[list[str], Labels]:
    files, labels = [], []
    for line in filled_lines(listing):
        place = f"{listing}:{line.number}"
        match = _FILE_AND_LABEL.fullmatch(line.text.strip())
        if match is None:
            raise SetupError(f"{place}: expected 'file label', as in 'cat.jpg 3', not {shorten(line.text)!r}")
        name = PurePosixPath(match["file"].replace("\\", "/"))
        # Only what lies in the folder counts towards the dataset's digest.
        if name.is_absolute() or ".." in name.parts:
            raise SetupError(f"{place}: {name} must be relative to 'path', and inside it")
        if not os.path.isfile(folder / name):
            raise SetupError(f"{place}: there is no file {shorten(str(name))} in {folder}")
        files.append(str(name))
        labels.append((place, match["label"]))
    return files, WrittenLabels(lambda: labels, classes)


def _by_folder(folder: Path, classes: list[str]) -> tuple[list[str], list[int] | None]:
    entries = _entries(folder)
    names = [entry.name for entry in entries if entry.is_dir()]
    loose = [entry.name for entry in entries if _is_picture(entry)]
    pictures = {name: _pictures_under(folder / name, name) for name in names}
    if not any(pictures.values()):
        if classes and loose:
            raise SetupError(f"{folder}: 'classes' is given, but there are no class folders and no 'labels'")
        return loose, None
    if loose:
        raise SetupError(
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
            raise SetupError(f"{folder}: the folder {name!r} is not one of 'classes'{suggest(name, classes)}")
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


def _read_picture(file: str, keys: Images, target: ModelInput) -> Array:
    """[channels, height, width]"""
    picture = open_picture(file, keys, target)
    pixels = pixels_at(picture, resized_size(picture.size, keys.resize), keys, target)
    if keys.crop:
        pixels = _centre(pixels, keys.crop[0], keys.crop[-1], file)
    return pixels.transpose(2, 0, 1)


def _centre(pixels: Array, height: int, width: int, file: str) -> Array:
    spare_rows, spare_columns = pixels.shape[0] - height, pixels.shape[1] - width
    if min(spare_rows, spare_columns) < 0:
        raise SetupError(
            f"{file}: at {pixels.shape[0]} by {pixels.shape[1]} it is smaller than 'crop' "
            f"({height} by {width}); 'resize' can enlarge it"
        )
    top, left = round(spare_rows / 2), round(spare_columns / 2)
    return pixels[top : top + height, left : left + width]
