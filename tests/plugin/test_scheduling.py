import hashlib
import itertools
import os
import signal
import textwrap
from xml.etree import ElementTree

import pytest
from support.server import Reply, Server, wait_until

from pytest_model_matrix.run import folder

OUTCOMES = """
    defaults: {command: ["true"]}
    tests:
      fails: {command: [sh, -c, "echo the output; exit 3"], labels: [one, two]}
      blocked: {needs: fails}
      blocked_twice: {needs: blocked}
      ordered: {after: fails}
      tidy: {cleans_up: fails, command: [test, -d, "${tests.fails}"]}
      absent: {skip: not here}
      needs_absent: {needs: absent}
      uses_absent: {command: [ls, "${tests.absent}"]}
      expected: {command: ["false"], xfail: known}
      unexpected: {xfail: known}
      hangs: {command: [sleep, 60], timeout: 0.1, xfail: known}
      flaky: {command: [sh, -c, 'test -z "$$(ls $out)" && touch $out/x && ! mkdir seen'], retries: 3}
      hopeless: {command: ["false"], retries: 2}
      variable: {command: [echo, "${env.NOT_SET_HERE}"]}
      environment:
        command: [sh, -c, 'test "$$A:$${HOME-gone}:$$PWD" = "fallback:gone:$out"']
        env: {A: "${env.NOT_SET_HERE:-fallback}", HOME: null}
        cwd: $out
"""
EXPECTED = {
    **dict.fromkeys(["ordered", "tidy", "needs_absent", "environment"], "passed"),
    **dict.fromkeys(["fails", "unexpected", "hopeless"], "failed"),
    **dict.fromkeys(["blocked", "blocked_twice"], "blocked"),
    **dict.fromkeys(["absent", "uses_absent"], "skipped"),
    "expected": "xfailed",
    "hangs": "timeout",
    "flaky": "flaky",
    "variable": "error",
}
ENGINES = pytest.mark.parametrize("engine", [["--matrix-jobs=3"], ["-n", "3"]], ids=["slots", "xdist"])


@ENGINES
def test_each_outcome_reaches_every_report(project, engine):
    project.write("matrix.yaml", OUTCOMES)
    run = project.pytest(*engine, "--junitxml=junit.xml", "--durations=1")
    assert (run.code, run.outcomes) == (1, EXPECTED)
    assert (run.tests["flaky"]["attempts"], run.tests["hopeless"]["attempts"]) == (2, 3)
    assert "exited with code 3\n\nthe output" in run.out
    assert "rerun: pytest matrix.yaml::fails" in run.out
    assert "s call     matrix.yaml::hangs" in run.out
    cases = {
        case.get("name"): case for case in ElementTree.parse(project.path / "junit.xml").iter("testcase")
    }
    red = {name for name, case in cases.items() if {child.tag for child in case} & {"failure", "error"}}
    assert red == {name for name, it in EXPECTED.items() if it in ("failed", "blocked", "timeout", "error")}
    assert {it.get("value") for it in cases["fails"].iter("property")} >= {"one", "two"}
    assert float(cases["hangs"].get("time")) >= 0.1


def overlapping(run):
    spans = {name: (it["started"], it["started"] + it["seconds"]) for name, it in run.tests.items()}
    pairs = itertools.permutations(spans, 2)
    return {(a, b) for a, b in pairs if spans[a][0] < spans[b][1] and spans[b][0] < spans[a][1]}


@ENGINES
def test_locks_serial_and_threads_keep_tests_apart(project, engine):
    project.write(
        "matrix.yaml",
        """
        defaults: {command: [sleep, 0.1]}
        tests:
          gpu$n: {locks: gpu, matrix: {n: [1, 2, 3]}}
          alone: {serial: true}
          wide$n: {threads: 2, matrix: {n: [1, 2]}}
          widest: {threads: 64}
          free$n: {matrix: {n: [1, 2]}}
        """,
    )
    run = project.pytest(*engine)
    assert run.code == 0
    for a, b in overlapping(run):
        assert a not in ("alone", "widest")
        assert a[:3] != b[:3] or a.startswith("free")


QUICK = """
    defaults: {command: ["true"]}
    tests:
      before$n: {matrix: {n: [1, 2, 3, 4, 5, 6]}, command: ["true", $n]}
      middle: {MIDDLE}
      after$n: {matrix: {n: [1, 2, 3, 4, 5, 6]}, command: [touch, after$n]}
"""
FAILING_HOOK = """
    import pytest

    def pytest_runtest_call(item):
        if item.name == "middle":
            pytest.fail("the hook objects")
"""


