"""`golden`: a model's outputs have the expected count, shapes and values."""

from typing import Annotated

from pytest_model_matrix.graphs import (
    ErrorLimit,
    GraphText,
    Ignore,
    Input,
    Model,
    RelativeLimit,
    Values,
    require_one_source,
)
from pytest_model_matrix.keys import FilePath, KeyProblem, doc
from pytest_model_matrix.models.keys import RuntimeKeys


class Expected(Values, frozen=True, kw_only=True):
    stride: Annotated[int, doc("Compare every nth element.", ge=1)] = 1
    first: Annotated[int, doc("Compare only this many, from the start.", ge=1)] | None = None
    each_row: Annotated[bool, doc("The values are one row's, and every row must have them.")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sources():
            return
        if self.shape is None or self.stride != 1 or self.first is not None or self.each_row:
            raise KeyProblem("values", "there is nothing to compare: give 'values', 'fill' or 'file'")


class GoldenKeys(RuntimeKeys, frozen=True, kw_only=True):
    model: Model = None
    graph: GraphText = None
    inputs: Annotated[dict[str, Input] | FilePath, doc("Each input by name, or one .npz file.")] = {}
    expect: Annotated[dict[str, Expected] | FilePath, doc("Each output by name, or one .npz file.")] = {}
    data: Annotated[FilePath | None, doc("An ONNX test_data_set_N folder, or the folder above.")] = None
    rtol: Annotated[RelativeLimit | None, doc("Allowed error, as a fraction of the expected value.")] = None
    atol: Annotated[ErrorLimit | None, doc("Allowed error, added to that of rtol.")] = None
    equal_nan: Annotated[bool | None, doc("NaN may be expected. By default, only with `data`.")] = None
    allow_empty: Annotated[bool, doc("Pass although the outputs hold no number to compare.")] = False
    ignore: Ignore = []
    reload: Annotated[bool, doc("Also save the optimized model, load it again and compare that.")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_source(self.model, self.graph)
        if self.data is not None and (self.inputs or self.expect):
            raise KeyProblem("data", "'data' holds the inputs and the outputs: drop 'inputs' and 'expect'")
        if self.data is None and not self.expect:
            raise KeyProblem("expect", "there is nothing to compare: give 'expect' or 'data'")
        if isinstance(self.inputs, dict):
            for name, given in self.inputs.items():
                if not given.sources():
                    raise KeyProblem("inputs", f"{name!r} needs 'fill', 'values', 'random' or 'file'")
