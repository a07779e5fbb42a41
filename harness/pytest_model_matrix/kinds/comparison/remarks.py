"""What a reader should know about the samples that a test uses. No remark changes the verdict."""

from collections.abc import Iterator

from pytest_model_matrix.datasets.samples import Samples, one_class_note
from pytest_model_matrix.kinds.comparison import CompareKeys
from pytest_model_matrix.models.keys import Int8Keys


def subset_remarks(keys: Int8Keys | CompareKeys, samples: Samples) -> Iterator[str]:
    asked, count = keys.batch_size * keys.batch_num, keys.sample_count(len(samples))
    if asked > count:
        yield f"batch_num asks for {asked} samples, but the dataset has {count}; each counts once"
    if count < len(samples) and (note := one_class_note(samples, range(count), "the subset")):
        yield note
