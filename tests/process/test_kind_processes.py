import os
import signal

import psutil
import pytest
from support.jobs import Bench
from support.processes import living, read_pids, wait_until

ENDINGS = [
    ((), "passed", ""),
    (("fail",), "failed", "too far off"),
    (("skip",), "skipped", "not here"),
    (("lack_a_file",), "error", "no such dataset"),
    (("system_exit",), "failed", "SystemExit: 0"),
    (("abort_on_exit",), "crashed", "killed by SIGABRT, in the stage 'abort_on_exit' (aborted)"),
    (("exit_badly",), "crashed", "exited with code 3 after giving a result, in the stage 'exit_badly'"),
    (("exit_badly", "skip"), "crashed", "exited with code 3 after giving a result, in the stage 'skip'"),
    (
        ("pass_in_a_fork",),
        "crashed",
        "exited with code 0 before giving a result, in the stage 'pass_in_a_fork'",
    ),
    (("record", "fail"), "failed", "too far off"),
]


@pytest.mark.parametrize(("steps", "outcome", "headline"), ENDINGS, ids=["+".join(row[0]) for row in ENDINGS])
def test_only_a_return_and_a_clean_exit_pass(native, steps, outcome, headline):
    ran = native.kind(*steps)
    assert ran.headline == (outcome, headline)
    assert ("Traceback" in ran.verdict.reason) == ("system_exit" in steps)


def test_a_segfault_a_kill_and_a_silent_exit_are_three_distinct_failures(bench):
    segfault, killed, silent = (bench.kind(step).verdict for step in ("segfault", "get_killed", "vanish"))
    assert segfault.outcome == killed.outcome == silent.outcome == "crashed"
    assert segfault.reason.startswith("killed by SIGSEGV, in the stage 'segfault'")
    assert "in segfault\n" in segfault.reason
    assert killed.reason.startswith("killed by SIGKILL, in the stage 'get_killed'")
    assert silent.reason == "exited with code 0 before giving a result, in the stage 'vanish'"


def test_an_earlier_attempts_pass_is_not_taken_for_this_ones(native):
    first = native.kind()
    assert native.kind("vanish", folder=first.folder).verdict.outcome == "crashed"


def test_a_kind_that_returns_a_value_has_not_passed(native):
    outcome, headline = native.kind(function="return_false").headline
    assert outcome == "error"
    assert "returned a bool" in headline


def test_an_unexpected_exception_fails_with_the_kinds_own_traceback(native):
    ran = native.kind("divide")
    assert ran.headline == ("failed", "ZeroDivisionError: division by zero")
    assert "return 1 / 0" in ran.verdict.reason
    assert "child.py" not in ran.verdict.reason


@pytest.mark.parametrize("afterwards", ["describe", "skip", "divide", "vanish", "segfault", "hold_the_gil"])
def test_a_recorded_failure_stands_whatever_follows(native, afterwards):
    verdict = native.kind("record", afterwards, timeout=0.3 if afterwards == "hold_the_gil" else 60).verdict
    assert (verdict.outcome, verdict.reason, verdict.metrics["loss"]) == ("failed", "recorded early", 0.5)


def test_a_timeout_names_the_limit_the_stage_and_the_stack(bench, path):
    limit = 1 if path == "portable" else 0.3  # there, the interpreter's start counts
    ran = bench.kind("hold_the_gil", timeout=limit)
    assert ran.headline == ("timeout", f"timed out after {limit} s, in the stage 'hold_the_gil'")
    assert "in hold_the_gil\n" in ran.verdict.reason
    assert ran.verdict.reason.endswith("in act")


def test_a_kind_gets_its_keys_folder_and_environment_and_keeps_its_output(bench):
    folder = bench.new_folder()
    for name in ("msgspec.py", "pickle.py", "harness.py"):
        (folder / name).write_text("raise SystemExit('the working folder shadowed an import')")
    ran = bench.kind("describe", "print_both_ways", number=float("nan"), folder=folder, env={"FLAVOUR": "a"})
    expected = {"number": "nan", "cwd": str(folder), "stdin": "", "flavour": "a"}
    assert expected.items() <= ran.verdict.metrics.items()
    assert ran.log == "from Python\nfrom C"


def test_kinds_share_a_parent_but_no_state_until_the_environment_differs(native):
    first, second, third = (
        native.kind("describe", env=env).verdict.metrics for env in ({}, {}, {"FLAVOUR": "b"})
    )
    assert first["parent"] == second["parent"] != third["parent"]
    assert not second["was_described"]
    assert living([first["parent"]]) == []


def test_a_forked_kinds_memory_and_leftovers_are_its_own(native):
    large = native.kind("take_memory", "leave_a_process")
    small = native.kind()
    assert small.exit.peak_memory < 100_000_000 < large.exit.peak_memory
    assert (len(large.exit.leftovers), small.exit.leftovers) == (1, [])
    assert living([large.verdict.metrics["left"]]) == []


def test_a_killed_warm_parent_costs_one_test_at_most_and_leaks_nothing(native):
    ran = native.kind("kill_parent")
    assert ran.verdict.outcome == "crashed"
    assert living(read_pids(ran.folder / "pids", 2)) == []
    os.kill(native.kind("describe").verdict.metrics["parent"], signal.SIGKILL)
    assert native.kind().verdict.outcome == "passed"


def test_a_library_that_starts_a_thread_is_not_forked(native):
    source = "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()"
    (native.root / "threaded.py").write_text(source)
    assert native.kind("describe", preload=("threaded",)).verdict.metrics["threads"] == 2


def test_numpy_computes_in_a_fork_of_a_parent_with_a_blas_pool(native):
    ran = native.kind("multiply", "describe", preload=("numpy",), env={"OPENBLAS_NUM_THREADS": "2"})
    assert (ran.verdict.metrics["product"], ran.verdict.metrics["shape"]) == (300, [300, 300])
    assert "supervisor.warm" in " ".join(psutil.Process(ran.verdict.metrics["parent"]).cmdline())


@pytest.mark.parametrize(
    ("source", "outcome", "headline"),
    [
        ("raise OSError('no libfoo')", "failed", "OSError: no libfoo"),
        ("import os; os.abort()", "crashed", "killed by SIGABRT (aborted)"),
    ],
)
def test_a_library_that_cannot_be_imported_is_that_tests_fault(native, source, outcome, headline):
    (native.root / f"{outcome}_library.py").write_text(source)
    assert native.kind(preload=(f"{outcome}_library",)).headline == (outcome, headline)


def test_warming_imports_ahead_and_outside_the_tests_limit(tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text(
        "import os, time\nopen(f'{__file__}.{os.getpid()}', 'w')\ntime.sleep(0.6)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("HARNESS_PORTABLE", raising=False)
    with Bench(tmp_path) as bench:
        bench.supervisor.warm(["slow"])
        [imported] = wait_until(lambda: list(tmp_path.glob("slow.py.*")))
        parent = bench.kind("describe", preload=("slow",), timeout=0.4).verdict.metrics["parent"]
    assert imported.suffix == f".{parent}"
    assert living([parent]) == []


def test_a_banner_printed_as_python_starts_disturbs_nothing(path, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome to the cluster', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Bench(tmp_path) as bench:
        assert bench.kind().verdict.outcome == "passed"
