import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.jobs import Bench
from support.processes import STUBBORN_TREE, living, read_pids, wait_until

MB = 10**6


def test_a_command_gets_its_folder_environment_and_an_empty_stdin(bench):
    ran = bench.shell('pwd; echo "$ADDED ${HOME-unset}" >&2; cat', env={"ADDED": "é", "HOME": None})
    assert ran.log == f"{ran.folder}\né unset\n"
    assert ran.headline == ("passed", "")


def test_a_program_is_looked_up_in_the_tests_own_path_and_folder(bench):
    folder = bench.new_folder()
    (folder / "mine").write_text("#!/bin/sh\necho found")
    (folder / "mine").chmod(0o755)
    assert bench.command(["mine"], env={"PATH": str(folder)}).log == "found\n"
    assert bench.command(["./mine"], folder=folder).log == "found\n"
    assert bench.command(["mine"]).headline == ("error", "could not start: mine: No such file or directory")


def test_a_script_with_no_first_line_runs_in_sh_but_a_foreign_binary_does_not(bench):
    folder = bench.new_folder()
    for name, contents in {"plain": b'echo "$1"', "foreign": b"MZ\0\0\nexit 0\n", "empty": b""}.items():
        (folder / name).write_bytes(contents)
        (folder / name).chmod(0o755)
    assert bench.command(["plain", "a b"], env={"PATH": str(folder)}).log == "a b\n"
    assert bench.command(["./plain"], folder=folder).headline == ("passed", "")
    for program in ("./foreign", "./empty"):
        reason = f"could not start: {program}: Exec format error"
        assert bench.command([program], folder=folder).headline == ("error", reason)


@pytest.mark.parametrize(
    ("argv", "settings", "cause"),
    [
        (["true"], {"cwd": "/no/such/folder"}, "/no/such/folder: No such file or directory"),
        (["true"], {"log": "/no/such/log"}, "/no/such/log: No such file or directory"),
        (["/etc/passwd"], {}, "/etc/passwd: Permission denied"),
        (["true", "a\0b"], {}, "null byte"),
        (["true"], {"env": {"A=B": "c"}}, "illegal environment variable name"),
        ([""], {}, ""),
    ],
)
def test_what_cannot_start_is_an_error_that_will_fail_does_not_excuse(bench, argv, settings, cause):
    verdict = bench.command(argv, {"will_fail": True}, **settings).verdict
    assert verdict.outcome == "error"
    assert verdict.reason.startswith("could not start: ")
    assert cause in verdict.reason


def test_a_command_inherits_no_ignored_signal_and_no_stray_descriptor(bench):
    assert bench.shell("kill -PIPE $$").exit.code == -signal.SIGPIPE
    assert bench.shell("ls /proc/$$/fd").log.split() == ["0", "1", "2"]


def test_on_linux_a_signal_that_the_runner_ignores_still_ends_a_command(tmp_path, monkeypatch):
    monkeypatch.delenv("HARNESS_PORTABLE", raising=False)
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as under nohup
    try:
        with Bench(tmp_path) as bench:
            assert bench.shell("kill -HUP $$").exit.code == -signal.SIGHUP
    finally:
        signal.signal(signal.SIGHUP, before)


def test_reopening_stderr_does_not_erase_what_came_before(bench):
    ran = bench.shell("echo FAILED; echo bye > /dev/stderr", {"fail_regex": ["FAILED"]})
    assert ran.log == "FAILED\nbye\n"
    assert ran.verdict.outcome == "failed"


def test_output_that_could_not_be_saved_is_never_a_pass(bench):
    ran = bench.shell("echo FAILED", {"fail_regex": ["FAILED"]}, log="/dev/full")
    assert ran.headline == ("error", "its output could not be saved: /dev/full: No space left on device")


@pytest.mark.parametrize("path", ["portable"], indirect=True)  # the native path is tested end to end
def test_a_timeout_ends_plain_setsid_and_double_forked_children_that_ignore_term(bench):
    ran = bench.shell(STUBBORN_TREE, {"will_fail": True, "exit_code": "any"}, timeout=0.3)
    assert ran.headline == ("timeout", "timed out after 0.3 s")
    assert living(read_pids(ran.folder / "pids", 4)) == []


def test_a_leftover_is_killed_and_named_and_the_test_passes(bench):
    ran = bench.shell("setsid sleep 600 & echo $! > pids")
    [pid] = read_pids(ran.folder / "pids")
    assert ran.headline == ("passed", "")
    assert ran.verdict.notes == [f"killed 1 leftover process: sleep (pid {pid})"]
    assert living([pid]) == []
    assert bench.command(["true"]).verdict.notes == []


