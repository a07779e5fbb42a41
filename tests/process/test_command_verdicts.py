import pytest

from pytest_model_matrix.kinds.command import CommandKeys, ScriptKeys, missing_files
from pytest_model_matrix.run.folder import excerpt

SEGFAULT = "echo SKIP ok; kill -SEGV $$"

CASES = [
    ("exit 3", {}, "failed", "exited with code 3"),
    ("exit 3", {"exit_code": 3}, "passed", ""),
    ("exit 0", {"exit_code": 3}, "failed", "exited with code 0; 3 is expected"),
    ("exit 3", {"exit_code": "any"}, "passed", ""),
    ("echo ok; exit 3", {"pass_regex": ["ok"]}, "failed", "exited with code 3"),
    ("echo ok >&2", {"pass_regex": ["no", "ok"]}, "passed", ""),
    ("true", {"pass_regex": ["a", "b"]}, "failed", "the output does not match pass_regex 'a' or 'b'"),
    ("true", {"pass_regex": ["^$"]}, "passed", ""),
    ("echo a; echo b >&2", {"pass_regex": ["^a.b$"]}, "passed", ""),
    (r"printf 'a\r\nb'", {"pass_regex": ["a\nb\n"]}, "passed", ""),
    (r"printf '\377 caf\303\251'", {"pass_regex": [r"caf\w"]}, "passed", ""),
    (
        "echo ok; echo 2 BAD",
        {"pass_regex": ["ok"], "fail_regex": ["BA"]},
        "failed",
        "fail_regex 'BA' matched: 2 BAD",
    ),
    ("exit 3", {"will_fail": True}, "passed", ""),
    ("echo BAD", {"will_fail": True, "fail_regex": ["BAD"]}, "passed", ""),
    ("true", {"will_fail": True}, "failed", "it succeeded, but will_fail says that it must fail"),
    (
        "exit 77",
        {"skip_exit_code": 77, "will_fail": True},
        "skipped",
        "exited with code 77, its skip_exit_code",
    ),
    (
        "echo no GPU; exit 1",
        {"skip_regex": ["GPU"], "fail_regex": ["no"]},
        "skipped",
        "skip_regex 'GPU' matched: no GPU",
    ),
    (SEGFAULT, {"will_fail": True}, "crashed", "killed by SIGSEGV (segmentation fault)"),
    (
        SEGFAULT,
        {"exit_code": "any", "pass_regex": ["ok"]},
        "crashed",
        "killed by SIGSEGV (segmentation fault)",
    ),
    (SEGFAULT, {"skip_regex": ["SKIP"]}, "crashed", "killed by SIGSEGV (segmentation fault)"),
    ("kill $$", {"exit_code": -15}, "crashed", "killed by SIGTERM (terminated)"),
]


@pytest.mark.parametrize(("text", "keys", "outcome", "headline"), CASES)
def test_the_exit_code_and_the_patterns_decide(native, text, keys, outcome, headline):
    assert native.shell(text, keys).headline == (outcome, headline)


def test_a_pattern_that_backtracks_for_ever_is_given_up(native):
    ran = native.command(["echo", "a" * 100 + "!"], {"fail_regex": ["^(a|aa)+$"]}, timeout=1)
    assert ran.headline == (
        "error",
        "the search for '^(a|aa)+$' in its output was given up; simplify the pattern",
    )


def test_missing_required_files_and_scripts_are_named(tmp_path):
    here, absent = str(tmp_path), str(tmp_path / "absent")
    assert missing_files(CommandKeys(command=["true"], required_files=[here])) is None
    for keys in (CommandKeys(command=["true"], required_files=[here, absent]), ScriptKeys(script=absent)):
        verdict = missing_files(keys)
        assert (verdict.outcome, verdict.reason) == ("error", f"required file not found: {absent}")


def test_a_short_log_is_shown_whole_with_nothing_that_xml_or_a_terminal_minds(tmp_path):
    log = tmp_path / "log"
    assert excerpt(log) == ""
    log.write_bytes(b"\x1b[31mred\x1b[0m\r\n\x00\x1b]0;title\x07 \xff caf\xc3\xa9 \xef\xbf\xbf\tend")
    assert excerpt(log) == "red\n\\x00\\x1b]0;title\\x07 \\xff café \\uffff\tend"


@pytest.mark.parametrize("lines", [1, 30, 31, 130])
def test_a_log_that_fits_loses_and_repeats_nothing(tmp_path, lines):
    text = "".join(f"{number}\n" for number in range(lines))
    (tmp_path / "log").write_text(text)
    assert excerpt(tmp_path / "log") == text


def test_a_long_log_shows_its_head_and_tail_and_how_much_lies_between(tmp_path):
    (tmp_path / "log").write_text("".join(f"{number:04}\n" for number in range(10_000)))
    lines = excerpt(tmp_path / "log").splitlines()
    assert lines[29:32] == ["0029", "[... 49,350 bytes left out ...]", "9900"]
    assert (lines[0], lines[-1]) == ("0000", "9999")
