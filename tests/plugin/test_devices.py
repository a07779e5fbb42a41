"""`resources`: no device is given out beyond its slots, in one process or among xdist's workers."""

import pytest

from pytest_model_matrix.errors import MatrixError
from pytest_model_matrix.matrix.devices import place
from pytest_model_matrix.matrix.loader import load_matrix

MATRIX = """
options: {gpus: [0, 1]}
resources: {gpus: $gpus}
tests:
  one:
    matrix: {n: [1, 2, 3, 4]}
    resources: {gpus: 1}
    env: {GPU: "${resources.gpus}", N: $n}
    command: [sh, -c, "mkdir gpu$$GPU && sleep 0.1 && rmdir gpu$$GPU && touch used$$GPU"]
  two:
    resources: {gpus: 2}
    command: [sh, -c, "mkdir gpu${resources.gpus.0} gpu${resources.gpus.1} && sleep 0.1 && rmdir gpu?"]
  three: {resources: {gpus: 3}, command: "true"}
"""


@pytest.mark.parametrize("flag", ["--matrix-jobs=6", "-n2"])
def test_tests_take_turns_on_the_devices(project, flag):
    project.write("matrix.yaml", MATRIX)

    run = project.pytest(flag, "--matrix-define", "gpus=4,7")

    assert [name for name, outcome in run.outcomes.items() if outcome != "passed"] == ["three"]
    assert run.tests["three"]["reason"].startswith("it needs 3 of gpus, and `resources` has 4 ")
    assert {file.name for file in project.path.glob("used*")} <= {"used4", "used7"}


def test_shares_are_packed_where_the_obvious_choice_would_not_fit():
    assert place([2, 3, 2], {"a": 4, "b": 3}) == ["a", "b", "a"]
    assert place([3, 3], {"a": 4, "b": 2}) is None
    assert place(2, {"a": 4}) is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("resources: {gpu: 1}", "the matrix has no 'gpu' (did you mean 'gpus'?)"),
        ("args: '${resources.gpus}'", "takes 0 of 'gpus'"),
        ("resources: {gpus: 1}, args: '${resources.gpus.1}'", "takes 1 of 'gpus'"),
    ],
)
def test_mistakes_are_named(project, keys, message):
    with pytest.raises(MatrixError) as caught:
        load_matrix(
            project.write("matrix.yaml", f"resources: {{gpus: [0]}}\ntests: {{a: {{command: x, {keys}}}}}")
        )
    assert message in str(caught.value)
