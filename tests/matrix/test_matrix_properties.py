import contextlib
import itertools
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.project import REPOSITORY
from support.reading import load

from pytest_model_matrix.errors import MatrixError
from pytest_model_matrix.matrix import names

quick = settings(max_examples=120, derandomize=True, deadline=None, database=None)
SHOWCASE = (REPOSITORY / "matrix.yaml").read_bytes().replace(b"include:", b"#").replace(b"providers", b"[]")
KEYS = """version include jobs opt_in defaults overrides options assets models datasets templates tests a b
    set match when default env kind extends matrix exclude discover id command script needs cleans_up timeout
    url path files quantize model format dataset quant_model inputs expect labels $a""".split()  # noqa: SIM905
WORDS = [
    *KEYS,
    "",
    "1",
    "-1",
    "quant",
    "golden",
    "npz",
    "*",
    "$",
    "${",
    "$out",
    "${tests.a}",
    "${env.A}",
    "a < 1",
]
leaves = st.sampled_from(WORDS) | st.none() | st.text(max_size=4)
trees = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def gives_a_matrix_or_our_error(folder, text):
    with contextlib.suppress(MatrixError):
        return load(folder, text).path == folder / "matrix.yaml"
    return True


@quick
@given(st.binary(max_size=60) | st.text("-:?[]{},&*!|>'\"%$#<\n\t ab", max_size=40).map(str.encode))
def test_any_bytes_give_a_matrix_or_our_error(folder, data):
    assert gives_a_matrix_or_our_error(folder, data)


@quick
@given(st.integers(0, len(SHOWCASE)), st.integers(0, 30), st.sampled_from(WORDS))
def test_any_damage_to_the_showcase_gives_a_matrix_or_our_error(folder, at, length, word):
    assert gives_a_matrix_or_our_error(folder, SHOWCASE[:at] + word.encode() + SHOWCASE[at + length :])


@settings(quick, max_examples=60)
@given(
    st.dictionaries(st.sampled_from(KEYS[:12]), trees, max_size=3),
    st.dictionaries(st.sampled_from(KEYS), trees, max_size=3),
)
def test_any_structure_gives_a_matrix_or_our_error(folder, top, test):
    document = {"tests": {"a": {"command": "x", **test}}, **top}
    assert gives_a_matrix_or_our_error(folder, json.dumps(document).encode())


@quick
@given(st.lists(st.lists(st.integers(0, 99), min_size=1, max_size=4, unique=True), min_size=1, max_size=3))
def test_axes_give_each_combination_once_and_in_order(folder, axes):
    matrix = {f"x{index}": values for index, values in enumerate(axes)}
    document = {"tests": {"t": {"matrix": matrix, "command": [f"${axis}" for axis in matrix]}}}
    found = [(test.name, test.keys.command) for test in load(folder, json.dumps(document)).tests.values()]
    rows = [list(map(str, row)) for row in itertools.product(*axes)]
    assert found == [(f"t[{'-'.join(row)}]", row) for row in rows]


letters = st.sampled_from("abc")
layers = st.fixed_dictionaries(
    {},
    optional={
        "retries": st.integers(0, 9),
        "labels": st.lists(letters),
        "env": st.dictionaries(letters, letters),
    },
)


@quick
@given(st.tuples(*[layers] * 5))
def test_merging_is_a_fold_over_the_layers(folder, stack):
    defaults, template, own, row, override = stack
    document = {
        "defaults": defaults,
        "templates": {"base": template},
        "tests": {
            "t": {"command": "x", "extends": "base", "matrix": {"r": [{"id": "r", "set": row}]}, **own}
        },
        "overrides": [{"match": "t*", "set": override}],
    }
    test = load(folder, json.dumps(document)).tests["t[r]"]
    assert test.retries == [0, *(layer["retries"] for layer in stack if "retries" in layer)][-1]
    assert set(test.labels) == {label for layer in stack for label in layer.get("labels", ())}
    assert test.env == {key: value for layer in stack for key, value in layer.get("env", {}).items()}


@quick
@given(st.text("$a{}.:- \\", max_size=12))
def test_a_defined_value_arrives_as_it_was_typed(folder, value):
    matrix = load(folder, "options: {a: x, b: <$a>}\ntests: {t: {command: [$a, $b]}}", a=value)
    assert names.bind(matrix.tests["t"].keys.command, pytest.fail) == [value, f"<{value}>"]


def tenfold(line):
    return "options:\n  o0: &o0 [xxxxxxxxxx]\n" + "".join(line(n, f"o{n - 1}") for n in range(1, 20))


TOO_MUCH = {
    "aliases": tenfold(lambda n, last: f"  o{n}: &o{n} [{', '.join([f'*{last}'] * 10)}]\n"),
    "lists": tenfold(lambda n, last: f"  o{n}: [{', '.join([f'${last}'] * 10)}]\n"),
    "text": tenfold(lambda n, last: f"  o{n}: {f'${last}' * 10}\n").replace("[xxxxxxxxxx]", "x"),
    "axes": json.dumps({"tests": {"t": {"matrix": {f"a{n}": list(range(100)) for n in range(9)}}}}),
    "brackets": "tests: " + "[" * 100_000,
    "dashes": "- " * 100_000,
    "chain": "options:\n" + "".join(f"  o{n}: $o{n + 1}\n" for n in range(2000)) + "  o2000: x",
    "templates": "templates:\n"
    + "".join(f"  t{n}: {{extends: t{n + 1}}}\n" for n in range(2000))
    + "  t2000: {}",
}
UNDER_A_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from pytest_model_matrix.errors import MatrixError
from pytest_model_matrix.matrix.loader import load_matrix
for path in sys.argv[1:]:
    try:
        load_matrix(path)
    except MatrixError as error:
        print(error.problems[0])
"""


def test_what_multiplies_or_nests_too_far_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    for name, text in TOO_MUCH.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-c", UNDER_A_CAP, *TOO_MUCH]
    lines = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert [line.partition(":")[0] for line in lines] == list(TOO_MUCH)
    assert all("(the limit)" in line or "maximum nesting" in line for line in lines), lines
