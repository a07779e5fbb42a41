"""A set-up runs in each shard that needs it, and has one result after the merge."""

import json

from pytest_model_matrix.cli import main


def test_the_users_of_one_set_up_are_spread_and_its_worst_result_stands(project):
    project.write(
        "matrix.yaml",
        """
        tests:
          unpack: {command: [touch, data]}
          use: {matrix: {n: [1, 2, 3, 4, 5, 6]}, command: [test, -e, data, -a, $n], needs: unpack}
          follower: {command: "true", after: "use[1]"}
          tidy: {command: [rm, data, once], cleans_up: unpack}
        """,
    )
    project.write("once", "")
    files = [project.path / f"{number}.json" for number in (1, 2)]
    for number, file in enumerate(files, start=1):
        project.harness("run", "--shard", f"{number}/2", "--json", file)

    shards = [{it["name"] for it in json.loads(file.read_text())["tests"]} for file in files]
    assert sorted(map(len, shards)) == [5, 6]
    assert shards[0] & shards[1] == {"unpack", "tidy"}
    assert any({"use[1]", "follower"} <= shard for shard in shards)

    assert main(["merge", *map(str, files), "--json", str(project.report_file)]) == 1
    merged = json.loads(project.report_file.read_text())
    assert (len(merged["tests"]), merged["problems"]) == (9, [])
    assert [it["name"] for it in merged["tests"] if it["outcome"] != "passed"] == ["tidy"]
