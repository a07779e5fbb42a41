"""A process that serves one built-in kind after another."""

import os
import signal
import sys

import pytest
from support.jobs import Bench
from support.processes import living, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its kinds")


def served_by(bench, *steps, shares=True, **settings):
    return bench.kind("name_process", *steps, shares=shares, **settings).verdict.metrics["pid"]


def test_a_worker_serves_the_next_test_with_its_own_log(native):
    pid = served_by(native, "print_both_ways")
    assert native.shell("true").exit.leftovers == []
    ran = native.kind("name_process", shares=True)
    assert (ran.verdict.metrics["pid"], ran.exit.followed_another, ran.log) == (pid, True, "")
    assert ran.headline == ("passed", "")


@pytest.mark.parametrize(
    "step", ["fail", "skip", "lack_a_file", "take_memory", "leave_a_process", "leave_a_thread"]
)
def test_it_is_replaced_after_anything_but_a_clean_pass(native, step):
    pid = served_by(native, step)
    assert not living([pid])
    assert served_by(native) != pid


def test_a_test_that_may_not_share_has_a_process_to_itself(native):
    assert len({served_by(native), served_by(native, shares=False), served_by(native)}) == 3


def test_another_environment_needs_another_worker(native):
    pid = served_by(native)
    assert served_by(native, env={"OTHER": "1"}) != pid
    wait_until(lambda: not living([pid]))


@pytest.mark.parametrize(("step", "outcome"), [("segfault", "crashed"), ("hold_the_gil", "timeout")])
def test_a_crash_or_a_hang_costs_one_test(native, step, outcome):
    served_by(native)
    ran = native.kind(step, shares=True, timeout=1 if outcome == "timeout" else 60)
    assert ran.verdict.outcome == outcome
    assert f"in {step}" in ran.verdict.reason  # its stack
    assert native.kind(shares=True).headline == ("passed", "")


def test_the_death_of_an_idle_worker_costs_no_test(native):
    os.kill(pid := served_by(native), signal.SIGKILL)
    wait_until(lambda: not living([pid]))
    assert native.kind(shares=True).headline == ("passed", "")


def test_no_worker_outlives_its_supervisor(tmp_path):
    with Bench(tmp_path) as bench:
        pid = served_by(bench)
    assert not living([pid])


def test_a_crash_in_a_used_worker_is_tried_again_in_a_new_one(project):
    """A stand-in for Graphviz kills the test that calls it: the second time, and from the fourth on."""
    dot = project.write(
        "bin/dot",
        """
        #!/bin/sh
        echo >> "$0.calls"
        case $(wc -l < "$0.calls") in 1 | 3) echo picture > graph.svg ;; *) kill -SEGV $PPID ;; esac
        """,
    )
    dot.chmod(0o755)
    project.write(
        "matrix.yaml",
        """
        version: 1
        defaults: {kind: dot, graph: 'g (float[2] x) => (float[2] y) { y = Relu(x) }'}
        tests: {first: {}, innocent: {after: first}, guilty: {after: innocent}}
        """,
    )
    run = project.harness("run", "-j1", env={"PATH": f"{dot.parent}{os.pathsep}{os.environ['PATH']}"})
    assert run.outcomes == {"first": "passed", "innocent": "flaky", "guilty": "crashed"}, run.out
    assert [run.tests[name]["attempts"] for name in ("innocent", "guilty")] == [2, 2]
