"""Builds an entry of `models` that is derived from another model."""

from harness.inference.quantize import quantized_model
from harness.kinds.context import Context
from harness.matrix.keys.models import DerivedModel


def run(keys: DerivedModel, context: Context) -> None:
    path, notes = quantized_model(
        keys.quantize, context.cache, threads=context.threads, stage=context.stage, label=context.name
    )
    context.metrics["path"] = str(path)
    for note in notes:
        context.note(note)
