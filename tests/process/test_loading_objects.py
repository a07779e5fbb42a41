import json
import sys

import pytest

from pytest_model_matrix.child.call import load_object
from pytest_model_matrix.errors import SetupError


@pytest.fixture(autouse=True)
def private_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_file_is_loaded_once_with_its_neighbours_and_replaces_no_library(tmp_path):
    (tmp_path / "json.py").write_text("import its_neighbour\nclass Pass:\n    level = its_neighbour.LEVEL")
    (tmp_path / "its_neighbour.py").write_text("LEVEL = 3")
    assert load_object(f"{tmp_path}/json.py:Pass.level") == 3
    assert load_object(f"{tmp_path}/json.py:Pass") is load_object(f"{tmp_path}/json.py:Pass")
    assert load_object("json:loads") is json.loads


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("json", "should be 'file.py:name'"),
        ("json:lodas", "json has no 'lodas' .did you mean 'loads'"),
        ("no_such.module:f", "no module named 'no_such.module'"),
        ("/no/such.py:f", "/no/such.py: no such file"),
    ],
)
def test_what_is_not_there_is_named(reference, message):
    with pytest.raises(SetupError, match=message):
        load_object(reference)
