"""The work of `harness init`, in a child process: from the models and data in a folder to a matrix."""

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from onnx import NodeProto

from pytest_model_matrix.datasets.corpus import Corpus
from pytest_model_matrix.datasets.inputs import is_decoder_state, model_inputs
from pytest_model_matrix.datasets.keys import DatasetKeys, TokenizerKeys
from pytest_model_matrix.datasets.text import Text
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.matrix.names import escape
from pytest_model_matrix.models.onnx_files import load_model
from pytest_model_matrix.models.proto import all_nodes
from pytest_model_matrix.models.quantize.float_model import QUANTIZABLE_PRODUCTS, is_quantized
from pytest_model_matrix.models.sessions import open_session
from pytest_model_matrix.starter.candidates import candidates, find_files, shared_depth
from pytest_model_matrix.starter.judging import Fit, fit_of

# Words that tell the variants of one model apart.
_VARIANT = re.compile(r"q?u?int[48]|q[48]|qdq|qat|quant(ized)?|dynamic|static|fp32|float(32)?|onnx")
_FOR_TESTING = re.compile(r"test|val|dev|t10k")
_RECURRENT = ("GRU", "LSTM", "RNN")
_SEQUENCE_LENS = slice(4, 5)  # among their inputs
_BATCH_SIZE = 16
_WINDOWS = 16


@dataclass(frozen=True)
class _FoundModel:
    file: Path
    quantized: bool
    qdq: bool
    has_products: bool
    takes_tokens: bool
    beyond_evaluator: dict[str, int]  # the counts of op types that ONNX's reference evaluator cannot judge
    fits: list[Fit]  # the datasets that it runs on, likeliest first


