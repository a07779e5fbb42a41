import json
import shlex
import sys

import jsonschema
import pytest
import yaml
from support.project import REPOSITORY

MATRIX = """
    options: {mirror: "https://me:s3cret@example.org"}
    opt_in: nightly
    defaults: {timeout: 2m}
    templates: {quick: {timeout: 5, labels: quick}}
    assets:
      remote: {url: $mirror/a.zip?s3cret, md5: 0123456789abcdef0123456789abcdef, headers: {A: s3cret}}
      made: {command: [touch, $out/file]}
    models: {m: $made/file}
    tests:
      one: {script: one.py, args: ["${models.m}", $$5, $mirror], env: {T: "${env.TOKEN}"}, extends: quick}
      two: {command: [ls, $remote], when: windows, labels: other}
      three: {command: [ls, $remote], labels: nightly}
    overrides: [{match: one, set: {timeout: 7, labels: more}}]
"""


@pytest.fixture(scope="module")
def listed(module_project):
    module_project.write("matrix.yaml", MATRIX)
    return module_project


def test_list_gives_each_test_without_reading_secrets(listed):
    run = listed.harness("list", "--json", env={"TOKEN": "s3cret"})
    one, two = json.loads(run.out)
    assert one == {
        "name": "one",
        "kind": "script",
        "skip": None,
        "labels": ["quick", "more"],
        "timeout": 7,
        "env": {"T": "${env.TOKEN}"},
        "command": [
            sys.executable,
            "-u",
            f"{listed.path}/one.py",
            "${models.m}",
            "$5",
            "https://***@example.org",
        ],
        "assets": ["made"],
    }
    assert (two["skip"], two["timeout"], two["assets"]) == ("when: windows", 120, ["remote"])


def test_list_takes_the_selection_flags(listed):
    lines = listed.harness("list", "-L", "night|oth", "-E", "^two").out.splitlines()
    assert lines == ["three  command  [nightly]", "", "1 test"]


def test_show_says_where_each_value_came_from(listed):
    out = listed.harness("show", "one").out
    lines = {line.split(":")[0].strip(): " ".join(line.split()) for line in out.splitlines()}
    assert lines["timeout"] == "timeout: 7 # override, matrix.yaml:13:32"
    assert lines["labels"].endswith("# template quick, matrix.yaml:4:33 + override, matrix.yaml:13:44")
    assert "s3cret" not in out
    assert "did you mean 'three'?" in listed.harness("show", "thre").out


def test_fetch_gets_only_what_would_run(listed):
    run = listed.harness("fetch", "--offline")
    assert (run.code, "1 of 1 assets are ready" in run.out) == (0, True)
    run = listed.harness("fetch", "--offline", "--with", "nightly")
    assert (run.code, "asset 'remote'" in run.out, "s3cret" in run.out) == (1, True, False)


def test_the_cache_key_follows_the_assets_and_their_urls(listed):
    flags = [[], ["--all"], ["--all", "-D", "mirror=https://example.com"]]
    usual, everything, mirrored = (listed.harness("fetch", "--key", *more).out for more in flags)
    assert len({usual, everything, mirrored}) == 3


def test_check_reports_mistakes_or_a_missing_file(project):
    assert "harness init" in project.harness("check").out
    project.write("other.yaml", "tests: {a: {command: x, timout: 1}}")
    run = project.harness("check", "other.yaml")
    assert (run.code, run.out) == (
        2,
        "other.yaml:1:25: tests.a: unknown key 'timout' (did you mean 'timeout'?)\n",
    )


def test_the_schema_takes_our_matrices_and_refuses_mistakes(project):
    validator = jsonschema.Draft7Validator(json.loads(project.harness("schema").out))
    validator.check_schema(validator.schema)
    examples = [*REPOSITORY.glob("examples/*/matrix.yaml"), REPOSITORY / "examples/published/published.yaml"]
    for path in (REPOSITORY / "matrix.yaml", *examples):
        validator.validate(yaml.safe_load(path.read_bytes()))
    for test in ({"timout": 1}, {"kind": "quant", "pass_regex": "x"}, {"kind": "quant", "batch_size": 0}):
        assert not validator.is_valid({"tests": {"a": test}})


def test_the_rerun_line_works_for_any_file_name_and_holds_no_secret(project):
    project.write(
        "suite.yaml",
        """
        options: {token: , key: , program: }
        assets:
          a: {url: "https://example.org/a?$key", md5: 0123456789abcdef0123456789abcdef, headers: {A: $token}}
        tests: {first: {command: $program}, second: {command: $program, labels: some}}
        """,
    )
    defines = ["-Dtoken=s3cret1", "-Dkey=s3cret2", "-Dprogram=false"]
    # An empty pattern, as from an unset variable, filters nothing.
    run = project.harness("run", "suite.yaml", "-j1", "--stop-on-failure", "-L", "", *defines)
    assert run.outcomes == {"first": "failed", "second": "interrupted"}
    assert "s3cret" not in run.out
    words = shlex.split(run.out.partition("rerun: pytest ")[2].partition("\n")[0])
    assert project.pytest(*words).tests["first"]["reason"] == "exited with code 1"
