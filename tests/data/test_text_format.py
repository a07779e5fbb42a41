import json
import subprocess
import sys

import pytest
from support.datasets import VOCABULARY, model_input, read_all, write, write_vocabulary
from tokenizers import Padding, Tokenizer, Truncation, models, pre_tokenizers

from pytest_model_matrix.datasets import open_dataset
from pytest_model_matrix.datasets.samples import batches
from pytest_model_matrix.datasets.text import Text
from pytest_model_matrix.errors import SetupError

IDS = model_input("input_ids", "int64", None, None)


def text(folder, contents, name="data.tsv", **settings):
    settings.setdefault("tokenizer", write_vocabulary(folder))
    return Text(path=write(folder / name, contents), **settings)


def words(ids):
    return [" ".join(VOCABULARY[token] for token in row if token) for row in ids]


ROWS = [{"text": '"Good" films, café', "label": 1}, {"text": "bad\u2028film\x85", "label": 0}]
TSV = 'text\tlabel\n"Good" films, café\t1\nbad\u2028film\x85\t0\n'
CSV = 'text,label\n"""Good"" films, café",1\nbad\u2028film\x85,0\n'


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("plain.tsv", TSV),
        ("windows.tsv", "\ufeff" + TSV.replace("\n", "\r\n")),
        ("blank lines.tsv", "\n" + TSV.replace("\n", "\n\n\t\n").rstrip()),
        ("spreadsheet.tsv", CSV.replace(",1", "\t1").replace(",0", "\t0").replace(",l", "\tl")),
        ("line break.tsv", 'label\ttext\n1\t"""Good"" films, café"\n0\t"bad\n\nfilm"\n'),
        ("plain.csv", CSV),
        ("line break.csv", CSV.replace("bad\u2028film\x85", '"bad\r\nfilm"')),
        ("semicolons.csv", 'Text;Label;\n"""Good"" films, café";1.0;\nbad film;0.0;\n;;\n'),
        ("spaces.csv", 'label, text\n1, """Good"" films, café"\n0, bad film\n'),
        ("titled.csv", "Reviews for May,\n\n" + CSV),
        ("pandas.csv", ',text,label\n0,"""Good"" films, café",1\n1,bad film,0\n'),
        ("plain.jsonl", "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)),
        ("windows.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_table_gives_the_same_tokens_however_it_was_saved(tmp_path, name, contents):
    ids, labels = read_all(text(tmp_path, contents, name), IDS)
    assert words(ids) == ['[CLS] " good " film ##s , cafe [SEP]', "[CLS] bad film [SEP]"]
    assert labels == [1, 0]


def test_an_unclosed_quote_in_a_tsv_swallows_no_row(tmp_path):
    ids, labels = read_all(text(tmp_path, 'label\ttext\n1\t"good\n0\tbad\n1\tfilm"\n'), IDS)
    assert words(ids) == ['[CLS] " good [SEP]', "[CLS] bad [SEP]", '[CLS] film " [SEP]']
    assert labels == [1, 0, 1]


def test_quotes_that_may_be_text_or_syntax_must_be_decided(tmp_path):
    contents = 'text\n"good, bad"\n'
    with pytest.raises(SetupError, match=r"data\.tsv:2: the quotes in .* 'quoted: false'"):
        open_dataset(text(tmp_path, contents))
    assert words(read_all(text(tmp_path, contents, quoted=True), IDS)[0]) == ["[CLS] good , bad [SEP]"]
    assert words(read_all(text(tmp_path, contents, quoted=False), IDS)[0]) == ['[CLS] " good , bad " [SEP]']


def test_pairs_bind_by_name_and_pad_to_the_longest(tmp_path):
    contents = "a\tb\tverdict\ngood film\tbad\tno\ngood\tbad\tyes\n"
    samples = open_dataset(text(tmp_path, contents, text=["a", "b"], label="verdict", classes=["yes", "no"]))
    inputs = [model_input(name, "int32") for name in ("token_type_ids", "attention_mask", "input_ids")]
    [batch] = batches(samples, range(2), inputs, 2)
    assert batch.feed["input_ids"].tolist() == [[2, 4, 6, 3, 5, 3], [2, 4, 3, 5, 3, 0]]
    assert batch.feed["token_type_ids"].tolist() == [[0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 0]]
    assert batch.feed["attention_mask"].tolist() == batch.mask.tolist() == [[1] * 6, [1] * 5 + [0]]
    assert samples.labels.tolist() == [1, 0]
    assert samples.describe(1) == "line 3: good | bad"


def test_a_model_of_fixed_length_gets_that_length_and_the_padding_is_known(tmp_path):
    samples = open_dataset(text(tmp_path, "text\ngood\ngood bad film\n"))
    short, long = batches(samples, range(2), [model_input("x", "int64", 1, 4)], 8)
    assert (short.feed["x"].tolist(), long.feed["x"].tolist()) == ([[2, 4, 3, 0]], [[2, 4, 5, 3]])
    assert short.mask.tolist() == [[True, True, True, False]]
    assert samples.labels is None


def test_a_tokenizer_file_keeps_its_pad_token_but_not_its_fixed_length(tmp_path):
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "good": 1, "<fill>": 2}))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.padding = Padding(pad_id=2, pad_token="<fill>", length=16)
    tokenizer.truncation = Truncation(3)
    settings = {"tokenizer": write(tmp_path / "tokenizer.json", tokenizer.to_str())}
    contents = "text\ngood\ngood good good good\n"
    assert read_all(text(tmp_path, contents, **settings), IDS)[0].tolist() == [[1, 2, 2], [1, 1, 1]]
    assert read_all(text(tmp_path, contents, max_length=2, **settings), IDS)[0].tolist() == [[1, 2], [1, 1]]


