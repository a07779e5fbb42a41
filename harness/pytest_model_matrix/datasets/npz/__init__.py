"""`npz`: NumPy's archive, plain or compressed, with an array for each input."""

from typing import Annotated

from pytest_model_matrix.datasets.keys import Classes, PixelKeys
from pytest_model_matrix.keys import doc


class Npz(PixelKeys, frozen=True, kw_only=True, tag="npz"):
    has_named_arrays = True

    labels: Annotated[str | None, doc("The name of the array of labels, if it is not 'labels'.")] = None
    classes: Classes = []
