"""Scoring the task `similarity`."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.tasks.likeness import cosine, spearman
from pytest_model_matrix.tasks.similarity import Similarity
from pytest_model_matrix.tasks.task import Block, Records, Task, Values

_POOLED, _BY_TOKEN = ("sentence_embedding",), ("last_hidden_state", "token_embeddings")


class SimilarityTask(Task):
    has_fixed_shapes = True

    def __init__(self, keys: Similarity) -> None:
        self._pooling = keys.pooling
        self._labels = np.empty(0)

    def views(self, samples: Samples) -> Sequence[Samples]:
        return samples.sides()

    def choose_outputs(self, names: Sequence[str]) -> list[str]:
        usual = {None: _POOLED + _BY_TOKEN, "none": _POOLED}.get(self._pooling, _BY_TOKEN)
        return [name for name in usual if name in names][:1] or super().choose_outputs(names)

    def prepare(self, count: int, first_block: Callable[[], Block]) -> Iterable[str]:
        return self.check_labels(self._read_labels)

    def _read_labels(self) -> None:
        if len(self.samples.sides()) != 2:
            raise SetupError(f"{self.samples.source}: a score is for two texts, as in `text: [a, b]`")
        self._labels = self.samples.stored_labels.numbers()

    def record(self, block: Block) -> Records:
        if not self.is_scored:
            return {}
        cosines = [cosine(*embeddings) for embeddings in self.kept(block)]
        return {"similarity": np.array(cosines), "label": self._labels[block.indices]}

    def kept(self, block: Block) -> Iterable[Array]:
        """The embedding of each text."""
        return np.stack([self._embeddings(side) for side in (block, *block.other_sides)], axis=1)

    def _embeddings(self, block: Block) -> Array:
        is_pooled = block.output.ndim == 2
        pooling = self._pooling or ("none" if is_pooled else "mean")
        if block.output.ndim != (2 if pooling == "none" else 3) or block.output.shape[-1] < 2:
            needed = "one vector" if pooling == "none" else "a vector for each token"
            raise self.misfit(block, f"similarity with `pooling: {pooling}` needs {needed}")
        if is_pooled:
            return block.output
        return np.array(
            [row[0] if pooling == "cls" else row.mean(axis=0, dtype=np.float32) for row in block.rows()]
        )

    def score(self, records: Records) -> Values:
        return {"spearman": spearman(records["similarity"], records["label"])}

    def pair(self, reference: Array, model: Array) -> Values:
        return {"cosine": min(map(cosine, reference, model))}

    def compare(self, pairs: Records, reference: Records, model: Records) -> Values:
        return {"cosine": pairs["cosine"].min()}
