import sys

import pytest

STUCK_IN_C = """
def stuck():
    print("last words")
    sum(range(10**15))

stuck()
"""

SELF_PORTRAIT = """
import os, sys
print(sys.path, sys.argv, sys.flags, __name__, sorted(os.environ), os.environ.get("PYTHONPATH"))
print(getattr(sys.modules.get("sitecustomize"), "__file__", None))
"""


def test_a_script_stuck_in_c_with_the_gil_shows_its_stack_and_its_last_output(bench):
    ran = bench.script(STUCK_IN_C, timeout=0.5)
    assert ran.headline == ("timeout", "timed out after 0.5 s")
    assert 'script.py", line 4 in stuck' in ran.verdict.reason
    assert ran.log == "last words\n"
    assert sorted(file.name for file in ran.folder.iterdir()) == ["log", "script.py"]


def test_a_script_that_crashes_shows_its_stack(bench):
    ran = bench.script("import ctypes\nctypes.string_at(0)")
    assert ran.headline == ("crashed", "killed by SIGSEGV (segmentation fault)")
    assert 'script.py", line 2 in <module>' in ran.verdict.reason


@pytest.mark.parametrize("has_own_hook", [False, True])
def test_a_script_sees_what_it_would_see_when_run_by_hand(native, tmp_path, has_own_hook):
    (tmp_path / "sitecustomize.py").touch()
    setting = [f"PYTHONPATH={tmp_path}"] if has_own_hook else []
    ran = native.script(SELF_PORTRAIT, env={"PYTHONPATH": str(tmp_path) if has_own_hook else None})
    argv = ["env", "-u", "PYTHONPATH", *setting, sys.executable, "script.py"]
    assert ran.log == native.command(argv, cwd=str(ran.folder)).log
    assert (str(tmp_path / "sitecustomize.py") in ran.log) == has_own_hook
