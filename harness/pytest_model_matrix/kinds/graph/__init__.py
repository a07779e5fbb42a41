"""`graph`: after the passes, the graph is as expected and still computes the same."""

from typing import Annotated, Any, Literal, get_args

from pytest_model_matrix.errors import suggest
from pytest_model_matrix.graphs import AgreementKeys, RelativeLimit
from pytest_model_matrix.keys import FunctionName, KeyProblem, Keys, doc
from pytest_model_matrix.models.keys import CPU, Level, RuntimeKeys

LEVELS: dict[str, Level] = {level: level for level in get_args(Level)}

Count = Annotated[int, doc("A number of nodes.", ge=0)]


class ExpectedNode(Keys, frozen=True, kw_only=True):
    """An input is known by its position, from 0, or by its name in the operator's schema."""

    op: Annotated[str | None, doc("The op type.")] = None
    attributes: dict[str, Any] = {}
    constants: Annotated[dict[str, Any], doc("The values of constant inputs.")] = {}
    inputs: Annotated[dict[str, str], doc("The tensor, or the node, that each input comes from.")] = {}


class ExpectedGraph(Keys, frozen=True, kw_only=True):
    ops: Annotated[dict[str, Count], doc("How many nodes of each op type.")] = {}
    removed: Annotated[int | list[str] | None, doc("How many nodes fewer, or the nodes that go.")] = None
    nodes: Annotated[dict[str, ExpectedNode], doc("By name, by output, or all of an op type.")] = {}
    rtol: Annotated[RelativeLimit, doc("Allowed relative error of attributes and constants.")] = 1e-6

    def __post_init__(self) -> None:
        if self.rtol >= 1:
            raise KeyProblem("rtol", "at 1 or more, 0 would pass for any value; for one percent, write 1%")
        if self.removed == []:
            raise KeyProblem("removed", "an empty list checks nothing: write 0 for no fewer nodes")
        if not self.ops and not self.nodes and self.removed is None:
            raise KeyProblem("ops", "there is nothing to check: give 'ops', 'removed' or 'nodes'")


class GraphKeys(AgreementKeys, frozen=True, kw_only=True):
    passes: Annotated[list[FunctionName], doc("Levels of onnxruntime's, and functions of a model.")] = []
    expect: ExpectedGraph
    provider: Annotated[str, doc("The execution provider that optimizes and runs the graph.")] = CPU
    provider_options: dict[str, str] = {}
    session_options: dict[str, str] = {}
    run_on: Annotated[Literal["provider", "onnx"], doc("`onnx` is the reference evaluator.")] = "provider"
    skip_run: Annotated[str | None, doc("Why the graph cannot be run. Only its structure is checked.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.runtime("off")  # checks the session options
        if not self.passes and self.expect.removed is not None:
            raise KeyProblem("expect", "'removed' checks nothing without 'passes'")
        for name in self.passes:
            if name not in LEVELS and ":" not in name and "$" not in name:
                ways = f"a level ({', '.join(LEVELS)}), file.py:function or package.module:function"
                raise KeyProblem("passes", f"unknown pass {name!r}{suggest(name, LEVELS)}: give {ways}")

    def runtime(self, level: Level) -> RuntimeKeys:
        return RuntimeKeys(
            provider=self.provider,
            provider_options=self.provider_options,
            session_options=self.session_options,
            level=level,
        )