@pytest.mark.parametrize("failure", ["command", "hook", "signal"])
def test_quick_tests_do_not_run_past_a_stop(project, failure):
    middle = {"command": 'command: ["false"]', "hook": "cost: 0", "signal": "command: [sh, interrupt.sh]"}
    project.write("matrix.yaml", QUICK.replace("MIDDLE", middle[failure]))
    project.write("interrupt.sh", "kill -INT $(cat pid); sleep 60")
    hook = textwrap.dedent(FAILING_HOOK) if failure == "hook" else ""
    project.write(
        "conftest.py", f"import os, pathlib; pathlib.Path('pid').write_text(str(os.getpid())){hook}"
    )
    run = project.pytest("-x", "--matrix-jobs=1")
    assert run.code in (1, 2)
    assert [it for name, it in run.outcomes.items() if name.startswith("before")] == ["passed"] * 6
    # A slot is refilled before a hook hears of the result.
    assert len(list(project.path.glob("after*"))) <= (failure == "hook")


@pytest.mark.parametrize("module", ["conftest", "plugin"])
def test_a_command_inherits_what_a_hook_sets_after_collection(project, module):
    project.write(f"{module}.py", "import os\ndef pytest_collection_finish():\n    os.umask(0o27)")
    project.write("check.sh", "test $(umask) = 0027")
    project.write("matrix.yaml", "tests: {only: {command: [sh, check.sh]}}")
    run = project.pytest("matrix.yaml", *(["-p", module] if module == "plugin" else []))
    assert run.outcomes == {"only": "passed"}


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_after_the_last_test_does_not_cost_the_report(project, name):
    project.write("matrix.yaml", "tests: {fails: {command: ['false']}}")
    project.write(
        "conftest.py",
        f"""
        import signal, pytest

        @pytest.hookimpl(tryfirst=True)
        def pytest_sessionfinish():
            signal.raise_signal(signal.{name})
        """,
    )
    run = project.pytest()
    assert (run.code, run.outcomes) == (1, {"fails": "failed"})


def test_quick_tests_are_reported_while_a_long_one_runs(project):
    project.write(
        "matrix.yaml", QUICK.replace("MIDDLE", "command: [sh, -c, 'until rm go; do sleep 0.05; done']")
    )
    process = project.start("-v", "--matrix-jobs=1")
    assert any("before6 PASSED" in line for line in process.stdout)
    project.write("go", "")
    assert project.finish(process).code == 0


def test_among_quick_tests_a_lock_or_a_whole_machine_is_still_waited_for(project):
    project.write(
        "matrix.yaml",
        """
        tests:
          t:
            command: [sh, -c, "mkdir $place && rmdir $place && test ! -e alone", $n]
            matrix:
              n: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]
              sort:
                - {id: a, place: a$n}
                - {id: b, place: b$n}
                - {id: locked, place: locked, set: {locks: one}}
                - {id: alone, place: alone, set: {serial: true}}
        """,
    )
    run = project.pytest("--matrix-jobs=3")
    assert list(run.outcomes.values()) == ["passed"] * 48
    assert not any("alone" in a or ("locked" in a and "locked" in b) for a, b in overlapping(run))


def test_the_longest_start_together_and_history_orders_the_rest(project):
    # The long ones pass only if all four are running at once, before any short one.
    project.write(
        "matrix.yaml",
        """
        tests:
          short_$n: {command: [ls, 7, 8, 9, 10], matrix: {n: [a, b, c, d]}, cost: 1}
          long:
            command: [sh, -c, "touch $n; until test -e 7 -a -e 8 -a -e 9 -a -e 10; do sleep 0.02; done"]
            matrix: {n: [7, 8, 9, 10]}
            timeout: 20
        overrides: [{match: ["long[8]", "long[9]", "long[10]"], set: {cost: $n}}]
        """,
    )
    project.write(".harness/history.json", '{"matrix.yaml::long[7]": 7}')
    assert set(project.pytest("--matrix-jobs=4").outcomes.values()) == {"passed"}


def test_a_download_overlaps_the_tests_that_can_already_run(project):
    with Server() as server:
        url = server.serve("/slow.bin", Reply(b"0123456789", stall_after=5), b"0123456789")
        project.write(
            "matrix.yaml",
            f"""
            assets: {{slow: {{url: "{url}", md5: {hashlib.md5(b"0123456789").hexdigest()}}}}}
            tests:
              waits: {{command: [cat, $slow], cost: 100}}
              ready: {{command: [touch, ran]}}
            """,
        )
        process = project.start("--matrix-jobs=1")
        server.wait_for_request()
        wait_until((project.path / "ran").exists)
        server.release()
        assert project.finish(process).outcomes == {"waits": "passed", "ready": "passed"}


STOPPING = """
    tests:
      setup: {command: ["true"]}
      first: {command: [sh, -c, "touch began; $then"], needs: setup}
      second: {command: [touch, second], needs: setup, after: first}
      tidy: {command: [touch, tidied], cleans_up: setup}
      later: {command: ["true"], after: first}
      tidy_later: {command: [touch, tidied_later], cleans_up: later}
    options: {then: "false"}
"""


