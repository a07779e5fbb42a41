"""`parity`: two back ends agree on seeded random inputs."""

from typing import Annotated

from pytest_model_matrix.graphs import AgreementKeys
from pytest_model_matrix.keys import KeyProblem, doc
from pytest_model_matrix.models.keys import CPU, RuntimeKeys

EVALUATOR = "onnx"


class ParityKeys(AgreementKeys, frozen=True, kw_only=True):
    backend: Annotated[str | RuntimeKeys, doc("A provider, or a mapping with `provider` and `level`.")] = CPU
    reference: Annotated[str | RuntimeKeys, doc("The same, or `onnx`: the reference evaluator.")] = EVALUATOR

    def __post_init__(self) -> None:
        super().__post_init__()
        if runtime_of(self.backend) == runtime_of(self.reference):
            raise KeyProblem("reference", "the back end is its own reference, so they cannot disagree")


def runtime_of(backend: str | RuntimeKeys) -> RuntimeKeys | None:
    """How onnxruntime is to run; None for the reference evaluator."""
    if backend == EVALUATOR:
        return None
    return RuntimeKeys(provider=backend) if isinstance(backend, str) else backend
