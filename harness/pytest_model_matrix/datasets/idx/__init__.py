"""`idx`: the layout of MNIST, gzipped or not."""

from pytest_model_matrix.datasets.keys import BytePixelKeys


class Idx(BytePixelKeys, frozen=True, kw_only=True, tag="idx"):
    pass
