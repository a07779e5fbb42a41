import os

import pytest
from support.server import Server
from support.store import Store

from pytest_model_matrix.cli import main


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")) or name.startswith("HARNESS_"):
            monkeypatch.delenv(name)


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    yield store
    store.close()


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def other_server():
    with Server() as server:
        yield server


@pytest.fixture
def pin(store, capsys, monkeypatch):
    monkeypatch.chdir(store.root)

    def run(*words):
        code = main(["pin", "--cache", str(store.cache.root), *words])
        return code, "".join(capsys.readouterr())

    return run
