"""Several distributions install the one package `onnxruntime`."""

import sys

import pytest

from pytest_model_matrix.machine import mixed_runtime_problem


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves an installer's record in the first or the second folder on the path."""

    def record(name, installer="pip", site="first", package="onnxruntime"):
        folder = tmp_path / site / f"{name}-1.24.1.dist-info"
        folder.mkdir(parents=True)
        (folder / "RECORD").write_text(f"{package}/__init__.py,sha256=x,1\n")
        (folder / "INSTALLER").write_text(f"{installer}\n")

    def problem():
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", [str(tmp_path / "first"), str(tmp_path / "second")])
            return mixed_runtime_problem()

    record.problem = problem
    return record


@pytest.mark.parametrize(
    ("plain", "gpu", "commands"),
    [
        ("pip", "pip", ["-m pip uninstall -y onnxruntime\n", "--no-deps onnxruntime-gpu==1.24.1"]),
        ("uv", "uv", ["uv pip uninstall", "uv pip install", "override-dependencies"]),
        ("pip", "conda", ["-m pip uninstall -y onnxruntime\n", "conda install -y --force-reinstall"]),
        ("conda", "pip", ["conda remove", "-m pip install --force-reinstall"]),
    ],
)
def test_each_build_is_mended_with_the_tool_that_installed_it(install, plain, gpu, commands):
    install("onnxruntime", plain)
    install("onnxruntime_gpu", gpu)
    assert [command for command in commands if command not in install.problem()] == []


def test_the_plain_build_may_not_hide_another(install):
    install("onnxruntime")
    install("onnxruntime_openvino", site="second")
    assert "To keep onnxruntime-openvino" in install.problem()


def test_one_build_passes_beside_its_add_ons_and_before_a_plain_one(install):
    install("onnxruntime_gpu")
    install("onnxruntime_extensions", package="onnxruntime_extensions")
    install("onnxruntime", site="second")
    assert install.problem() is None
