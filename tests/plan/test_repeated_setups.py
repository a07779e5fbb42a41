"""A set-up runs in each shard that needs it, and has one result after the merge."""

import json

from pytest_model_matrix.cli import main
from pytest_model_matrix.matrix.loader import load_matrix
from pytest_model_matrix.plan.setups import assign
from pytest_model_matrix.plan.shards import Unit
from pytest_model_matrix.plan.steps import Step, link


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


def test_a_clean_up_shares_its_shard_with_the_tests_that_it_comes_after(project):
    matrix = load_matrix(
        project.write(
            "matrix.yaml",
            """
            tests:
              start: {command: x}
              use: {matrix: {n: [1, 2, 3, 4, 5, 6]}, command: [x, $n], needs: start}
              leaks: {command: x}
              check: {command: x, cleans_up: start, after: leaks}
            """,
        )
    )
    steps = [Step(name, test, matrix, None, None) for name, test in matrix.tests.items()]
    link(steps)

    shards = assign([Unit(step.id, 1, ties=tuple(step.tied)) for step in steps], steps, 2)

    assert shards["check"] == shards["leaks"] == shards["start"]
