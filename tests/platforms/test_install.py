"""scripts/install.py, with a uv that only notes what it is asked for. `make openvino` installs for real."""

import subprocess
import venv

import pytest
from support.project import REPOSITORY


@pytest.fixture
def install(tmp_path):
    venv.create(tmp_path, symlinks=True)
    (tmp_path / "bin/uv").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    (tmp_path / "bin/uv").chmod(0o755)

    def install(build=None, version=None):
        if build:
            [site] = tmp_path.glob("lib/*/site-packages")
            record = site / f"{build}-{version}.dist-info"
            record.mkdir()
            (record / "METADATA").write_text(f"Name: {build}\nVersion: {version}\n")
            (record / "top_level.txt").write_text("onnxruntime\n")
        command = [tmp_path / "bin/python", REPOSITORY / "scripts/install.py", "--extra", "coco"]
        return subprocess.run(command, env={"PATH": str(tmp_path / "bin")}, capture_output=True, text=True)

    return install


def asked_for(done, name):
    return any(line.startswith(name) for line in done.stdout.splitlines())


def test_the_plain_build_is_installed_only_where_there_is_no_other(install):
    assert asked_for(install(), "onnxruntime")
    done = install("onnxruntime_gpu", "1.100.0")
    assert "Keeping onnxruntime_gpu 1.100.0" in done.stdout
    assert not asked_for(done, "onnxruntime")
    assert asked_for(done, "pillow")
    assert not asked_for(done, "pytest-model-matrix")
    assert done.stdout.splitlines()[-2:] == ["--no-deps", str(REPOSITORY)]


def test_a_build_that_is_too_old_is_refused_and_not_replaced(install):
    done = install("onnxruntime", "1.9.0")
    assert (done.returncode, done.stdout) == (1, "")
    assert "onnxruntime 1.9.0 is too old" in done.stderr
