"""Samples that are tokens, and how they feed a model's inputs."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from pytest_model_matrix.datasets.inputs import INPUTS_HINT, TOKEN_INPUTS, Array, ModelInput, token_role
from pytest_model_matrix.datasets.samples import Mask, Samples
from pytest_model_matrix.errors import SetupError


class TokenSamples(Samples):
    _last_mask: tuple[list[int], Mask] | None = None

    @abstractmethod
    def encode(self, indices: Sequence[int], fixed_length: int | None) -> dict[str, Array]:
        """The padded "ids" and their "mask" and, if they are not all 0, their "types"."""

    def read(self, indices: Sequence[int], inputs: Sequence[ModelInput]) -> list[Array]:
        roles = [self._role(it, alone=len(inputs) == 1) for it in inputs]
        if "ids" not in roles:
            raise SetupError(f"{self.source}: the model has no input for token ids, such as 'input_ids'")
        shape = inputs[roles.index("ids")].shape
        arrays = self.encode(indices, shape[1] if len(shape) > 1 else None)
        mask = arrays["mask"]
        self._last_mask = list(indices), mask.astype(bool)
        arrays = {"types": np.zeros_like(mask), "positions": (mask.cumsum(axis=1) - 1) * mask, **arrays}
        return [arrays[role] for role in roles]

    def token_mask(self, indices: Sequence[int], feed: dict[str, Array]) -> Mask | None:
        if self._last_mask is not None and self._last_mask[0] == list(indices):
            return self._last_mask[1]  # known even when the model takes no mask
        return super().token_mask(indices, feed)

    def _role(self, target: ModelInput, alone: bool) -> str:
        role = "ids" if alone else token_role(target.name)
        if role is None:
            known = ", ".join(names[0] for names in TOKEN_INPUTS.values())
            raise SetupError(
                f"{self.source}: a tokenizer cannot feed the model's input {target}; it gives {known}. "
                f"{INPUTS_HINT}"
            )
        return role
