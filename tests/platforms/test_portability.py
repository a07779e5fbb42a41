"""What differs between systems. These also run on Windows and macOS, so they use no shell."""

import os
import subprocess
import sys

import pytest
from support.cmake import CMake, needs_cmake, write_project
from support.project import REPOSITORY

MATRIX = r"""
    tests:
      größe-✓: {command: [$python, -c, "print('caf\\xe9 \\u2713')"], pass_regex: "café ✓"}
      forbidden: {command: [$python, -c, "print('\\xe9chec')"], fail_regex: "échec"}
      unset:
        command: [$python, -c, "import os; print(os.environ.get('SET_OUTSIDE', 'gone'))"]
        env: {Set_Outside: null}
      hangs: {command: [$python, -c, "import time; time.sleep(600)"], timeout: 0.5}
"""


def test_a_run_from_another_drive_judges_any_text_and_follows_the_systems_variables(project):
    matrix = project.write("matrix.yaml", MATRIX)
    project.path = REPOSITORY  # on Windows runners and under Wine, not the drive of temporary files
    run = project.pytest(matrix, env={"SET_OUTSIDE": "kept"})
    assert run.outcomes == {"größe-✓": "passed", "forbidden": "failed", "unset": "passed", "hangs": "timeout"}
    assert run.code == 1
    assert run.tests["unset"]["output"].strip() == ("gone" if sys.platform == "win32" else "kept")
    assert "is valid" in project.harness("check", matrix).out


def test_the_command_writes_utf_8_to_a_pipe(project):
    project.write("matrix.yaml", "tests: {größe-✓: {command: [$python, -c, exit(1)]}}")
    code_page = {"PYTHONIOENCODING": "cp1252"}
    for arguments in (["list"], ["run", "--json", "run.json"], ["merge", "run.json"]):
        out = project.harness(*arguments, env=code_page).out
        assert "größe-✓" in out
        assert "Traceback" not in out


@needs_cmake
def test_an_imported_suite_runs(project):
    source = write_project(
        project,
        """
        add_test(NAME greets COMMAND ${CMAKE_COMMAND} -E echo "grüß dich")
        set_tests_properties(greets PROPERTIES PASS_REGULAR_EXPRESSION "grüß")
        add_test(NAME fails COMMAND ${CMAKE_COMMAND} -E false)
        """,
    )
    generator = ["-G", "Ninja"] if sys.platform == "win32" else []  # the default there needs Visual Studio
    build = CMake().configure(source, source / "build", *generator)
    imported = project.harness("import", build, "-o", "matrix.yaml")
    assert imported.code == 0, imported.out
    assert project.harness("run").outcomes == {"greets": "passed", "fails": "failed"}


def run_after_mounting(project, mounts, **variables):
    """In a mount namespace of its own, which nothing else sees."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if sys.platform != "linux" or subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    project.write("matrix.yaml", "tests: {writes: {command: [touch, $out/file]}}")
    script = f'{mounts} && cd "$PWD" && exec "$0" -m pytest_model_matrix run'
    environment = project.environment() | variables
    command = [*unshare, "sh", "-c", script, sys.executable]
    return subprocess.run(command, cwd=project.path, env=environment, capture_output=True, text=True)


def test_a_run_without_proc_is_refused(project):
    done = run_after_mounting(project, "mount -t tmpfs none /proc")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "/proc is not mounted" in done.stderr


def test_a_read_only_checkout_runs_with_its_logs_elsewhere(project, tmp_path):
    read_only = 'mount -o bind,ro "$PWD" "$PWD"'
    done = run_after_mounting(project, read_only, XDG_STATE_HOME=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    assert os.listdir(project.path) == ["matrix.yaml"]
    assert list(tmp_path.rglob("file"))

    done = run_after_mounting(project, read_only, XDG_STATE_HOME=str(project.path))
    assert "set XDG_STATE_HOME" in done.stderr
