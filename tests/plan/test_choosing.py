import pytest

from pytest_model_matrix.machine import cpu_quotas
from pytest_model_matrix.plan.filters import positions, wanted_markers


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("nightly or smoke", {"nightly", "smoke"}),
        ("not nightly", set()),
        ("smoke and not (nightly or gpu)", {"smoke"}),
        ("not (not nightly) and not gpu", {"nightly"}),
    ],
)
def test_only_markers_that_are_not_negated_ask_for_opt_in_tests(expression, wanted):
    assert wanted_markers(expression) == wanted


@pytest.mark.parametrize(
    ("text", "chosen"), [("2,4", {2, 3, 4}), ("2,,3", {2, 5}), (",2", {1, 2}), ("0,0,0,3,5", {3, 5})]
)
def test_positions_count_as_ctest_does(text, chosen):
    assert positions(text, 6) == chosen


def test_a_quota_is_found_on_any_level_of_either_control_group_version(tmp_path):
    files = {
        "membership": "0::/pod/job\n3:cpu,cpuacct:/old\n",
        "pod/cpu.max": "250000 100000\n",
        "pod/job/cpu.max": "max 100000\n",
        "cpu,cpuacct/old/cpu.cfs_quota_us": "400000\n",
        "cpu,cpuacct/old/cpu.cfs_period_us": "100000\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quotas(tmp_path / "membership", tmp_path) == [3, 4]
