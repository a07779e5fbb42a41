"""How a derived model was quantized, as its own metadata records it."""

import msgspec

from pytest_model_matrix.models.proto import ModelProto

_KEY = "pytest_model_matrix.quantize"


class Recipe(msgspec.Struct, kw_only=True):
    """The keys of `quantize` that were in force, defaults included. None where the method has no such key."""

    method: str
    weight_type: str
    activation_type: str | None = None
    algorithm: str | None = None
    per_channel: bool | None = None
    reduce_range: bool | None = None
    block_size: int | None = None
    ops_to_quantize: list[str] = []
    nodes_to_skip: list[str] = []

    @property
    def chooses_nodes(self) -> bool:
        return bool(self.ops_to_quantize or self.nodes_to_skip)


def record_recipe(model: ModelProto, recipe: Recipe) -> None:
    earlier = next((it for it in model.metadata_props if it.key == _KEY), None)
    (earlier or model.metadata_props.add(key=_KEY)).value = msgspec.json.encode(recipe).decode()


def recipe_of(model: ModelProto) -> Recipe | None:
    """None for a model that `quantize` did not make."""
    text = next((it.value for it in model.metadata_props if it.key == _KEY), "null")
    try:
        return msgspec.json.decode(text, type=Recipe)
    except msgspec.DecodeError:
        return None
