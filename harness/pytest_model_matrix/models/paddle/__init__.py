"""Paddle inference models: how their files are laid out, and what a conversion leaves in the cache."""

import os
from pathlib import Path

from msgspec import Struct

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.keys import Keys

_PROGRAMS = ("__model__", "model")
_COMBINED = ("params", "__params__")

# Beside the ONNX file of a QAT model, which is the graph to deploy, lie these other forms of it.
FAKE_QUANT = ".paddle-fake-quant.onnx"  # Paddle's roundings and no others, in float
PLAIN_QDQ = ".paddle-qdq.onnx"  # before ConvInteger took the place of any Conv


class Conversion(Keys, frozen=True, kw_only=True):
    path: str


class PaddleFiles(Struct, frozen=True):
    program: Path
    params: Path | None  # None where each tensor has its own file, beside the program

    @property
    def name(self) -> str:
        """What its ONNX file is called, and so what messages call it."""
        return self.program.stem if self.program.suffix else self.program.parent.name


def is_paddle_model(path: str) -> bool:
    return not path.endswith(".onnx") and bool(_programs(Path(path)))


def paddle_files(path: str) -> PaddleFiles:
    program, *others = _programs(Path(path))
    if others:
        names = " and ".join(it.name for it in (program, *others))
        raise SetupError(f"{path} holds several Paddle models, {names}; name the file of one")
    if program.suffix == ".json":
        raise SetupError(
            f"{program} is in Paddle 3's JSON format, which cannot be read; "
            "export it with FLAGS_enable_pir_api=0, which writes a .pdmodel"
        )
    if program.suffix:
        return PaddleFiles(program, program.with_suffix(".pdiparams"))
    return PaddleFiles(program, _combined(program))


def other_form(file: Path, form: str) -> Path | None:
    """That form of a converted QAT model. None for a model that does not have it."""
    other = file.with_name(file.stem + form)
    return other if os.path.isfile(other) else None


def _programs(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path] if _is_program(path) else []
    found = [*(path / name for name in _PROGRAMS), *sorted(path.glob("*.pdmodel"))]
    return [*filter(_is_program, found)] or [*filter(_is_program, sorted(path.glob("*.json")))]


def _is_program(file: Path) -> bool:
    if not os.path.isfile(file) or file.name.startswith("._"):  # macOS adds those to archives
        return False
    if file.suffix == ".json":
        return os.path.isfile(file.with_suffix(".pdiparams"))
    if file.name == "model":  # too common a name to mean Paddle by itself
        return _combined(file) is not None
    return file.name == "__model__" or file.suffix == ".pdmodel"


def _combined(program: Path) -> Path | None:
    return next(filter(os.path.isfile, map(program.with_name, _COMBINED)), None)
