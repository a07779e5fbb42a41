"""The files under a folder, and the datasets that they might form."""

import json
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_model_matrix.datasets.coco import Coco
from pytest_model_matrix.datasets.conll import Conll
from pytest_model_matrix.datasets.corpus import Corpus
from pytest_model_matrix.datasets.idx import Idx
from pytest_model_matrix.datasets.image_bin import ImageBin
from pytest_model_matrix.datasets.images import Images
from pytest_model_matrix.datasets.inputs import ModelInput
from pytest_model_matrix.datasets.keys import DatasetKeys
from pytest_model_matrix.datasets.labels import LABEL_NAMES
from pytest_model_matrix.datasets.npz import Npz
from pytest_model_matrix.datasets.tensor_lines import TensorLines
from pytest_model_matrix.datasets.text import Text

_NOT_THE_USERS = {"node_modules", "site-packages", "__pycache__", "__MACOSX"}
_PICTURES = (".jpg", ".jpeg", ".png")
_TABLES = (".csv", ".tsv", ".jsonl")
_TEXT_COLUMNS = (
    ["text_a", "text_b"],
    ["sentence1", "sentence2"],
    ["premise", "hypothesis"],
    ["text"],
    ["text_a"],
    ["sentence"],
)
_TENSOR_LINE = re.compile(rb"\s*1( \d+)*:")
_SCORED_PAIR = re.compile(rb"[^\n]+[,\t][^\n]+[,\t][-0-9.]+\r?\n")  # with no header above it
_CONLL = re.compile(r"conll|\.(iob2?|bio)$")
_ANNOTATIONS = re.compile(r".*(instances|annotations).*\.json")
_NOT_PROSE = re.compile(r"vocab|merges|label|classes|requirements|licen[cs]e|readme|cmakelists")
_WINDOWS = (512, 64)  # the second is for a short text, or a model with few positions
_DETR_RESIZE = 800
_IMAGENET_MEAN, _IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_IMAGENET_SIDE, _IMAGENET_RESIZE = 224, 256


def find_files(root: Path) -> list[Path]:
    """In a fixed order, leaving out hidden folders and Python environments."""
    found = []
    for folder, folders, files in os.walk(root):
        folders[:] = [
            name
            for name in sorted(folders)
            if name[0] != "." and name not in _NOT_THE_USERS and not Path(folder, name, "pyvenv.cfg").exists()
        ]
        found += [Path(folder, name) for name in sorted(files) if name[0] != "."]
    return [file for file in found if file.is_file()]


def shared_depth(first: Path, second: Path) -> int:
    return len(Path(os.path.commonpath([first, second])).parts)


def candidates(
    root: Path, files: Sequence[Path], model: Path, inputs: Sequence[ModelInput]
) -> Iterator[DatasetKeys]:
    """Guesses from names and first bytes. Only running the model on one tells whether it fits."""
    tokenizers = [file for file in files if file.name in ("tokenizer.json", "vocab.txt")]
    tokenizer = max(tokenizers, key=lambda file: shared_depth(file, model), default=None)
    takes_tokens = all(it.dtype.kind == "i" for it in inputs)
    shape = inputs[0].shape[1:]
    for file in files:
        path, name = str(file), file.name.lower()
        if name.endswith(".npz"):
            yield from _npz(path, inputs)
        elif name.endswith(".bin") and all(shape) and shape:
            yield ImageBin(path=path, shape=[size for size in shape if size])
        elif "idx3" in name:
            labels = file.with_name(file.name.replace("images", "labels").replace("idx3", "idx1"))
            yield Idx(path=path, labels=str(labels) if labels in files else None, scale=255)
        elif name.endswith(_TABLES) and tokenizer and takes_tokens:
            yield from _tables(path, str(tokenizer))
        elif _CONLL.search(name) and tokenizer and takes_tokens:
            yield Conll(path=path, tokenizer=str(tokenizer), classes=_class_names(model, files))
        elif _ANNOTATIONS.fullmatch(name) and len(shape) == 3:
            yield from _coco(file, files, shape)
        elif name.endswith(".txt") and _TENSOR_LINE.match(_first_bytes(file)):
            yield from (
                TensorLines(path=path, labels=labels)
                for labels in _label_files(file.parent, files, file.stem)
            )
        elif (
            name.endswith((".txt", ".raw", ".tokens"))
            and not _NOT_PROSE.search(name)
            and tokenizer
            and takes_tokens
        ):
            windows = shape[:1] if shape and shape[0] else _WINDOWS
            yield from (Corpus(path=path, tokenizer=str(tokenizer), window=it) for it in windows if it)
    if len(shape) == 3 and all(shape):
        yield from _picture_folders(root, files, [size for size in shape if size])


