"""`images`: picture files, in a folder for each class or named by a list of labels."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from harness.errors import Failure, suggest
from harness.inference.datasets.inputs import Array, ModelInput, fit
from harness.inference.datasets.lines import ClassNumbers, filled_lines, shorten
from harness.inference.datasets.pictures import SUFFIXES, read_picture
from harness.inference.datasets.pixels import only_input, prepare
from harness.inference.datasets.rows import reading
from harness.inference.datasets.samples import Samples
from harness.matrix.keys.datasets import Images

# What file managers and archivers leave behind, beside names that start with a dot.
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}
_FILE_AND_LABEL = re.compile(r'"?(?P<file>.+?\.\w+)"?[\s,;]+"?(?P<label>[^\s,;"][^."]*(?:\.0+)?)"?')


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
