"""Scoring the task `tagging`."""

import re
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.datasets.labels import NO_TAG
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.tasks.tagging import Tagging
from pytest_model_matrix.tasks.task import AgreeingTask, Block, Records, Values, as_records

_TAG = re.compile(r"O|[BIES](-.+)?")


class TaggingTask(AgreeingTask):
    counts = ("right", "found", "true")  # entities

    def __init__(self, keys: Tagging) -> None:
        pass

    def prepare(self, count: int, first_block: Callable[[], Block]) -> Iterable[str]:
        return self.check_labels(self._require_tags)

    def _require_tags(self) -> None:
        names, source = self.samples.class_names, self.samples.source
        if not names:
            raise SetupError(
                f"{source}: tagging needs the dataset's 'classes': the tags in the model's order"
            )
        for name in names:
            if not _TAG.fullmatch(name):
                raise SetupError(f"{source}: {name!r} in 'classes' is not a tag such as O, B-PER or I-PER")

    def record(self, block: Block) -> Records:
        predicted = list(self.kept(block))
        if not self.is_scored:
            return {}
        return as_records(self._count(block, row, tags) for row, tags in enumerate(predicted))

    def kept(self, block: Block) -> Iterable[Array]:
        output, classes = block.output, len(self.samples.class_names)
        if (
            output.ndim == 2
            and output.dtype.kind in "iu"
            and (not classes or 0 <= output.min() <= output.max() < classes)
        ):
            return block.rows()
        if output.ndim != 3 or output.shape[2] != (classes or output.shape[2]):
            raise self.misfit(
                block, f"tagging needs {classes or 'some'} scores for each token, one for each class"
            )
        return (row.argmax(axis=1).astype(np.int32) for row in block.rows())

    def _count(self, block: Block, row: int, predicted: Array) -> Values:
        index, names = block.indices[row], self.samples.class_names
        tags = np.asarray(self.samples.stored_labels[index])
        if block.mask is not None and tags.shape == block.mask[row].shape:
            tags = tags[block.mask[row]]
        if tags.shape != predicted.shape or tags.dtype.kind not in "iu":
            raise self.bad_label(index, f"is not a whole number for each of its {len(predicted)} tokens")
        is_scored = tags != NO_TAG
        if (wrong := tags[is_scored & ((tags < 0) | (tags >= len(names)))]).size:
            raise self.bad_label(index, f"holds {wrong[0]}, which is neither one of 'classes' nor {NO_TAG}")
        true, found = (entities([names[tag] for tag in it[is_scored]]) for it in (tags, predicted))
        return {"right": len(true & found), "found": len(found), "true": len(true)}

    def score(self, records: Records) -> Values:
        right, found, true = (int(records[name].sum()) for name in self.counts)
        return {"f1": Fraction(2 * right, found + true or 1), "right": right, "found": found, "true": true}


def entities(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    """Each one's type, first word and end. As in conlleval, an I that continues nothing begins one."""
    found = set()
    start, open_type = 0, None
    for at, tag in enumerate([*tags, "O"]):
        position, _, kind = tag.partition("-")
        if open_type is not None and (position in "OBS" or kind != open_type or tags[at - 1][0] in "ES"):
            found.add((open_type, start, at))
            open_type = None
        if open_type is None and position != "O":
            start, open_type = at, kind
    return found
