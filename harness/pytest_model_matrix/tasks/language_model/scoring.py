"""Scoring the task `language_model`."""

from collections.abc import Iterator

import numpy as np

from pytest_model_matrix.datasets.inputs import Array, token_role
from pytest_model_matrix.tasks.language_model import LanguageModel
from pytest_model_matrix.tasks.task import AgreeingTask, Block, Records, Values, as_records

_VALUES_AT_ONCE = 1 << 17  # these stay in the CPU's cache; a window's logits are 100 MB


class LanguageModelTask(AgreeingTask):
    needs_labels = False  # each token is the label of the one before
    whole_metrics = ("kl",)

    def __init__(self, keys: LanguageModel) -> None:
        pass

    def record(self, block: Block) -> Records:
        feeds = [it for name, it in block.feed.items() if token_role(name) == "ids"] or list(
            block.feed.values()
        )
        ids = feeds[0]
        if ids.dtype.kind not in "iu" or block.output.ndim != 3 or block.output.shape[1:2] != ids.shape[1:]:
            raise self.misfit(
                block, "a language model gives a score for each word of its vocabulary, at every token"
            )
        records = []
        for row, logits in enumerate(block.rows()):
            following = (ids[row] if block.mask is None else ids[row][block.mask[row]])[1:]
            if following.size and following.max() >= logits.shape[1]:
                raise self.misfit(block, f"it holds the token {following.max()}", row)
            surprise = 0.0
            for part, shifted in _shifted(logits[:-1]):
                chosen = np.take_along_axis(shifted, following[part, np.newaxis], axis=1)[:, 0]
                surprise += (np.log(_total(np.exp(shifted, out=shifted))) - chosen).sum()
            records.append({"surprise": float(surprise), "tokens": len(following)})
        return as_records(records)

    def score(self, records: Records) -> Values:
        with np.errstate(all="ignore"):
            return {"perplexity": np.exp(records["surprise"].sum() / records["tokens"].sum())}

    def keep(self, output: Array) -> Array:
        best: Array = output.argmax(axis=-1).astype(np.int32)
        return best

    def pair_whole(self, reference: Array, model: Array) -> Values:
        divergence = 0.0
        for (_, theirs), (_, ours) in zip(_shifted(reference), _shifted(model), strict=True):
            gaps = theirs - ours
            their_total, our_total = (_total(np.exp(it, out=it)) for it in (theirs, ours))
            gaps *= theirs
            divergence += (_total(gaps) / their_total + np.log(our_total / their_total)).sum()
        return {"divergence": float(divergence)}

    def compare(self, pairs: Records, reference: Records, model: Records) -> Values:
        kl = None
        if "divergence" in pairs:  # rounding can take it under 0
            kl = np.maximum(0, pairs["divergence"].sum() / pairs["compared"].sum())
        return {"kl": kl, **super().compare(pairs, reference, model)}


def _shifted(logits: Array) -> Iterator[tuple[slice, Array]]:
    """A few tokens at a time, each less its greatest logit."""
    step = max(1, _VALUES_AT_ONCE // logits.shape[1])
    for start in range(0, len(logits), step):
        part = slice(start, start + step)
        yield part, np.subtract(logits[part], logits[part].max(axis=1, keepdims=True), dtype=np.float32)


def _total(values: Array) -> Array:
    total: Array = values.sum(axis=1).astype(np.float64)
    return total
