"""Plausible matrices that could be taken to mean something else, or be refused for no good reason."""

import pytest
from support.reading import load, problems


@pytest.mark.parametrize(("value", "reason"), [("", None), ("false", None), ("driver bug", "driver bug")])
def test_a_variable_decides_whether_a_test_is_skipped_or_excused(tmp_path, monkeypatch, value, reason):
    monkeypatch.setenv("WHY", value)
    monkeypatch.delenv("UNSET", raising=False)
    text = """
        tests:
          a: {command: x, skip: "${env.WHY}", xfail: "${env.WHY:-}"}
          b: {command: x, skip: "${env.UNSET}", xfail: "${env.UNSET:+known}"}
    """
    tests = load(tmp_path, text).tests
    assert (tests["a"].skip, tests["a"].xfail) == (reason, reason)
    assert (tests["b"].skip, tests["b"].xfail) == (None, None)


@pytest.mark.parametrize(
    "guard",
    ["arch == 'arm64'", "arch in ['ARM64', 'x64']", "'AVX2' in cpu_flags", "$switch", "arch != 'amd64'"],
)
def test_a_guard_holds_under_the_usual_other_spellings(tmp_path, guard):
    text = f'options: {{switch: ON}}\ntests: {{a: {{command: x, when: "{guard}"}}}}'
    assert load(tmp_path, text, arch="aarch64", cpu_flags="avx2").tests["a"].skip is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("options: {d: /x}\ntests: {a: {command: x, when: d != None}}", "a name alone asks"),
        ("opt_in: nightyl\ntests: {a: {command: x, labels: nightly}}", "(did you mean 'nightly'?)"),
        ("tests: {$stem: {discover: '*.yaml', command: x}}", "nothing uses the files found"),
        ("version:\N{NO-BREAK SPACE}1\ntests: {}", "line 1 has a no-break space"),
        ("```yaml\ntests: {}\n```", "remove the Markdown fence"),
        ("tests: {a: {command: x, when: }}", "'when' has no value"),
        ("tests: {a: {command: x, timeout: .inf}}", "'timeout' takes seconds"),
    ],
)
def test_what_would_silently_mean_something_else_is_refused(tmp_path, text, expected):
    [problem] = problems(tmp_path, text)
    assert expected in problem


def test_an_opt_in_label_may_belong_to_another_platform_or_another_matrix(tmp_path):
    (tmp_path / "common.yaml").write_text("opt_in: weekly")
    text = """
        include: common.yaml
        opt_in: slow
        tests: {a: {command: x}}
        overrides: [{match: a, when: false, set: {labels: slow}}]
    """
    assert load(tmp_path, text).opt_in == {"slow", "weekly"}


def test_an_option_given_as_empty_is_empty_text_and_not_null(tmp_path):
    text = """
        options: {devices: 0, limit: 60}
        tests: {a: {command: x, env: {DEVICES: $devices}, timeout: $limit}}
    """
    assert load(tmp_path, text, devices="").tests["a"].env == {"DEVICES": ""}
    assert "'timeout' takes seconds" in problems(tmp_path, text, limit="")[0]


def test_an_excluded_value_may_hold_names(tmp_path):
    text = """
        options: {folder: f}
        assets: {data: {path: d}}
        tests:
          t:
            matrix: {m: [$folder/a, $folder/b, $data], exclude: [{m: $folder/a}, {m: $data}]}
            command: [x, $m]
    """
    assert list(load(tmp_path, text).tests) == ["t[f/b]"]


def test_narrowing_an_axis_keeps_the_excludes_and_overrides_of_its_other_rows_legal(tmp_path):
    text = """
        options: {sizes: [1, 50]}
        tests:
          t: {matrix: {m: [a, b], n: $sizes, exclude: {m: a, n: 50}}, command: [x, $m, $n]}
        overrides: [{match: ["t[b-50]", "*-50]"], set: {timeout: 400}}]
    """
    assert list(load(tmp_path, text, sizes="1").tests) == ["t[a-1]", "t[b-1]"]
    assert "matches no test" in problems(tmp_path, text.replace("t[b-50]", "other"), sizes="1")[0]
    assert "matches no combination" in problems(tmp_path, text.replace("n: 50", "n: 5"))[0]


def test_an_empty_path_fails_only_the_tests_that_use_it_and_is_never_the_matrix_folder(project):
    text = """
        options: {data: {env: NO_SUCH_DATA}, cleared: somewhere}
        assets: {a: {path: $data}, b: {path: $cleared}, c: {path: "${env.NO_SUCH_DATA:-}"}}
        tests:
          guarded: {command: [ls, $a], when: data}
          unset: {command: [ls, $a]}
          cleared: {command: [ls, $b]}
          variable: {command: [ls, $c]}
          required: {command: [ls], required_files: $data}
          unrelated: {command: [ls]}
    """
    project.write("matrix.yaml", text)
    run = project.pytest("matrix.yaml", "--matrix-define", "cleared=")
    errors = ["unset", "cleared", "variable", "required"]
    assert run.outcomes == {"guarded": "skipped", "unrelated": "passed", **dict.fromkeys(errors, "error")}
    assert all("is empty; set it" in run.tests[name]["reason"] for name in errors)
    assert project.harness("list", "--json").code == 0
