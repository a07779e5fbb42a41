"""Whatever a file holds, each reader gives samples or an error of our own."""

import io
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.datasets import VOCABULARY, idx_bytes, image_bin_bytes, model_input, write, write_vocabulary

from pytest_model_matrix.datasets import open_dataset
from pytest_model_matrix.datasets.idx import Idx
from pytest_model_matrix.datasets.image_bin import ImageBin
from pytest_model_matrix.datasets.images import Images
from pytest_model_matrix.datasets.npy import Npy
from pytest_model_matrix.datasets.npz import Npz
from pytest_model_matrix.datasets.samples import batches
from pytest_model_matrix.datasets.table import Table
from pytest_model_matrix.datasets.tensor_lines import TensorLines
from pytest_model_matrix.datasets.text import Text
from pytest_model_matrix.errors import HarnessError

EXAMPLES = int(os.environ.get("HARNESS_TEST_EXAMPLES", "40"))
PIXELS = np.arange(12, dtype=np.uint8).reshape(3, 2, 2)
TOKENIZER = (
    b'{"version": "1.0", "added_tokens": [], "model": {"type": "WordPiece", "unk_token": "u",'
    b' "continuing_subword_prefix": "##", "max_input_chars_per_word": 9, "vocab": {"u": 0, "good": 1}}}'
)


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def picture(format):
    return saved(lambda buffer: Image.fromarray(PIXELS[0]).save(buffer, format))


def table(file):
    return Text(path=str(file), tokenizer=write_vocabulary(file.parent))


def tokenizer(file):
    return Text(path=write(file.parent / "text.tsv", "text\ngood film\n"), tokenizer=str(file))


def listing(file):
    write(file.parent / "a.png", picture("PNG"))
    return Images(path=str(file.parent), labels=str(file))


# file name: (sound contents, the keys that read that file)
READERS = {
    "plain.npz": (saved(lambda it: np.savez(it, x=PIXELS, labels=[0, 1, 2])), lambda it: Npz(path=str(it))),
    "small.npz": (saved(lambda it: np.savez_compressed(it, x=PIXELS)), lambda it: Npz(path=str(it))),
    "data.bin": (image_bin_bytes(PIXELS, [0, 1, 2]), lambda it: ImageBin(path=str(it), shape=[1, 2, 2])),
    "images.idx": (idx_bytes(PIXELS), lambda it: Idx(path=str(it))),
    "images.gz": (idx_bytes(PIXELS, compressed=True), lambda it: Idx(path=str(it))),
    "labels.idx": (
        idx_bytes([0, 1, 2]),
        lambda it: Idx(path=write(it.parent / "images", idx_bytes(PIXELS)), labels=str(it)),
    ),
    "tensors.txt": (b"1 2:1 2;1 1:0.5\n1 2:3 4;1 1:1\n", lambda it: TensorLines(path=str(it))),
    "labels.txt": (
        b"1\n0\n",
        lambda it: TensorLines(path=write(it.parent / "x", "1:1\n1:2"), labels=str(it)),
    ),
    "a.png": (picture("PNG"), lambda it: Images(path=str(it.parent), resize=[2, 2])),
    "a.jpg": (picture("JPEG"), lambda it: Images(path=str(it.parent), resize=[2, 2])),
    "list.txt": (b"a.png 1\na.png 0\n", listing),
    "text.csv": (b'text,label\n"good, ""bad""",1\nfilm,0\n', table),
    "text.tsv": (b'text\tlabel\n"good" film\t1\nbad\t0\n', table),
    "text.jsonl": (b'{"text": "good \\u00e9", "label": 1}\n{"text": "bad", "label": 0}\n', table),
    "text.json": (b'[{"text": "good", "label": 1}, {"text": "bad", "label": 0}]', table),
    "table.csv": (b"x,label\n1.5,1\n2,0\n", lambda it: Table(path=str(it))),
    "table.parquet": (
        saved(lambda it: pq.write_table(pa.table({"x": [[1], [2]]}), it)),
        lambda it: Table(path=str(it)),
    ),
    "x.npy": (saved(lambda it: np.save(it, PIXELS)), lambda it: Npy(path=str(it))),
    "list.csv": (b"file,label\na,1\na.png,0\n", listing),
    "words.txt": ("\n".join(VOCABULARY).encode(), tokenizer),
    "tokenizer.json": (TOKENIZER, tokenizer),
}
FRAGMENTS = st.binary(max_size=4) | st.sampled_from(
    [b'"', b"\t", b"\n", b"\r", b",", b";", b":", b" ", b"\0", b"\xff" * 4, b"9" * 30, b"1e99", b"\\ud800"]
)


@st.composite
def spoilt(draw, sound):
    contents = bytearray(sound)
    for _ in range(draw(st.integers(1, 3))):
        start, fragment = draw(st.integers(0, len(contents))), draw(FRAGMENTS)
        contents[start : start + draw(st.sampled_from([len(fragment), 0, len(contents)]))] = fragment
    return bytes(contents)


@pytest.mark.parametrize("name", READERS)
@pytest.mark.filterwarnings("ignore")
def test_any_bytes_give_samples_or_our_own_error(tmp_path, name):
    sound, keys_for = READERS[name]
    keys = keys_for(tmp_path / name)

    def read(contents):
        write(tmp_path / name, contents)
        samples = open_dataset(keys)
        rows = sum(batch.rows for batch in batches(samples, range(len(samples)), [model_input()], 2))
        assert rows == len(samples) > 0
        assert samples.describe(0)

    @settings(max_examples=EXAMPLES, derandomize=True, deadline=None, database=None)
    @given(spoilt(sound) | st.binary(max_size=40))
    def read_or_refuse(contents):
        try:
            read(contents)
        except HarnessError as error:
            message = str(error)
        else:
            return
        assert str(tmp_path) in message

    read(sound)
    read_or_refuse()
