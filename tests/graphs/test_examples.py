import shutil

from support.project import REPOSITORY


def run_example(project, name):
    shutil.copytree(REPOSITORY / "examples" / name, project.path, dirs_exist_ok=True)
    run = project.pytest("matrix.yaml")
    assert set(run.outcomes.values()) == {"passed"}, run.out
    assert all(test["metrics"]["compared"] for test in run.tests.values())
    return list(run.tests)


def test_every_layer_agrees_with_the_reference_evaluator(project):
    names = run_example(project, "layers")
    assert len([name for name in names if "dilated" not in name]) == 92
    assert len([name for name in names if "dilated" in name]) == 12


def test_the_squash_pass_meets_all_its_cases_and_each_graph_runs(project):
    names = run_example(project, "squash")
    assert sorted(int(name[:2]) for name in names if name[0].isdigit()) == list(range(1, 19))
