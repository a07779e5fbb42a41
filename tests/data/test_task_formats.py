"""`corpus`, `conll`, `coco` and tables without a header, as people save them and as they go wrong."""

import json

import pytest
from PIL import Image
from support.datasets import model_input, read_all, write, write_vocabulary

from pytest_model_matrix.datasets import open_dataset
from pytest_model_matrix.datasets.coco import Coco
from pytest_model_matrix.datasets.conll import Conll
from pytest_model_matrix.datasets.corpus import Corpus
from pytest_model_matrix.datasets.samples import batches
from pytest_model_matrix.datasets.text import Text
from pytest_model_matrix.errors import SetupError

IDS = model_input("input_ids", "int64", None, None)


def tokenized(keys_type, folder, contents, **settings):
    return keys_type(
        path=write(folder / "data.txt", contents), tokenizer=write_vocabulary(folder), **settings
    )


@pytest.mark.parametrize(
    "contents",
    [
        "good,1\nbad,0",
        "\ufeffgood\t1\r\n\r\nbad\t0\r\n",
        "good;true\nbad;False\n",
        "Text,Label\ngood,1\nbad,0\n",
    ],
)
def test_columns_name_a_table_whatever_its_delimiter(tmp_path, contents):
    ids, labels = read_all(tokenized(Text, tmp_path, contents, columns=["text", "label"]), IDS)
    assert (ids.tolist(), labels) == ([[2, 4, 3], [2, 5, 3]], [1, 0])


def test_a_corpus_is_whole_windows_without_special_tokens(tmp_path):
    ids, _ = read_all(tokenized(Corpus, tmp_path, "good films\n\nbad film cafe", window=2), IDS)
    assert ids.tolist() == [[4, 6], [10, 5], [6, 7]]
    with pytest.raises(SetupError, match="its 2 tokens do not fill a 'window' of 512"):
        open_dataset(tokenized(Corpus, tmp_path, "good film"))


def test_a_word_is_tagged_at_its_first_token(tmp_path):
    contents = "# id = 1\ngood  JJ O\nfilms\tNN\tB-X \n\n\n# SYM O\nbad JJ B-Y"
    samples = open_dataset(tokenized(Conll, tmp_path, contents, classes=["O", "B-X"], max_length=4))
    assert samples.stored_labels[0].tolist() == [-100, 0, 1, -100, -100]
    with pytest.raises(SetupError, match=r"data\.txt:7: the label 'B-Y' is not one of 'classes'"):
        samples.stored_labels[1]
    with pytest.raises(SetupError, match=r"data\.txt:2: the sentence has 5 tokens"):
        next(batches(samples, [0], [IDS], 1))


@pytest.mark.parametrize(
    ("picture", "annotation", "said"),
    [
        ({"file_name": "../a.png"}, {}, "there is no file ../a.png"),
        ({"width": 9}, {}, "a.png is 4 by 2 pixels, but its boxes .* are for 9 by 2"),
        ({}, {"category_id": 2}, "holds the category 2, which is not among 'categories'"),
        ({}, {"bbox": [1, 2]}, r"cannot be read as COCO annotations.*annotations\[0\]\.bbox"),
    ],
)
def test_faulty_annotations_are_named(tmp_path, picture, annotation, said):
    Image.new("RGB", (4, 2)).save(tmp_path / "a.png")
    contents = {
        "images": [{"id": 7, "file_name": "a.png", "width": 4, "height": 2} | picture],
        "annotations": [{"image_id": 7, "category_id": 1, "bbox": [0, 0, 1, 1]} | annotation],
        "categories": [{"id": 1}],
    }
    keys = Coco(path=str(tmp_path), labels=write(tmp_path / "a.json", "\ufeff" + json.dumps(contents)))
    with pytest.raises(SetupError, match=said):
        next(batches(open_dataset(keys), [0], [model_input("x", "float32", None, 3, None, None)], 1))


def test_coco_numbers_may_be_written_as_text_or_with_a_point(tmp_path):
    Image.new("RGB", (4, 2)).save(tmp_path / "a.png")
    contents = {
        "images": [{"id": 7, "file_name": "a.png", "width": "4", "height": 2.0}],
        "annotations": [{"image_id": "7", "category_id": 1, "bbox": [0, 0, 1, 1]}],
        "categories": [{"id": 1}],
    }
    samples = open_dataset(Coco(path=str(tmp_path), labels=write(tmp_path / "a.json", json.dumps(contents))))
    assert [it.bbox for it in samples.stored_labels[0]] == [(0, 0, 1, 1)]
