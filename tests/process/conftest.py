import pytest
from support.jobs import Bench


@pytest.fixture(scope="module", params=["native", "portable"])
def path(request):
    """Slots made under this fixture take Linux's own path, and then the one for any platform."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_PORTABLE", "1" if request.param == "portable" else "0")
        yield request.param


@pytest.fixture(scope="module")
def bench(path, tmp_path_factory):
    """One supervisor for a whole file, so each test also shows that it survived the ones before."""
    with Bench(tmp_path_factory.mktemp("bench")) as bench:
        yield bench


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HARNESS_PORTABLE", raising=False)
        bench = Bench(tmp_path_factory.mktemp("bench"))
    with bench:
        yield bench
