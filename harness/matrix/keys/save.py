"""The keys of `save` tests."""

from typing import Annotated

from harness.matrix.fields import doc
from harness.matrix.keys.comparison import Int8Keys
from harness.matrix.keys.datasets import Dataset
from harness.matrix.keys.runtime import Level


class SaveKeys(Int8Keys, frozen=True, kw_only=True):
    dataset: Annotated[Dataset | None, doc("The samples to compare outputs on. Default: random ones.")] = None
    level: Annotated[
        Level, doc("The optimization level. 'all' adds memory layouts that suit only this CPU.")
    ] = "extended"
