"""Runs a comparison or a save in this process, as a child would."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pytest

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.errors import Failure, SetupError
from pytest_model_matrix.kinds.comparison import CompareKeys, Quant2Keys, QuantKeys
from pytest_model_matrix.kinds.comparison.run import run as run_comparison
from pytest_model_matrix.kinds.save import SaveKeys
from pytest_model_matrix.kinds.save.run import run as run_save
from pytest_model_matrix.store.cache import Cache
from support import models


@dataclass
class Judged:
    failure: str | None
    metrics: dict
    notes: list
    out: Path

    @property
    def headline(self):
        assert self.failure is not None, f"it passed: {self.metrics}"
        return self.failure.partition("\n")[0]


class Bench:
    """A folder with a cache. The keys tell the kind: compare, quant2 or quant."""

    def __init__(self, folder, cache=None):
        self.folder = folder
        self.cache = cache or folder / "cache"
        self.context = None
        self.loan_file = ""
        self.on_stage = lambda text: None

    def __truediv__(self, name):
        return self.folder / name

    def compare(self, **keys):
        keys_type = CompareKeys if "reference" in keys else Quant2Keys if "fp32_model" in keys else QuantKeys
        return self._judge(run_comparison, keys_type, keys)

    def error(self, **keys):
        """The message of a comparison that says nothing about the model."""
        with pytest.raises(SetupError) as raised:
            self.compare(**keys)
        return str(raised.value)

    def save(self, **keys):
        return self._judge(run_save, SaveKeys, keys)

    def counted(self, fp32, int8, count=50):
        """The keys of a test in which the two models get exactly so many samples right."""
        labels = np.arange(count) % models.CLASSES

        def answers(right):
            return np.where(np.arange(count) < right, labels, (labels + 3) % models.CLASSES)

        return {
            "fp32_model": models.answering_model(self / "fp32.onnx", answers(fp32)),
            "quant_model": models.answering_model(self / "int8.onnx", answers(int8), quantized=True),
            "dataset": models.save_dataset(self / "data.npz", labels, x=np.eye(count, dtype=np.float32)),
        }

    def _judge(self, run, keys_type, keys):
        if isinstance(keys.get("dataset"), Path):
            keys["dataset"] = {"format": "npz", "path": keys["dataset"]}
        out = Path(tempfile.mkdtemp(dir=self.folder))
        context = Context(name="test", root=self.folder, out=out, cache=Cache(self.cache))
        context.stage, context.loan_file = self.on_stage, str(self.loan_file)
        self.context = context
        failure = None
        try:
            run(msgspec.convert(msgspec.to_builtins(keys, enc_hook=str), keys_type), context)
        except Failure as error:
            failure = str(error)
        finally:
            context.cache.close()
        return Judged(failure, context.metrics, context.notes, out)


@dataclass
class Deep:
    """A deep float model, its QDQ form, and labelled images."""

    fp32: Path
    qdq: Path
    dataset: Path
    images: np.ndarray
    labels: np.ndarray

    @classmethod
    def build(cls, folder):
        images, labels = models.noisy_images(200)
        fp32 = models.deep_model(folder / "deep.onnx", images, labels)
        qdq = models.quantize_static(fp32, folder / "deep_qdq.onnx", {"x": images})
        return cls(fp32, qdq, models.save_dataset(folder / "images.npz", labels, x=images), images, labels)

    def keys(self, **changes):
        keys = {"fp32_model": self.fp32, "quant_model": self.qdq, "dataset": self.dataset}
        keys |= {"batch_size": 25, "acc_diff_threshold": 0.04, **changes}
        return {name: value for name, value in keys.items() if value is not None}
