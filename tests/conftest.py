import os

import pytest
from support.project import Project

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def project(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("project")) as project:
        yield project


@pytest.fixture(scope="module")
def module_project(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("project")) as project:
        yield project
