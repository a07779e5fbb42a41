"""Parquet, JSON arrays and tables without a header, in each format that reads tables."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support.datasets import model_input, read_all, write, write_vocabulary

from pytest_model_matrix.datasets import open_dataset
from pytest_model_matrix.datasets.corpus import Corpus
from pytest_model_matrix.datasets.images import Images
from pytest_model_matrix.datasets.samples import batches
from pytest_model_matrix.datasets.table import Table
from pytest_model_matrix.datasets.text import Text
from pytest_model_matrix.errors import SetupError

IDS = model_input("input_ids", "int64", None, None)
X = model_input("x", "float32", None, 2)
GOOD_AND_BAD = [[2, 4, 3], [2, 5, 3]]


def parquet(path, **columns):
    """With the hub's metadata, and a row group for each row."""
    features = {"label": {"names": ["neg", "pos"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=metadata), path, row_group_size=1)
    return str(path)


@pytest.mark.parametrize(
    ("name", "contents", "columns"),
    [
        ("d.json", json.dumps([{"text": "good", "label": 1}, {"label": 0, "text": "bad"}], indent=2), []),
        ("d.json", '\ufeff[["good", true],\r\n["bad", false]]\r\n', ["text", "label"]),
        ("d.jsonl", '["good", 1]\n["bad", 0]\n', ["text", "label"]),
        ("d.tsv", "1\tgood\n0\tbad\n", ["label", "text"]),
        ("d.csv", "\ufeffgood;1\r\nbad;0\r\n;\r\n", ["text", "label"]),
        ("d.csv", "sep=;\n1;good\n0;bad\n", ["label", "text"]),
    ],
    ids=range(6),
)
def test_text_comes_from_arrays_and_from_tables_without_a_header(tmp_path, name, contents, columns):
    keys = Text(path=write(tmp_path / name, contents), columns=columns, tokenizer=write_vocabulary(tmp_path))
    ids, labels = read_all(keys, IDS)
    assert (ids.tolist(), labels) == (GOOD_AND_BAD, [1, 0])


@pytest.mark.parametrize(("classes", "labels"), [([], [1, 0]), (["pos", "neg"], [0, 1])])
def test_the_class_names_in_parquet_put_its_labels_in_the_models_order(tmp_path, classes, labels):
    path = parquet(tmp_path / "d.parquet", text=["good", "bad"], label=[1, 0])
    ids, found = read_all(Text(path=path, classes=classes, tokenizer=write_vocabulary(tmp_path)), IDS)
    assert (ids.tolist(), found) == (GOOD_AND_BAD, labels)


def test_pictures_come_from_the_shards_of_one_split(tmp_path):
    for shard in range(2):
        Image.new("L", (1, 1), 7 + shard).save(picture := io.BytesIO(), "PNG")
        cell = {"bytes": picture.getvalue(), "path": None}
        parquet(tmp_path / f"test-0000{shard}-of-00002.parquet", img=[cell], label=[shard])
    pixels, labels = read_all(Images(path=str(tmp_path)), model_input("x", "uint8", None, 1, 1, 1))
    assert (pixels.ravel().tolist(), labels) == ([7, 8], [0, 1])
    parquet(tmp_path / "train-00000-of-00001.parquet", img=[cell], label=[0])
    with pytest.raises(SetupError, match=r"several splits \(test, train\)"):
        open_dataset(Images(path=str(tmp_path)))


def test_numbers_and_lists_feed_a_model(tmp_path):
    columns = {"a": [1, 3], "b": [2.5, 4], "both": [[1, 2.5], [3, 4]], "label": [1, 0]}
    stored = parquet(tmp_path / "d.parquet", **columns)
    for keys in (
        Table(path=stored, features=["a", "b"]),
        Table(path=stored, inputs={"x": "both"}),
        Table(path=write(tmp_path / "d.csv", "id,b,a,label\n7,2.5,1,1\n8,4,3,0\n"), features=["a", "b"]),
        Table(
            path=write(
                tmp_path / "d.json", '[{"v": [1, 2.5], "label": [0, 1]}, {"v": [3, 4], "label": [1, 0]}]'
            )
        ),
    ):
        values, labels = read_all(keys, X)
        assert (values.tolist(), labels) == (columns["both"], [1, 0])


def test_lists_of_unequal_length_are_never_padded(tmp_path):
    ids = [[1, 2], [3, 4], [5]]
    samples = open_dataset(Table(path=parquet(tmp_path / "d.parquet", input_ids=ids, label=ids)))
    assert [it.feed["input_ids"].tolist() for it in batches(samples, range(3), [IDS], 8)] == [
        ids[:2],
        ids[2:],
    ]
    assert np.array_equal(samples.stored_labels[2], [5])


@pytest.mark.parametrize(
    ("name", "contents", "features", "message"),
    [
        ("d.csv", "a;b\n1;2,5\n", ["a", "b"], ":2: 'b' is '2,5', not a number"),
        ("d.csv", "a,b\n1,\n", ["a", "b"], ":2: 'b' is '', not a number"),
        ("d.csv", "1,2\n3,4\n", ["a", "b"], "no header row, name them in 'columns'"),
        ("d.csv", "a,b,label\n1,2,0\n", [], "no column named 'x'.*'features'"),
        ("d.csv", "a,label\n1,0\n", ["a", "label"], "the column of labels"),
        ("d.json", '[{"x": [1, 2]}, {"x": [1, null]}]', [], "row 2: 'x' is .*not a number"),
        ("d.json", "[[1, 2]]", [], "row 1: expected a JSON object, or a value for each of 'columns'"),
        ("d.parquet", "<html>Sign in</html>", [], "cannot be read as Parquet: .*web page"),
    ],
)
def test_a_faulty_table_names_its_place(tmp_path, name, contents, features, message):
    with pytest.raises(SetupError, match=f"{name}.*{message}"):
        read_all(Table(path=write(tmp_path / name, contents), features=features), X)


def test_a_comma_in_the_first_text_does_not_decide_the_delimiter(tmp_path):
    path = write(tmp_path / "d.csv", "good, good;1\nbad;0\n")
    assert read_all(Text(path=path, columns=["text", "label"], tokenizer=write_vocabulary(tmp_path)), IDS)[
        1
    ] == [1, 0]


def test_a_corpus_joins_the_rows_of_parquet(tmp_path):
    path = parquet(tmp_path / "d.parquet", text=["good", "", "bad film"])
    ids, _ = read_all(Corpus(path=path, window=3, tokenizer=write_vocabulary(tmp_path)), IDS)
    assert ids.tolist() == [[4, 5, 6]]
