"""Commands and scripts that end with 0, or with an excuse, although they checked nothing or went wrong."""

import pytest

from pytest_model_matrix.errors import MatrixError, SetupError
from pytest_model_matrix.kinds.command import Log, patterns
from pytest_model_matrix.kinds.command.scripts import check_runs_its_tests
from pytest_model_matrix.matrix.loader import load_matrix

FUNCTION = "import sys, pytest, unittest\ndef test_it(): assert False\n"
CASE = "import unittest\nclass Sums(unittest.TestCase):\n    def test_it(self): ...\n"


def test_patterns_judge_all_of_the_output_and_cannot_be_empty(project):
    project.write("crash.sh", "kill -SEGV $$")
    project.write("test_defined.py", FUNCTION)
    project.write(
        "matrix.yaml",
        """
        options: {word: ''}
        defaults: {fail_regex: ERROR}
        tests:
          variable: {command: ['true'], pass_regex: '${env.NOT_SET:-}'}
          option: {command: ['true'], skip_regex: 'no GPU|$word'}
          typed: {command: ['true'], pass_regex: ['.*', 'x$word']}
          filtered: {command: [bash, -c, 'exec > >(sleep 0.4; cat); echo ERROR']}
          fed:
            command: [sh, -c, '(echo ERROR; touch fed; sleep 60) | sort & until [ -e fed ]; do :; done']
          stuck: {command: [sh, -c, 'true | sleep 60 &'], timeout: 2}
          server:
            command: [sh, -c, '(until [ -e asked ]; do sleep 0.05; done; echo ERROR; touch told; sleep 60) &']
          user: {command: [sh, -c, 'touch asked; until [ -e told ]; do sleep 0.05; done'], needs: server}
          wrapped_crash: {command: [sh, -c, 'sh crash.sh; exit'], will_fail: true}
          wrapped_absent: {command: [sh, -c, no-such-program], will_fail: true}
          $stem: {discover: test_*.py, script: $file}
        """,
    )
    run = project.pytest("matrix.yaml", "--matrix-jobs=4")
    assert run.outcomes == {
        **dict.fromkeys(["variable", "option", "stuck", "wrapped_absent", "test_defined"], "error"),
        **dict.fromkeys(["filtered", "fed", "user"], "failed"),
        **dict.fromkeys(["typed", "server"], "passed"),
        "wrapped_crash": "crashed",
    }, run.out
    assert "matches any output" in run.tests["variable"]["reason"]
    assert "the processes of server printed" in run.tests["user"]["reason"]


def test_a_define_cannot_empty_a_list_of_patterns(tmp_path):
    file = tmp_path / "matrix.yaml"
    file.write_text("options: {bad: [ERROR]}\ntests: {t: {command: ['true'], fail_regex: $bad}}")
    with pytest.raises(MatrixError, match="-D bad leaves 'fail_regex' with no pattern"):
        load_matrix(file, defines={"bad": ""})


@pytest.mark.parametrize(
    ("source", "runs"),
    [
        (FUNCTION, False),
        (FUNCTION + "sys.path.insert(0, '.')\nif __name__ == '__main__': print('hello')", False),
        (FUNCTION + "unittest.main()", False),
        (FUNCTION + "pytest.main([__file__])", False),
        (CASE, False),
        (CASE + "unittest.main()", True),
        (FUNCTION + "sys.exit(pytest.main([__file__]))", True),
        (FUNCTION + "def main(): test_it()\nmain()", True),
        (FUNCTION + "[it() for name, it in list(globals().items()) if name.startswith('test')]", True),
        ("print('a test of its own')", True),
    ],
)
def test_a_script_must_run_the_tests_that_it_defines(tmp_path, source, runs):
    script = tmp_path / "script.py"
    script.write_text(source)
    try:
        check_runs_its_tests(str(script), judged_by_output=False)
        complaint = ""
    except SetupError as error:
        complaint = str(error)
    assert ("-m, pytest" in complaint) != runs


@pytest.mark.parametrize("pattern", ["(?m)ERROR$", "^.*\n[✗✘] broken", "(?i)ÉCHEC"])
def test_a_pattern_that_a_large_log_would_hide_is_an_error(tmp_path, monkeypatch, pattern):
    log = tmp_path / "log"
    log.write_bytes("ERROR\r\néchec\r\n✘ broken\r\n".encode())
    assert patterns.first_match([pattern], Log(str(log)), 0)
    monkeypatch.setattr(patterns, "LARGEST_DECODED", 1)
    with pytest.raises(SetupError, match="too large"):
        patterns.first_match([pattern], Log(str(log)), 0)
