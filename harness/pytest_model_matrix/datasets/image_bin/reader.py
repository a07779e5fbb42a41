"""Reading the format `image_bin`."""

import math
import os
from collections.abc import Sequence

import numpy as np

from pytest_model_matrix.datasets.image_bin import ImageBin
from pytest_model_matrix.datasets.labels import StoredLabels
from pytest_model_matrix.datasets.lines import reading
from pytest_model_matrix.datasets.rows import Rows, StoredImages
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.errors import SetupError

_PIXEL = np.dtype("<f4")
_INTEGER = np.dtype("<i8")


def open_samples(keys: ImageBin) -> Samples:
    path, shape = keys.path, keys.image_shape
    with reading(path, "image_bin"):
        size = os.path.getsize(path)
        if size < _INTEGER.itemsize:
            raise SetupError(
                f"{path}: the dataset is empty: {size} bytes cannot even hold the count of images"
            )
        count = int(np.fromfile(path, _INTEGER, count=1)[0])
        _check_size(path, size - _INTEGER.itemsize, count, shape)
        rows = Rows(path, open(path, "rb"), _INTEGER.itemsize, _PIXEL, (count, *shape))  # noqa: SIM115
    labels = StoredLabels(path, lambda: np.fromfile(path, _INTEGER, offset=rows.end))
    return StoredImages(keys, rows, labels, channels_last=False)


def _check_size(path: str, size: int, count: int, shape: Sequence[int]) -> None:
    image_bytes = math.prod(shape) * _PIXEL.itemsize
    expected = count * (image_bytes + _INTEGER.itemsize)
    if size == expected:
        return
    label_bytes = size - count * image_bytes
    values, spare = divmod(size - count * _INTEGER.itemsize, max(count, 1) * _PIXEL.itemsize)
    if not 0 <= count <= size:
        cause = "it is in another format, or cut short"
    elif 0 <= label_bytes < image_bytes + 2 * count * _INTEGER.itemsize and label_bytes % 8 == 0:
        labels = label_bytes // _INTEGER.itemsize
        more = "more" if labels > count else "fewer"
        cause = f"it holds {more} labels than samples ({labels} for {count}), or 'shape' is wrong"
    elif values > 0 and not spare:
        cause = f"its size fits images of {values} values, so check 'shape'"
    else:
        cause = "it is cut short, or 'shape' is wrong" if size < expected else "check 'shape'"
    raise SetupError(
        f"{path}: {count} images of shape {list(shape)} and their labels take {expected} bytes, "
        f"but {size} follow the count: {cause}"
    )