def test_a_vocabulary_with_capitals_keeps_the_case(tmp_path):
    cased = write(tmp_path / "cased.txt", "\ufeff" + "\r\n".join([*VOCABULARY, "Good"]))
    assert read_all(text(tmp_path, "text\nGood good\n", tokenizer=cased), IDS)[0].tolist() == [[2, 11, 4, 3]]


@pytest.mark.parametrize(
    ("contents", "settings", "message"),
    [
        ("text,label\n", {}, "the dataset is empty"),
        ("sentence,label\ngood,1\n", {}, "no column named 'text'.*'sentence', 'label'"),
        ("text,label\ngood,1\n", {"label": "lable"}, "no column named 'lable' .did you mean 'label'"),
        ("sentence,source\ngood,web\nbad,text\nfilm,web\n", {}, "no column named 'text'"),
        ("text,text\ngood,bad\n", {}, ":1: two columns are named 'text'"),
        ("label,text\n1,good, bad\n", {}, ":2: 3 fields, but the header has 2"),
        ("text,label\ngood\n", {}, ":2: 1 fields"),
        ('label,text\n1,"good\n0,bad\n', {}, ":2: a quote is not closed"),
        ("text,label\ngood,1\nbad,\n", {}, ":3: the label is empty"),
        ("text,label\ngood,positive\n", {}, ":2: the label 'positive' .*'classes'"),
        ("text,label\ngood,-1\n", {}, ":2: the label '-1' is not a class number"),
        ("text,label\ngood,0\n", {"classes": ["1", "2"]}, ":2: the label '0' is not one of 'classes'"),
        ("text\ncafé\n".encode("cp1252"), {}, ":2: byte 4 is not UTF-8"),
        ("text\ngood\n".encode("utf-16"), {}, ":1: byte 1 is not UTF-8"),
        ('{"text": "good"}\n{"text": null}\n', {}, ":2: 'text' is null"),
        ('{"text": "good"}\n{"text": "bad", "label": 1}\n', {}, ":1: no column named 'label'"),
        ('{"text": "good \\ud83d"}\n', {}, ":1: 'text' holds half of a character"),
        ('{"text": "good"}\n7\n', {}, ":2: expected one JSON object a line"),
    ],
)
def test_a_faulty_table_is_named_by_its_line(tmp_path, contents, settings, message):
    with pytest.raises(SetupError, match=rf"data\.csv.*{message}"):
        read_all(text(tmp_path, contents, "data.csv", **settings), IDS)


def test_an_input_that_no_tokenizer_gives_is_named(tmp_path):
    with pytest.raises(SetupError, match="cannot feed the model's input 'pixels'"):
        read_all(text(tmp_path, TSV), IDS, model_input("pixels"))


def test_a_missing_extra_is_named(tmp_path):
    script = """if True:
        import sys
        sys.modules["PIL"] = sys.modules["tokenizers"] = None
        from pytest_model_matrix.errors import SetupError
        from pytest_model_matrix.datasets import open_dataset
        from pytest_model_matrix.datasets.images import Images
        from pytest_model_matrix.datasets.text import Text
        for keys in Images(path="."), Text(path=".", tokenizer="."):
            try:
                open_dataset(keys)
            except SetupError as error:
                print(error)
    """
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "pip install 'Pillow'" in printed
    assert "pip install 'tokenizers>=1.0'" in printed


def test_a_column_named_like_labels_is_pointed_out(tmp_path):
    path = write(tmp_path / "data.csv", "text,target\ngood film,1\n")
    samples = open_dataset(Text(path=path, tokenizer=write_vocabulary(tmp_path)))
    assert (samples.labels, samples.likely_labels) == (None, "label: target")
