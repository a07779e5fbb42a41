import os
import random
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_model_matrix.plan.shards import Unit, fingerprint, split, tied_groups


def loads(units, count):
    assignment = split(units, count)
    return [sum(unit.cost for unit in units if assignment[unit.id] == n) for n in range(1, count + 1)]


def downloads(units, count):
    assignment = split(units, count)
    return len({(assignment[unit.id], asset) for unit in units for asset in unit.assets})


def log_normal(seed, number, sigma=1.0, archives=0):
    draw = random.Random(seed)
    units = []
    for index in range(number):
        assets = {f"archive{draw.randrange(archives)}"} if archives else ()
        units.append(Unit(f"t{index}", draw.lognormvariate(0, sigma), frozenset(assets)))
    return units


@st.composite
def selections(draw):
    ids = [f"t{index}" for index in range(draw(st.integers(0, 20)))]
    costs = st.sampled_from([0, 1, 400]) | st.floats(0, 1e4)
    assets = st.frozensets(st.sampled_from("abcd"), max_size=2)
    ties = st.just(()) | st.tuples(st.sampled_from([*ids, "not selected"]))
    return [Unit(id, draw(costs), draw(assets), draw(ties)) for id in ids]


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(selections(), st.integers(1, 7), st.integers())
def test_every_test_is_in_one_shard_with_its_ties_whatever_the_order(units, count, seed):
    assignment = split(units, count)

    assert sorted(assignment) == sorted(unit.id for unit in units)
    assert set(assignment.values()) <= set(range(1, count + 1))
    assert len(set(assignment.values())) == min(count, len(tied_groups(units)))
    for unit in units:
        assert all(assignment[tie] == assignment[unit.id] for tie in unit.ties if tie in assignment)
    assert split(random.Random(seed).sample(units, len(units)), count) == assignment


@pytest.mark.parametrize("archives", [0, 8])
@pytest.mark.parametrize("sigma", [0.5, 1.0, 1.5])
def test_the_slowest_of_four_shards_is_within_five_percent_of_the_lower_bound(sigma, archives):
    for seed in range(30):
        units = log_normal(seed, 60, sigma, archives)
        costs = [unit.cost for unit in units]
        assert max(loads(units, 4)) <= 1.05 * max(sum(costs) / 4, *costs), seed


def test_two_short_tests_and_a_long_one_get_a_shard_each():
    units = [Unit(name, cost, frozenset({"data"})) for name, cost in zip("abc", (1, 1, 400), strict=True)]
    assert sorted(loads(units, 3)) == [1, 1, 400]
    assert sorted(loads(units, 5)) == [0, 0, 1, 1, 400]


def test_short_tests_are_still_spread_out_beside_a_very_long_one():
    units = [Unit("long", 400), *(Unit(f"t{index}", 1, frozenset({"data"})) for index in range(60))]
    assert sorted(loads(units, 3)) == [30, 30, 400]


def test_free_tests_are_spread_out_too():
    assignment = split([Unit(f"t{index}", 0) for index in range(12)], 3)
    assert Counter(assignment.values()) == {1: 4, 2: 4, 3: 4}


@pytest.mark.parametrize("shared", [(), ("dataset",)])
def test_each_of_two_shards_fetches_one_of_two_archives(shared):
    units = [Unit(f"t{index}", 1, frozenset({"ab"[index // 4], *shared})) for index in range(8)]
    assert downloads(units, 2) == 2 + 2 * len(shared)
    assert loads(units, 2) == [4, 4]


def test_an_archive_is_fetched_twice_when_balance_needs_it():
    units = [Unit(f"t{index}", 1, frozenset({"a" if index else "b"})) for index in range(8)]
    assert loads(units, 2) == [4, 4]
    assert downloads(units, 2) == 3


def test_archives_are_seldom_fetched_twice_in_an_uneven_suite():
    fetched = [downloads(log_normal(seed, 60, archives=12), 4) for seed in range(20)]
    assert sum(fetched) / len(fetched) < 13.5  # of 12 at best; a division blind to assets fetches 35


def test_ties_connect_in_both_directions_and_through_long_chains():
    chain = [Unit(f"c{index:04}", 1, ties=(f"c{index + 1:04}",)) for index in range(3000)]
    groups = tied_groups([Unit("z", 1, ties=("a",)), Unit("b", 1), *chain, Unit("a", 1)])
    assert [len(group) for group in groups] == [2, 1, 3000]
    assert [unit.id for unit in groups[0]] == ["a", "z"]


def test_ten_thousand_tests_are_balanced_over_many_shards():
    units = log_normal(0, 10_000, archives=200)
    assert max(loads(units, 32)) <= 1.05 * sum(unit.cost for unit in units) / 32


def test_the_division_does_not_depend_on_the_hash_seed():
    program = """if True:
        from pytest_model_matrix.plan.shards import Unit
        from pytest_model_matrix.plan.shards import fingerprint
        from pytest_model_matrix.plan.shards import split
        names = {f"t{index}": index for index in range(50)}
        units = {Unit(n, 0.1 * (i % 7), frozenset({f"a{i % 5}", f"b{i % 3}"})) for n, i in names.items()}
        print(fingerprint(split(units, 4), 4))
    """
    printed = {
        subprocess.check_output([sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "123"
    }
    assert len(printed) == 1


def test_the_fingerprint_covers_the_tests_their_shards_and_the_count():
    plans = [({"a": 1, "b": 2}, 2), ({"a": 2, "b": 1}, 2), ({"a": 1, "c": 2}, 2), ({"a": 1, "b": 2}, 3)]
    assert len({fingerprint(*plan) for plan in plans}) == 4
    assert fingerprint({"b": 2, "a": 1}, 2) == fingerprint(*plans[0])
