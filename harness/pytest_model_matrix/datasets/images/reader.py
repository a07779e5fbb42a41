"""Reading the format `images`."""

import io
import os
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

import numpy as np

from pytest_model_matrix.datasets.images import Images
from pytest_model_matrix.datasets.images.picture_list import PictureList
from pytest_model_matrix.datasets.inputs import Array, ModelInput, fit
from pytest_model_matrix.datasets.labels import Labels, read_classes
from pytest_model_matrix.datasets.lines import reading
from pytest_model_matrix.datasets.pictures import SUFFIXES, open_picture, pixels_at, resized_size
from pytest_model_matrix.datasets.rows import only_input, prepare
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.datasets.table.formats import open_table, parquet_files
from pytest_model_matrix.errors import SetupError, suggest
from pytest_model_matrix.store.digests import key_digest
from pytest_model_matrix.store.files import replace_contents, stamp_of

# What file managers and archivers leave behind, beside names that start with a dot.
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}
_MOST_SHARED_BYTES = 1 << 30  # of one dataset, on disk until the run ends


class _PictureSamples(Samples):
    def __init__(self, keys: Images, count: int, labels: Labels | list[int] | None) -> None:
        super().__init__(keys.path, count, labels)
        self._keys = keys
        self._depths: dict[str, int] = {}  # a sample of each type of pixel

    @abstractmethod
    def _place(self, index: int) -> str: ...

    @abstractmethod
    def _pixels(self, index: int, target: ModelInput) -> Array: ...

    def read(self, indices: Sequence[int], inputs: Sequence[ModelInput]) -> list[Array]:
        keys, target = self._keys, only_input(inputs, self.source)
        pictures: list[Array] = []
        for index in indices:
            place, pixels = self._place(index), self._pixels(index, target)
            self._depths.setdefault(pixels.dtype.name, index)
            if keys.scale and len(self._depths) > 1:
                depths = " and ".join(f"{self.describe(at)} has {name}" for name, at in self._depths.items())
                raise SetupError(f"{self.source}: one 'scale' cannot suit every picture: {depths} pixels")
            picture = prepare(pixels[np.newaxis], keys, target)
            pictures.append(fit(picture, target, f"{place} (see 'resize' and 'crop')"))
            if pictures[-1].shape != pictures[0].shape:
                raise SetupError(
                    f"{place} differs in size from {self.describe(indices[0])}, "
                    "so they cannot share a batch: add 'resize' and 'crop'"
                )
        return [np.concatenate(pictures)]


class ParquetPictures(_PictureSamples):
    """Each is a cell of {bytes, path}, as on the Hugging Face hub, or its bytes alone."""

    def __init__(self, keys: Images, classes: list[str]) -> None:
        self._table = table = open_table(keys.path, "")
        super().__init__(keys, len(table), table.labels(keys.label, classes))
        self.likely_labels = None if self.has_labels else table.likely_labels()
        cells = zip(table.names, table.row(0, table.names), strict=True)
        found = _named_columns(keys) or [name for name, cell in cells if _contents(cell)]
        if len(set(found)) != 1:
            raise SetupError(
                f"{keys.path}: expected one column with the bytes of pictures, but found "
                + (
                    f"{', '.join(found)}: choose one with 'inputs'"
                    if found
                    else f"only {', '.join(table.names)}"
                )
            )
        self._column = found[0]

    def describe(self, index: int) -> str:
        return self._table.describe(index)

    def _place(self, index: int) -> str:
        return self._table.place(index)

    def _pixels(self, index: int, target: ModelInput) -> Array:
        contents = _contents(self._table.row(index, [self._column])[0])
        if not contents:
            raise SetupError(f"{self._place(index)}: {self._column!r} does not hold the bytes of a picture")
        return _read_picture(self._place(index), self._keys, target, contents)


class ImageSamples(_PictureSamples):
    def __init__(self, keys: Images, files: list[str], labels: Labels | list[int] | None) -> None:
        super().__init__(keys, len(files), labels)
        self._files = files

    def _place(self, index: int) -> str:
        return os.path.join(self.source, self._files[index])

    def describe(self, index: int) -> str:
        return self._files[index]

    def _pixels(self, index: int, target: ModelInput) -> Array:
        file = self._place(index)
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
    folder, classes = Path(keys.path), read_classes(keys.classes)
    if parquet_files(keys.path) and not keys.labels:
        return ParquetPictures(keys, classes)
    if not folder.is_dir():
        raise SetupError(
            f"{folder}: the format 'images' needs a folder, or Parquet with no 'labels' beside it"
        )
    if not keys.labels and (keys.label or keys.columns or _named_columns(keys)):
        raise SetupError(f"{folder}: a key names a column, but there is no list of pictures under 'labels'")
    with reading(keys.path, "a folder of pictures"):
        if keys.labels:
            listing = PictureList(keys, [it[2:] for it in _pictures_under(folder, ".")], classes)
            return ImageSamples(keys, *listing.read(keys.labels, _named_columns(keys)))
        return ImageSamples(keys, *_by_folder(folder, classes))


def _named_columns(keys: Images) -> list[str]:
    return [name for name in keys.inputs.values() if isinstance(name, str)]


def _contents(cell: object) -> bytes | None:
    contents = cell.get("bytes") if isinstance(cell, dict) else cell
    return contents if isinstance(contents, bytes) else None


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


def _read_picture(file: str, keys: Images, target: ModelInput, contents: bytes | None = None) -> Array:
    """[channels, height, width]"""
    picture = open_picture(file, keys, target, contents)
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