class Starter:
    def __init__(self, root: Path) -> None:
        self.remarks: list[str] = []
        self._root = root
        self._files = find_files(root)
        self._sections: dict[str, dict[str, Any]] = {"models": {}, "datasets": {}, "tests": {}}

    def document(self) -> dict[str, Any]:
        surveyed = [self._survey(file) for file in self._files if file.suffix.lower() == ".onnx"]
        models = [model for model in surveyed if model]
        floats = [model for model in models if not model.quantized]
        originals = {it.file: self._original(it, floats) for it in models if it.quantized}
        for model in models:
            if model.quantized:
                self._test_quantized(model, originals[model.file])
            elif not (model in originals.values() and model.fits):
                self._test_float(model)
        return {"version": 1, **self._sections}

    def _survey(self, file: Path) -> _FoundModel | None:
        try:
            graph = load_model(file, weights=False).graph
            nodes = list(all_nodes(graph))
            session = open_session(file)
            inputs = [it for it in model_inputs(session.raw) if not is_decoder_state(it)]
        except (HarnessError, OSError) as error:
            cause = str(error).splitlines()[0].replace(f"{self._root}{os.sep}", "")
            self.remarks.append(f"left out {file.relative_to(self._root)}: {cause}")
            return None
        guesses = candidates(self._root, self._files, file, inputs) if inputs else ()
        tables = {it.input[0] for it in nodes if it.op_type.startswith("Gather")}
        tables |= {it.input[0] for it in nodes if it.op_type == "DequantizeLinear" and it.output[0] in tables}
        vocabularies = {
            it.dims[0] for it in graph.initializer if it.name in tables and _is_embedding(it.dims)
        }
        fits = [fit for keys in guesses if (fit := fit_of(keys, session, vocabularies))]
        fits.sort(key=lambda fit: _rank(fit, file, self._root), reverse=True)
        op_types = Counter(node.op_type for node in nodes)
        return _FoundModel(
            file=file,
            quantized=any(map(is_quantized, nodes)),
            qdq="QuantizeLinear" in op_types and not any(it.startswith("QLinear") for it in op_types),
            has_products=not QUANTIZABLE_PRODUCTS.isdisjoint(op_types),
            takes_tokens=all(it.dtype.kind == "i" for it in inputs),
            beyond_evaluator={it.op_type: op_types[it.op_type] for it in nodes if _is_beyond_evaluator(it)},
            fits=fits,
        )

    def _original(self, quantized: _FoundModel, floats: list[_FoundModel]) -> _FoundModel | None:
        """The float model whose path has the same words, variants aside; else the nearest of that name."""
        words = self._words(quantized.file)
        name = self._words(self._root / quantized.file.name)
        matches = [it for it in floats if self._words(it.file) == words]
        if not matches and name != ["model"]:
            matches = [it for it in floats if self._words(self._root / it.file.name) == name]
        return max(matches, key=lambda it: shared_depth(it.file, quantized.file), default=None)

    def _words(self, file: Path) -> list[str]:
        words = re.split(r"[\W_]+", str(file.relative_to(self._root)).lower())
        return [word for word in words if word and not _VARIANT.fullmatch(word)]

    def _test_quantized(self, model: _FoundModel, original: _FoundModel | None) -> None:
        name, path = self._name(model.file), self._relative(model.file)
        if original and model.fits:
            self._compare(name, model, quantized=path, fp32=self._relative(original.file))
        elif model.qdq and model.fits:
            self._compare(name, model, quantized=path, fp32=None)
        else:
            self._add("tests", f"{name}_save", {"kind": "save", "quant_model": path})
            missing = "no float model of that name" if model.fits else "no dataset that fits"
            self.remarks.append(f"{model.file.name}: found {missing}, so its accuracy is not tested")

    def _test_float(self, model: _FoundModel) -> None:
        name, path = self._name(model.file), self._relative(model.file)
        if not (model.fits and model.has_products):
            self._test_on_random_inputs(model)
            return
        quantize: dict[str, Any] = {"model": path, "method": "dynamic"}
        if not model.takes_tokens:
            data = max(model.fits, key=lambda fit: "calib" in Path(fit.keys.path).name.lower())
            quantize = {"model": path, "calibration": self._add_dataset(data.keys), "per_channel": True}
        derived = self._add("models", f"{name}_int8", {"quantize": quantize})
        self._compare(derived, model, quantized=derived, fp32=path)

    def _test_on_random_inputs(self, model: _FoundModel) -> None:
        test: dict[str, Any] = {"kind": "parity", "model": self._relative(model.file), "iterations": 1}
        reference = "ONNX's reference"
        if ops := model.beyond_evaluator:
            test |= {"kind": "graph", "passes": ["basic"], "expect": {"ops": ops}}
            reference = f"itself unoptimized ({reference} cannot judge its {', '.join(ops)})"
        self._add("tests", f"{self._name(model.file)}_{test['kind']}", test)
        missing = "nothing to quantize" if model.fits else "no dataset that fits"
        self.remarks.append(f"{model.file.name}: found {missing}, so it is only compared with {reference}")

    def _compare(self, name: str, model: _FoundModel, quantized: str, fp32: str | None) -> None:
        fit = model.fits[0]
        test: dict[str, Any] = {"kind": "quant"}
        if fp32:
            test = {"kind": "nlp" if model.takes_tokens else "quant2", "fp32_model": fp32}
        test |= {"quant_model": quantized, "dataset": self._add_dataset(fit.keys), "batch_size": _BATCH_SIZE}
        if isinstance(fit.keys, Corpus):  # a window's logits may take 100 MB
            test |= {"batch_size": 1, "batch_num": _WINDOWS}
        self._add("tests", name, test | fit.settings)

    def _name(self, file: Path) -> str:
        if self._words(self._root / file.name) not in ([], ["model"]):
            return file.stem
        folders = [part for part in file.parent.relative_to(self._root).parts if part != "onnx"]
        return "_".join([*folders[-2:], file.stem])

    def _add_dataset(self, keys: DatasetKeys) -> str:
        unset: tuple[object, ...] = (None, [], "NCHW", "bilinear", False)
        settings: dict[str, Any] = dict.fromkeys(["format", "path"])  # these read best first
        settings |= {key: value for key, value in msgspec.to_builtins(keys).items() if value not in unset}
        settings |= {key: self._relative(Path(path)) for key, path in keys.files().items()}
        name = self._add("datasets", Path(keys.path).name.partition(".")[0], settings)
        remark = f"{name}: how its samples are prepared is a guess; check it against the model's training"
        if (
            isinstance(keys, TokenizerKeys) or "scale" in settings or "resize" in settings
        ) and remark not in self.remarks:
            self.remarks.append(remark)
        return name

    def _add(self, section: str, wish: str, value: Any) -> str:
        """The name under which the section now holds the value."""
        entries = self._sections[section]
        for name, existing in entries.items():
            if existing == value:
                return name
        stem = re.sub(r"[^A-Za-z0-9]+", "_", wish).strip("_") or section.removesuffix("s")
        numbered = (f"{stem}_{number}" for number in range(2, len(entries) + 3))
        name = next(it for it in (stem, *numbered) if it not in entries)
        entries[name] = value
        return name

    def _relative(self, file: Path) -> str:
        return escape(file.relative_to(self._root).as_posix())


def _is_beyond_evaluator(node: NodeProto) -> bool:
    """It lacks onnxruntime's own operators, and ignores the lengths of sequences."""
    has_lengths = node.op_type in _RECURRENT and any(node.input[_SEQUENCE_LENS])
    return has_lengths or node.domain.startswith("com.microsoft")


def _is_embedding(shape: Sequence[int]) -> bool:
    return len(shape) == 2 and shape[0] > shape[1]


def _rank(fit: Fit, model: Path, root: Path) -> tuple[bool, int, bool, bool]:
    path = Path(fit.keys.path)
    return (
        fit.is_scored,
        shared_depth(path, model),
        not isinstance(fit.keys, Text),  # any model of tokens runs on these, but few fit a file of tags
        bool(_FOR_TESTING.search(str(path.relative_to(root)).lower())),
    )


def main() -> None:
    draft = Starter(Path(sys.argv[1]))
    json.dump({"document": draft.document(), "remarks": draft.remarks}, sys.stdout)
