import tarfile

import pytest
from support.project import REPOSITORY


@pytest.fixture(scope="session")
def paddle_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paddle")
    with tarfile.open(REPOSITORY / "fixtures" / "paddle.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder
