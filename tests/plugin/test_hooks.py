"""A matrix test as pytest's hooks, markers and other plugins see it."""

import pytest

RED_PHASES = ["red setup passed False", "red call failed True", "red teardown passed False"]
WATCHER = """
    import pytest

    def pytest_runtest_setup(item):
        assert not item.fixturenames
        if item.name.startswith("skipped_by_hook"):
            pytest.skip("not today")
        if item.name == "refused":
            raise OSError("no licence")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(item, call):
        report = yield
        with open("seen", "a") as file:
            print(item.name, call.when, report.outcome, bool(call.excinfo), file=file)
        if call.when == "call" and item.name in ("forgiven", "blamed"):
            report.outcome = "passed" if report.failed else "failed"
            report.longrepr = "the hook's word"
        return report
"""


@pytest.mark.parametrize("flags", [(), ("-n", "1")])
def test_hooks_see_each_phase_and_can_only_make_a_verdict_worse(project, flags):
    project.write("conftest.py", WATCHER)
    project.write(
        "matrix.yaml",
        """
        tests:
          green: {command: ['true']}
          red: {command: ['false']}
          absent: {command: [no-such-program]}
          skipped_by_hook_green: {command: ['true']}
          skipped_by_hook_red: {command: ['false']}
          refused: {command: ['true'], labels: [big]}
          forgiven: {command: ['false']}
          blamed: {command: ['true']}
        """,
    )
    run = project.pytest(*flags)
    assert run.outcomes == {
        "green": "passed",
        "red": "failed",
        "absent": "error",
        "skipped_by_hook_green": "skipped",
        "skipped_by_hook_red": "failed",
        "refused": "error",
        "forgiven": "failed",
        "blamed": "failed",
    }, run.out
    assert "4 failed, 1 passed, 1 skipped, 2 errors" in run.out
    assert run.tests["refused"]["labels"] == ["big"]
    seen = (project.path / "seen").read_text().splitlines()
    assert [line for line in seen if line.startswith(("red ", "absent setup", "absent call"))] in (
        [*RED_PHASES, "absent setup failed True"],
        ["absent setup failed True", *RED_PHASES],
    )


def test_markers_keep_their_meaning_and_xfail_excuses_no_shortage(project):
    project.write(
        "conftest.py",
        """
        import errno
        import pytest
        from pytest_model_matrix import Keys, Kind

        class Raises(Keys, frozen=True, kw_only=True):
            error: str

        def raises(keys, context):
            raise {"memory": MemoryError(), "disk": OSError(errno.ENOSPC, "No space left on device")}.get(
                keys.error, KeyError()
            )

        def pytest_matrix_kinds():
            return [Kind("raises", Raises, raises)]

        def pytest_runtest_setup(item): ...

        def pytest_collection_modifyitems(items):
            marks = {
                "named": pytest.mark.xfail(raises=LookupError),
                "other": pytest.mark.xfail(raises=ZeroDivisionError),
                "command": pytest.mark.xfail(raises=ZeroDivisionError),
                "lenient": pytest.mark.xfail(strict=False),
                "strict": pytest.mark.xfail(strict=True),
                "hangs": pytest.mark.xfail(),
                "unlimited": pytest.mark.timeout(0),
            }
            for item in items:
                if item.name in marks:
                    item.add_marker(marks[item.name])
        """,
    )
    project.write(
        "matrix.yaml",
        """
        defaults: {timeout: 60}
        tests:
          named: {kind: raises, error: key}
          other: {kind: raises, error: key}
          memory: {kind: raises, error: memory, xfail: known}
          disk: {kind: raises, error: disk, xfail: known}
          script: {command: [$python, -c, raise MemoryError], xfail: known}
          command: {command: ['false']}
          lenient: {command: ['true']}
          strict: {command: ['true']}
          hangs: {command: [sleep, 60], timeout: 0.1}
          unlimited: {command: [sleep, 0.3], timeout: null}
        """,
    )
    run = project.pytest("--timeout=0.1")
    assert run.outcomes == {
        "named": "xfailed",
        **dict.fromkeys(["other", "command", "strict"], "failed"),
        **dict.fromkeys(["memory", "disk", "script"], "error"),
        **dict.fromkeys(["lenient", "unlimited"], "passed"),
        "hangs": "timeout",
    }, run.out
    assert "4 failed, 1 passed, 1 xfailed, 1 xpassed, 3 errors" in run.out
    assert run.tests["memory"]["reason"].startswith("the machine ran out of memory")
    assert run.tests["disk"]["reason"].startswith("the disk is full")


def test_stepwise_skips_only_what_passed(project):
    project.write(
        "matrix.yaml",
        """
        tests:
          passes: {command: ['true']}
          waits: {command: ['false'], after: last}
          last: {command: [test, -e, mended], after: passes}
        """,
    )
    assert project.pytest("--sw").outcomes == {"passes": "passed", "waits": "interrupted", "last": "failed"}
    project.write("mended", "")
    assert project.pytest("--sw").outcomes == {"last": "passed", "waits": "failed"}
