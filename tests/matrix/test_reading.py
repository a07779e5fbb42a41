import codecs
import sys

import pytest
from support.reading import load, problems

from pytest_model_matrix.matrix import names

HASH = "ab12" * 16


def test_scalars_are_read_by_the_type_of_their_field(tmp_path):
    matrix = load(
        tmp_path,
        """
        assets: {a: {url: "https://example.org/a", md5: 01234567890123456789012345678901}}
        tests:
          t: {command: x, labels: [no, on], args: [010, 1.20, 1:30, true, null], retries: 010, timeout: 1.5m}
          g: {kind: golden, model: m.onnx, data: d, rtol: 12e-5}
        """,
    )
    test = matrix.tests["t"]
    assert test.labels == ("no", "on")
    assert test.keys.args == ["010", "1.20", "1:30", "true", "null"]
    assert (test.retries, test.timeout) == (10, 90)
    assert matrix.tests["g"].keys.rtol == 12e-5
    assert matrix.assets["a"].md5 == "01234567890123456789012345678901"


CLEAN = f"""\
assets:
  data: {{url: "https://example.org/d.zip", sha256: {HASH}}}
tests:
  café crème:
    script: my tests/é.py
    args:
      - $data
      - |
        two
        lines
"""


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}\n\n...\n".encode(),
        f"# a comment\n{CLEAN}---\n".encode(),
        CLEAN.replace(HASH, HASH.upper()).encode(),
        CLEAN.replace("tests:\n", "models:\ntests:   \n\n").encode(),
    ],
    ids=["bom", "crlf", "utf-16", "markers", "trailing marker", "upper-case hash", "empty section"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    clean, matrix = load(tmp_path, CLEAN), load(tmp_path, saved)
    assert matrix.tests["café crème"].keys == clean.tests["café crème"].keys
    assert matrix.tests["café crème"].keys.script == f"{tmp_path}/my tests/é.py"
    assert matrix.assets["data"].checksum == clean.assets["data"].checksum


def test_a_merge_key_may_be_overridden(tmp_path):
    text = """
        tests:
          a: &base {command: [x], timeout: 5, retries: 1}
          b: {<<: *base, timeout: 7}
    """
    test = load(tmp_path, text).tests["b"]
    assert (test.timeout, test.retries) == (7, 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "matrix.yaml:1:1: the file is empty"),
        ("- a", "1:1: a matrix is a mapping"),
        ("version: 2", "1:10: this release reads version 1"),
        ("tests:\n\ta: 1", "2:1: not valid YAML"),
        ("tests:\n\ta: 1", "indent with spaces"),
        ("tests:\n  a: {command: [${model}/x]}", "put quotes around a value with ${name}"),
        ("tests:\n  a: {discover: [*.py]}", "starts with * needs quotes"),
        ("tests:\n  a: {needs: [b[1]], command: x}", "quotes around a value with ["),
        (
            "tests:\n  a:\n    command: x\n    command: y",
            "4:5: duplicate key 'command': it is also on line 3",
        ),
        ("tests:\n  a:\n    command: x\n    when: !windows", "write 'not'"),
        ("tests: {}\n---\ntests: {}", "3:1: a second YAML document"),
        ("tests:\n  é: {command: x}".encode("latin-1"), "2:1: "),
        ("tests: &t {a: *t}", "a cycle: the alias *t"),
        ("test: {}", "unknown key 'test' (did you mean 'tests'?)"),
        (
            "tests: {a: {command: x, timout: 1}}",
            "1:25: tests.a: unknown key 'timout' (did you mean 'timeout'?)",
        ),
        ("tests: {a: {command: x, batch_size: 1}}", "a 'command' test does not take 'batch_size'"),
        ("tests: {a: {command: x, script: y.py}}", "does not take 'script'"),
        ("tests: {a: {timeout: 1}}", "needs a 'kind'"),
        ("tests: {a: {kind: quant3}}", "unknown kind 'quant3'"),
        ("tests: {a: {kind: quant}}", "missing 'quant_model' and 'dataset'"),
        ("tests: {a: {command: []}}", "'command' is empty"),
        ("tests:\n  a:\n    command: x\n    pass_regex:", "'pass_regex' has no value"),
        ("tests: {a: {command: x, pass_regex: ''}}", "would match any output"),
        ("tests: {a: {command: x, fail_regex: '('}}", "not a regular expression"),
        ("tests: {a: {command: x, timeout: soon}}", "such as 90s or 5m"),
        ("tests: {a: {command: x, timeout: .nan}}", "takes seconds"),
        ("tests: {a: {command: x, threads: 0}}", "'threads' must be at least 1, not 0"),
        ("tests: {a: {command: x, exit_code: all}}", "a whole number or 'any'"),
        ("tests: {a: {command: [echo, $HOME]}}", "unknown name 'HOME'; write ${env.HOME}"),
        ("tests: {a: {command: ['${x']}}", "never closed"),
        ("tests: {a: {command: x, labels: $out}}", "has no value until a test runs"),
        ("tests: {a: {command: x, matrix: {n: [1, 2]}}}", "nothing uses the axis 'n'"),
        ("tests: {a: {command: $n, matrix: {n: []}}}", "the axis 'n' is empty"),
        ("tests: {a: {command: $n, matrix: {n: [1, 1]}}}", "two tests are named 'a[1]'"),
        ("tests: {a: {command: $n, matrix: {n: [1, 2], exclude: {n: 3}}}}", "matches no combination"),
        ("tests: {a: {command: $n, matrix: {n: [1], exclude: {m: 1}}}}", "no axis 'm'"),
        ("tests: {a: {discover: 'no*.py', script: $file}}", "no file matches 'no*.py'"),
        (
            "tests: {a: {command: x}}\noverrides: [{match: b*, when: windows, set: {}}]",
            "'b*' matches no test",
        ),
        (
            "tests: {a: {command: x}}\noverrides: [{match: a, when: 'false', set: {threads: x}}]",
            "whole number",
        ),
        (
            "tests: {a: {command: x, when: 'true or windwos'}}",
            "unknown name 'windwos' (did you mean 'windows'?)",
        ),
        ("tests: {a: {command: x, when: 'linux && macos'}}", "a guard is made of"),
        ("tests: {a: {command: x, when: \"open('f')\"}}", "unknown function 'open'"),
        (
            "tests: {a: {command: x, needs: bb}, bbb: {command: x}}",
            "no test is named 'bb' (did you mean 'bbb'?)",
        ),
        ("tests: {a: {command: x, needs: b}, b: {command: x, after: a}}", "a cycle in needs"),
        ("tests: {a: {command: '${tests.a}'}}", "a -> a"),
        ("templates: {a: {extends: b}, b: {extends: a}}", "a cycle in extends: "),
        ("options: {a: $b, b: $a}", "a cycle of names: a -> b -> a"),
        ("options: {out: 1}", "'out' is reserved"),
        ("options: {a: 1}\nassets: {a: {path: x}}", "also an option"),
        ("include: matrix.yaml", "a cycle in include"),
        ("include: other.yaml", "no file matches"),
        ("models: {a: b, b: a}", "a cycle: "),
        ("models: {a: $out/m.onnx}", "belongs to one test"),
        ("assets: {a: {url: 'https://example.org/a'}}", "`harness pin` writes it"),
        ("datasets: {d: {format: npzz}}", "unknown format 'npzz' (did you mean 'npz'?)"),
        ("models: {resnet: r.onnx}\ntests: {a: {kind: dot, model: resnt}}", "(did you mean 'resnet'?)"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, expected):
    found = problems(tmp_path, text)
    assert any(expected in problem for problem in found), found
    assert all(problem.startswith("matrix.yaml:") for problem in found)


def test_five_mistakes_are_reported_at_once_and_each_once(tmp_path):
    found = problems(
        tmp_path,
        """
        jobs: many
        templates: {slow: {timeout: -1}}
        tests:
          a: {command: [$n], matrix: {n: [1, 2, 3]}, extends: slow}
          b: {command: [$nowhere]}
          c: {command: x, lables: [a]}
          d: {command: x, needs: [a, e]}
        """,
    )
    assert [problem.split(":")[1] for problem in found] == ["1", "2", "5", "6", "7"]


def test_errors_hold_no_secret(tmp_path):
    text = "assets: {a: {url: x, headers: Bearer s3cret, unpack: 'https://me:s3cret@example.org/?s3cret'}}"
    found = problems(tmp_path, text)
    assert len(found) == 2
    assert "s3cret" not in "".join(found)


def test_names_keep_their_type_and_dollars_stay_text(tmp_path):
    text = """
        options: {flags: [-a, -b], seconds: 30, where: $root/data, nested: $where/$seconds}
        tests:
          t: {command: [$python, $flags, $nested, $$out, "5$", "a$ b"], timeout: $seconds}
    """
    test = load(tmp_path, text).tests["t"]
    command = names.bind(test.keys.command, pytest.fail)
    assert command == [sys.executable, "-a", "-b", f"{tmp_path}/data/30", "$out", "5$", "a$ b"]
    assert test.timeout == 30


def test_an_option_comes_from_the_command_line_then_the_environment(tmp_path, monkeypatch):
    text = """
        options: {where: {default: a, env: WHERE}, on: true, sizes: [1]}
        tests: {t: {command: [$where, $on, $sizes]}}
    """

    def command(**defines):
        return names.bind(load(tmp_path, text, **defines).tests["t"].keys.command, pytest.fail)

    assert command() == ["a", "true", "1"]
    monkeypatch.setenv("WHERE", "$b")
    assert command(on="OFF", sizes="2,3") == ["$b", "false", "2", "3"]
    assert command(where="c")[0] == "c"
    assert "takes true or false" in problems(tmp_path, text, on="flase")[0]


@pytest.mark.parametrize(
    ("guard", "holds"),
    [
        ("windows and not linux", True),
        ("macos or linux", False),
        ("switch", False),
        ("not empty", True),
        ("switch == false", True),
        ("version == '3.10'", True),
        ("version == '3.1'", False),
        ("size > 9 and size in [10, 20]", True),
        ("1 < size < 10", False),
        ("'avx2' in cpu_flags and 'avx' not in cpu_flags", True),
        ("arch == 'riscv'", True),
        ("'CPUExecutionProvider' in providers", True),
        ("has_module('json.decoder') and not has_module('json.nowhere')", True),
        ("has_program('sh') and has_env('PATH') and not has_env('NOT_SET_HERE')", True),
    ],
)
def test_a_false_guard_is_the_reason_for_a_skip(tmp_path, guard, holds):
    text = f"""
        options: {{switch: off, empty: , version: 3.10, size: 10}}
        tests: {{t: {{command: x, when: "{guard}"}}}}
    """
    matrix = load(tmp_path, text, windows="ON", cpu_flags="sse,avx2", arch="riscv")
    assert matrix.tests["t"].skip == (None if holds else f"when: {guard}")


def test_later_layers_win_and_some_keys_add_up(tmp_path):
    text = """
        defaults:
          - set: {timeout: 1, retries: 1, threads: 1, cost: 1, labels: d, env: {A: d, B: d}, batch_size: 9}
          - {when: "false", set: {skip: never}}
        templates:
          base: {timeout: 2, retries: 2, threads: 2, cost: 2, when: "true"}
          mid: {extends: base, labels: m, xfail: known}
        tests:
          t:
            extends: mid
            command: x
            retries: 3
            threads: 3
            cost: 3
            xfail: false
            env: {B: t}
            matrix: {case: [{id: a, set: {threads: 4, cost: 4}}, {id: b, set: {when: "1 == 2"}}]}
        overrides:
          - {match: "t[a]", set: {cost: 9, labels: o}}
          - {match: "t[?]", set: {cost: 5}}
          - {match: "*", when: "false", set: {cost: 6}}
    """
    a, b = load(tmp_path, text).tests.values()
    assert (a.timeout, a.retries, a.threads, a.cost) == (2, 3, 4, 5)
    assert (a.labels, a.env, a.skip, a.xfail) == (("d", "m", "o"), {"A": "d", "B": "t"}, None, None)
    assert (b.threads, b.skip) == (3, "when: 1 == 2")


def test_axes_multiply_in_order_and_name_their_tests(tmp_path):
    for name in ("test_b.py", "test_a.py", "test_c.py"):
        (tmp_path / name).touch()
    text = """
        options: {sizes: [1, 10]}
        tests:
          p:
            command: [$model, $batch]
            matrix: {model: [a, b], batch: $sizes, exclude: [{model: b, batch: 1}]}
          r_$id: {command: [$x, $y], matrix: {row: [{id: first, x: 1, y: $x$x}, {x: 3, y: 4}]}}
          $stem: {discover: test_*.py, script: $file, matrix: {exclude: {stem: test_c}}}
          all: {command: x, needs: [p, "r_*"]}
          use: {command: ["${tests.p[$model-10]}"], matrix: {model: [a]}}
    """
    tests = load(tmp_path, text).tests
    assert list(tests) == [
        *("p[a-1]", "p[a-10]", "p[b-10]", "r_first", "r_3-4"),
        *("test_a", "test_b", "all", "use[a]"),
    ]
    assert tests["r_first"].keys.command == ["1", "11"]
    assert tests["test_b"].keys.script == str(tmp_path / "test_b.py")
    assert tests["all"].needs == tuple(list(tests)[:5])
    assert tests["use[a]"].needs == ("p[a-10]",)


def test_included_files_keep_their_own_folder_and_defaults(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/more.yaml").write_text(
        "defaults: {labels: inner}\ntests: {b: {script: b.py, extends: t}}"
    )
    (tmp_path / "common.yaml").write_text("defaults: {retries: 2}\ntemplates: {t: {timeout: 9}}")
    text = "include: [common.yaml, sub/*.yaml]\ndefaults: {labels: outer}\ntests: {a: {script: a.py}}"
    tests = load(tmp_path, text).tests
    assert (tests["a"].labels, tests["a"].retries) == (("outer",), 2)
    assert (tests["b"].labels, tests["b"].retries, tests["b"].timeout) == (("outer", "inner"), 2, 9)
    assert tests["b"].keys.script == str(tmp_path / "sub/b.py")
    assert "already defined at common.yaml:2" in problems(tmp_path, f"{text}\ntemplates: {{t: {{}}}}")[0]


def test_a_path_from_a_variable_is_relative_to_the_matrix(tmp_path):
    keys = load(tmp_path, "tests: {a: {script: '${env.WHERE}/a.py'}}").tests["a"].keys
    assert names.bind(keys, lambda name: "sub").script == str(tmp_path / "sub/a.py")
    assert names.bind(keys, lambda name: "/abs").script == "/abs/a.py"