@ENGINES
def test_exitfirst_starts_only_the_clean_ups_that_are_owed(project, engine):
    project.write("matrix.yaml", STOPPING)
    run = project.pytest(*engine, "-x")
    assert run.code != 0
    assert (run.outcomes["first"], run.outcomes["tidy"]) == ("failed", "passed")
    assert run.tests["second"]["reason"].startswith("not run")
    assert {"tidied", "second", "tidied_later"} & {path.name for path in project.path.iterdir()} == {"tidied"}


@ENGINES
def test_what_an_owed_clean_up_needs_is_cleaned_up_too(project, engine):
    project.write(
        "matrix.yaml",
        """
        defaults: {command: ["true"]}
        tests:
          setup: {command: ["false"]}
          login: {after: setup}
          tidy: {cleans_up: setup, needs: login}
          logout: {cleans_up: login}
          unrelated: {after: setup}
        """,
    )
    assert project.pytest(*engine, "-x").outcomes == {
        **dict.fromkeys(["login", "tidy", "logout"], "passed"),
        "setup": "failed",
        "unrelated": "interrupted",
    }


def test_a_first_interrupt_still_cleans_up(project):
    project.write("matrix.yaml", STOPPING)
    process = project.start("--matrix-define=then=sleep 600")
    wait_until((project.path / "began").exists)
    process.send_signal(signal.SIGINT)
    run = project.finish(process)
    assert run.code == pytest.ExitCode.INTERRUPTED
    assert {name for name, outcome in run.outcomes.items() if outcome == "passed"} == {"setup", "tidy"}
    assert (project.path / "tidied").exists()


def test_a_first_interrupt_spares_the_build_that_a_clean_up_waits_for(project):
    project.write(
        "matrix.yaml",
        """
        assets:
          tool: {command: [sh, -c, "touch building; until test -e stopped; do sleep .02; done; touch $out/x"]}
        tests:
          setup: {command: [sh, -c, "trap 'touch stopped; exit' TERM; sleep 600 & touch began; wait"]}
          tidy: {command: [ls, $tool], cleans_up: setup}
        """,
    )
    process = project.start("--matrix-jobs=2")
    wait_until(lambda: (project.path / "began").exists() and (project.path / "building").exists())
    process.send_signal(signal.SIGINT)
    assert project.finish(process).outcomes == {"setup": "interrupted", "tidy": "passed"}


@pytest.mark.parametrize("engine", [["--matrix-jobs=1"], ["-n", "1"]], ids=["slots", "xdist"])
def test_pytest_timeout_is_the_default_and_does_not_time_the_wait(project, engine):
    project.write(
        "matrix.yaml",
        """
        assets: {slow: {command: [sh, -c, "sleep 0.8; touch $out/x"]}}
        tests:
          waits: {command: [ls, $slow]}
          stuck: {command: [sleep, 60]}
        """,
    )
    run = project.pytest(*engine, "--timeout=0.5")
    assert run.outcomes == {"waits": "passed", "stuck": "timeout"}


def test_an_old_run_is_kept_while_it_may_be_going(project):
    project.write("matrix.yaml", "tests: {a: {command: [touch, $out/made]}}")
    runs = project.path / ".harness/runs"
    marks = [runs / f"2020010{day}-000000-00000000/.in-use/mark" for day in range(1, 9)]
    for mark in marks:
        mark.parent.mkdir(parents=True)
        mark.touch()
    going, abandoned = marks[:2]
    os.utime(abandoned, (0, 0))
    assert project.pytest().code == 0
    assert [going.exists(), abandoned.exists()] == [True, False]
    assert not list(project.path.glob(".harness/latest/.in-use/*"))


def test_a_long_run_refreshes_its_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_REFRESH_SECONDS", 0.01)
    run = folder.RunFolder(tmp_path, folder.new_run_name())
    os.utime(*run.path.glob(".in-use/*"), (0, 0))
    wait_until(lambda: folder._is_in_use(run.path))
    run.close()
    assert not folder._is_in_use(run.path)


def test_only_the_last_few_runs_are_kept(project):
    project.write("matrix.yaml", "tests: {a: {command: [touch, $out/made]}}")
    runs = project.path / ".harness/runs"
    for day in range(1, 9):
        (runs / f"2020010{day}-000000-00000000").mkdir(parents=True)
    (runs / "mine").mkdir()
    assert project.pytest().code == 0
    assert len(list(runs.iterdir())) == 5 + 1
    assert (runs / "mine").exists()
    assert len(list(project.path.glob(".harness/latest/a-*/made"))) == 1