def test_on_linux_a_leftover_cannot_hide_by_dropping_its_session_and_environment(native):
    ran = native.shell("(env -i setsid sleep 600 & echo $! > pids)")
    assert len(ran.exit.leftovers) == 1
    assert living(read_pids(ran.folder / "pids")) == []


def test_a_server_is_kept_with_its_output_until_the_slot_closes(path, tmp_path):
    with Bench(tmp_path) as bench:
        server = "while [ ! -e ask ]; do sleep 0.01; done; echo answer; exec sleep 600"
        ran = bench.shell(f"({server}) & echo $! > pids", keep_leftovers=True)
        [pid] = read_pids(ran.folder / "pids")
        assert ran.verdict.notes == []
        (ran.folder / "ask").touch()
        wait_until(lambda: ran.log == "answer\n" and psutil.Process(pid).name() == "sleep")
        assert bench.supervisor.close() == [f"sleep (pid {pid})"]
    assert living([pid]) == []


def test_an_interrupt_gives_the_test_time_to_clean_up_and_is_never_a_pass(bench):
    folder = bench.new_folder()
    text = "trap 'echo tidied; exit 0' TERM; sleep 600 & echo $! > pids; wait"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(bench.shell, text, folder=folder, keep_leftovers=True)
        [pid] = read_pids(folder / "pids")
        wait_until(lambda: psutil.Process(pid).name() == "sleep")
        bench.supervisor.interrupt()
    assert running.result().headline == ("interrupted", "interrupted")
    assert running.result().log == "tidied\n"
    assert living([pid]) == []


def test_an_interrupt_just_before_a_job_stops_that_job_only(bench):
    bench.supervisor.interrupt()
    assert bench.command(["sleep", "600"]).verdict.outcome == "interrupted"
    assert bench.command(["true"]).verdict.outcome == "passed"


def test_peak_memory_is_the_tests_own(bench):
    ballast = b"x" * 200 * MB  # the runner's, which must not count
    large = bench.script("data = b'x' * 100_000_000").exit.peak_memory
    small = bench.command(["true"]).exit.peak_memory
    assert small < 50 * MB < 100 * MB < large < len(ballast)


def test_a_killed_supervisor_costs_one_test_and_leaks_nothing(bench):
    ran = bench.shell("setsid sleep 600 & echo $! $$ > pids; kill -KILL $PPID; exec sleep 600")
    assert ran.headline == ("crashed", "the process that supervised it was killed")
    assert living(read_pids(ran.folder / "pids", 2)) == []
    assert bench.command(["true"]).verdict.outcome == "passed"


@pytest.mark.parametrize(
    ("hiding", "victims"),
    [("env -i", "$PPID"), ("", "$(cut -d' ' -f4 /proc/$PPID/stat) $PPID")],
    ids=["the guard finds a hidden process", "the runner stands in for a killed guard"],
)
def test_on_linux_the_supervisor_has_two_stand_ins(native, hiding, victims):
    ran = native.shell(f"({hiding} setsid sleep 600 & echo $! > pids); sleep 0.1; kill -KILL {victims}")
    assert ran.exit.lost
    assert living(read_pids(ran.folder / "pids")) == []


def test_a_supervisor_killed_between_tests_costs_none(bench):
    supervisor = int(bench.shell("echo $PPID").log)
    os.kill(supervisor, signal.SIGKILL)
    wait_until(lambda: not living([supervisor]))
    assert bench.command(["true"]).verdict.outcome == "passed"


RUNNER_THAT_FORKS = """
import os, sys
from pytest_model_matrix.run.jobs import Job
from pytest_model_matrix.run.jobs import Supervisor

supervisor = Supervisor()
supervisor.run(Job(work=["true"], cwd=".", log="log", timeout=0))
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
supervisor.run(Job(work=["sh", "-c", sys.argv[1]], cwd=".", log="log", timeout=0))
"""


def test_the_runners_death_is_noticed_although_a_fork_of_it_lives_on(path, tmp_path):
    argv = [sys.executable, "-c", RUNNER_THAT_FORKS, "setsid sleep 600 & echo $! $$ $PPID > pids; wait"]
    with subprocess.Popen(argv, cwd=tmp_path, stdin=subprocess.PIPE) as runner:
        pids = read_pids(tmp_path / "pids", 3)
        runner.kill()
        wait_until(lambda: not living(pids))
