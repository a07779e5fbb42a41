"""Assets as a matrix uses them, through real pytest runs."""

import pytest
from support.archives import contents, sha256, tar
from support.server import Reply

SECRET = "s3cr3t"
ARCHIVE = tar(("model/name.txt", b"resnet"))
ENV = {"TOKEN": SECRET}


@pytest.fixture
def matrix(project, server, other_server):
    server.serve("/a.tar.gz", Reply(status=302, headers={"Location": other_server.serve("/cdn", ARCHIVE)}))
    server.serve("/spare.bin", b"spare")
    project.write(
        "matrix.yaml",
        f"""
        assets:
          model:
            url: {server.url}/a.tar.gz?key=${{env.TOKEN}}
            sha256: {sha256(ARCHIVE)}
            headers: {{X-Key: "${{env.TOKEN}}", X-Literal: {SECRET}}}
          gone: {{url: "{server.url}/gone.bin?key={SECRET}", sha256: {sha256(b"")}}}
          spare: {{url: {server.url}/spare.bin, sha256: {sha256(b"spare")}}}
          local: {{path: data}}
          built: {{command: [cp, -R, $model/model/name.txt, $local, $out]}}
        tests:
          reads: {{command: [grep, resnet, $model/model/name.txt]}}
          reads_built: {{command: [grep, first, $built/data/version.txt]}}
          lacks: {{command: [cat, $gone, $n], matrix: {{n: [1, 2, 3]}}}}
          guarded: {{command: [cat, $spare], when: linux and windows}}
          deselected: {{command: [cat, $spare]}}
        """,
    )
    project.write("data/version.txt", "first")


@pytest.mark.usefixtures("matrix")
def test_only_what_runs_is_fetched_once_and_a_failure_costs_only_its_users(project, server, other_server):
    run = project.pytest("-k", "not deselected", "--junitxml=junit.xml", env=ENV)
    errors = {f"lacks[{n}]": "error" for n in (1, 2, 3)}
    assert run.outcomes == {"reads": "passed", "reads_built": "passed", "guarded": "skipped", **errors}, (
        run.out
    )
    assert "asset 'gone'" in run.tests["lacks[2]"]["reason"]
    assert "HTTP 404" in run.tests["lacks[2]"]["reason"]
    assert sorted(request.path for request in server.requests) == ["/a.tar.gz", "/gone.bin"]

    assert {request.headers["X-Key"] for request in server.requests} == {SECRET, None}
    assert other_server.requests[0].headers["X-Key"] is None
    written = contents(project.path.parent)
    del written["project/matrix.yaml"]
    assert SECRET not in run.out + repr(written)

    project.write("data/version.txt", "other")
    run = project.pytest("-k", "reads", "--matrix-offline", env=ENV)
    assert run.outcomes == {"reads": "passed", "reads_built": "failed"}, run.out


@pytest.mark.usefixtures("matrix")
def test_listing_and_offline_runs_make_no_request(project, server):
    listings = [project.pytest("--co", env=ENV), project.harness("show", "reads", env=ENV)]
    assert [(run.code, SECRET in run.out) for run in listings] == [(0, False)] * 2
    run = project.pytest("matrix.yaml::reads", "--matrix-offline", env=ENV)
    assert run.outcomes == {"reads": "error"}
    assert "asset 'model'" in run.tests["reads"]["reason"]
    assert "harness fetch" in run.tests["reads"]["reason"]
    assert server.count() == 0


def test_workers_share_a_build_of_one_run_and_a_packed_archive_is_pointed_out(project):
    (project.path / "download").write_bytes(ARCHIVE)
    project.write(
        "matrix.yaml",
        """
        assets:
          made: {command: [sh, -c, 'echo >> builds; touch "$out/a"']}
          kept: {command: [sh, -c, 'echo >> kept; touch "$out/a"'], inputs: []}
          packed: {path: download}
        tests:
          reads: {command: [test, -f, $made/a, -a, -f, $kept/a, -a, $n], matrix: {n: [1, 2]}}
          opens: {command: [cat, $packed/model/name.txt]}
        """,
    )
    assert "asset 'packed' is a gzip archive" in project.pytest("-n2").out
    assert project.pytest("-k", "reads").code == 0
    assert [(project.path / name).read_text() for name in ("builds", "kept")] == ["\n\n", "\n"]
