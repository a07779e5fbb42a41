import pytest
from support.comparisons import Bench, Deep


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """One for all tests, which spares each hashing the runtime, and would show up a key that is too loose."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def bench(tmp_path, shared_cache):
    return Bench(tmp_path, shared_cache)


@pytest.fixture(scope="session")
def deep(tmp_path_factory):
    return Deep.build(tmp_path_factory.mktemp("deep"))