def _tables(path: str, tokenizer: str) -> Iterator[Text]:
    for columns in _TEXT_COLUMNS:
        yield from (Text(path=path, text=columns, label=it, tokenizer=tokenizer) for it in (None, "score"))
    if _SCORED_PAIR.match(_first_bytes(Path(path))):
        yield Text(
            path=path, columns=["a", "b", "score"], text=["a", "b"], label="score", tokenizer=tokenizer
        )


def _class_names(model: Path, files: Sequence[Path]) -> list[str]:
    """From the config.json that optimum writes beside a model."""
    configs = [it for it in files if it.name == "config.json"]
    try:
        names = json.loads(max(configs, key=lambda it: shared_depth(it, model)).read_bytes())["id2label"]
        return [str(names[str(number)]) for number in range(len(names))]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _coco(annotations: Path, files: Sequence[Path], shape: Sequence[int | None]) -> Iterator[Coco]:
    """As DETR is fed where the model leaves the size open, and else as YOLO is."""
    size = [side for side in shape[1:] if side]
    for folder in sorted({file.parent for file in files if file.name.lower().endswith(_PICTURES)}):
        plain = Coco(path=str(folder), labels=str(annotations), resize=size or [_DETR_RESIZE])
        yield (
            replace(plain, letterbox=True) if size else replace(plain, mean=_IMAGENET_MEAN, std=_IMAGENET_STD)
        )


def _npz(path: str, inputs: Sequence[ModelInput]) -> Iterator[Npz]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            headers = [archive.open(name).read(128) for name in archive.namelist() if name != "labels.npy"]
    except (OSError, RuntimeError, zipfile.BadZipFile):
        return
    labels = None if "labels" in names else next((name for name in LABEL_NAMES if name in names), None)
    holds_pixels = any(b"|u1" in header for header in headers)
    to_floats = len(inputs) == 1 and inputs[0].dtype.kind == "f"
    yield Npz(path=path, labels=labels, scale=255 if holds_pixels and to_floats else None)


def _picture_folders(root: Path, files: Sequence[Path], shape: list[int]) -> Iterator[Images]:
    channels_last = shape[2] in (1, 3) and shape[0] not in (1, 3)
    size = shape[:2] if channels_last else shape[1:]
    like_imagenet = shape == [3, _IMAGENET_SIDE, _IMAGENET_SIDE]
    holders = sorted({file.parent for file in files if file.name.lower().endswith(_PICTURES)})
    parents = [folder.parent for folder in holders if folder != root]
    of_classes = sorted({folder for folder in parents if parents.count(folder) > 1})
    for folder in [*of_classes, *(it for it in holders if it.parent not in of_classes)]:
        for labels in _label_files(folder, files):
            yield Images(
                path=str(folder),
                labels=labels,
                resize=[_IMAGENET_RESIZE] if like_imagenet else size,
                crop=[_IMAGENET_SIDE] if like_imagenet else [],
                mean=_IMAGENET_MEAN if like_imagenet else [],
                std=_IMAGENET_STD if like_imagenet else [],
                layout="NHWC" if channels_last else "NCHW",
            )


def _label_files(folder: Path, files: Sequence[Path], like: str = "") -> list[str | None]:
    """Those in the folder, the names that start with `like` first, and then none."""
    found = [it for it in files if "label" in it.name.lower() and it.parent == folder]
    found.sort(key=lambda file: not file.name.startswith(like))
    return [*map(str, found), None]


def _first_bytes(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(1000)
    except OSError:
        return b""
