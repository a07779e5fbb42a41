"""What `golden`, `parity`, `graph` and `dot` share. These keys name a graph, its inputs and its limits."""

from typing import Annotated, Any

from pytest_model_matrix.keys import FilePath, KeyProblem, Keys, ModelPath, Share, doc

AxisLength = Annotated[int, doc("The length of one axis.", ge=0)]
Seed = Annotated[int, doc("A seed.", ge=0, lt=2**32)]
ErrorLimit = Annotated[float, doc("A tolerance.", ge=0, le=1e300)]
RelativeLimit = Annotated[Share, doc("A tolerance, as 0.01 or 1%.", ge=0, le=1e300)]

Model = Annotated[ModelPath | None, doc("A name from `models`, an ONNX file or a Paddle model.")]
GraphText = Annotated[str | None, doc("A graph in ONNX's text syntax, in place of `model`.")]
Ignore = Annotated[list[str], doc("Outputs to leave out of the comparison.")]


class Values(Keys, frozen=True, kw_only=True):
    shape: list[AxisLength] | None = None
    fill: Annotated[Any, doc("One value for every element.")] = None
    values: Annotated[list[Any] | None, doc("The elements, nested or in row-major order.")] = None
    file: Annotated[FilePath | None, doc("A .npy, .npz or .pb file.")] = None
    array: Annotated[str | None, doc("The array in a .npz file. By default, the tensor's name.")] = None

    def sources(self) -> list[str]:
        """The keys given that each supply the elements."""
        return [key for key in ("fill", "values", "file", "random") if getattr(self, key, None) is not None]

    def __post_init__(self) -> None:
        if len(sources := self.sources()) > 1:
            raise KeyProblem(sources[1], f"give {sources[0]!r} or {sources[1]!r}, not both")
        if self.array is not None and self.file is None:
            raise KeyProblem("array", "'array' picks from a .npz file, but there is no 'file'")


class Input(Values, frozen=True, kw_only=True):
    random: Annotated[Seed | None, doc("The seed of uniform random values.")] = None
    low: Annotated[float | None, doc("The least random value.")] = None
    high: Annotated[float | None, doc("The greatest random value.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for bound in ("low", "high"):
            if getattr(self, bound) is not None and self.sources() not in ([], ["random"]):
                raise KeyProblem(bound, f"{bound!r} bounds random values, not {self.sources()[0]!r}")


class AgreementKeys(Keys, frozen=True, kw_only=True):
    """For the kinds that run two things on the same random inputs."""

    model: Model = None
    graph: GraphText = None
    inputs: Annotated[dict[str, Input], doc("Shapes, ranges or values. Other inputs are random.")] = {}
    dims: Annotated[dict[str, AxisLength], doc("Sizes of the model's named axes. Others are 3.")] = {}
    seed: Seed = 0
    iterations: Annotated[int, doc("How many sets of random inputs.", ge=1)] = 3
    max_relative_error: Annotated[
        RelativeLimit | None,
        doc("sum|a - ref| / sum|ref| of each output. Default: 1e-4; integers exact."),
    ] = None
    max_absolute_error: Annotated[ErrorLimit | None, doc("A further limit, on the worst element.")] = None
    ignore: Ignore = []

    def __post_init__(self) -> None:
        require_one_source(self.model, self.graph)
        if self.max_relative_error is not None and self.max_relative_error >= 1:
            raise KeyProblem("max_relative_error", "at 1 or more, an output of all zeros would pass")


def require_one_source(model: str | None, graph: str | None) -> None:
    if model is None and graph is None:
        raise KeyProblem("model", "give 'model', or 'graph' in ONNX's text syntax")
    if model is not None and graph is not None:
        raise KeyProblem("graph", "give 'model' or 'graph', not both")
