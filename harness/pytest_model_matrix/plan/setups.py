"""Set-ups that several shards each run, so that the tests that need one do not all fall to one machine."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pytest_model_matrix.matrix.ties import reachable
from pytest_model_matrix.plan.shards import Unit, split, tied_groups
from pytest_model_matrix.plan.steps import Step


def assign(units: Sequence[Unit], steps: Sequence[Step], count: int) -> dict[str, list[int]]:
    """Each unit's shards: one, or for a set-up or its clean-up all that have a use for it."""
    by_id = {step.id: step for step in steps}
    share = sum(unit.cost for unit in units) / count
    dealt: list[Unit] = []
    repeated: set[Step] = set()
    for group in tied_groups(units):
        costs = {by_id[unit.id]: unit.cost for unit in group if unit.id in by_id}
        own = _worth_repeating(costs) if len(group) > 2 and sum(costs.values()) > share else set()
        repeated |= own
        ids = frozenset(step.id for step in own)
        # Like an asset, a set-up is best kept to few shards.
        dealt += (
            replace(it, assets=it.assets | ids.intersection(it.ties)) for it in group if it.id not in ids
        )

    def brought_along(step: Step) -> list[Step]:
        clean_ups = (it for it in step.followers if step.test.name in it.test.cleans_up)
        return [it for it in (*_earlier(step), *clean_ups) if it in repeated]

    shards = {id: [number] for id, number in split(dealt, count).items()}
    for number in range(1, count + 1) if repeated else ():
        members = [step for step in steps if step not in repeated and number in shards[step.id]]
        for step in reachable(members, brought_along) & repeated:
            shards.setdefault(step.id, []).append(number)
    return shards


def _earlier(step: Step) -> list[Step]:
    """What must run before it on its machine. A clean-up waits for the users that are there anyway."""
    stated = (*step.test.needs, *step.test.after)
    return [it for name, it in step.tied.items() if name in stated or not step.setups]


def _worth_repeating(costs: Mapping[Step, float]) -> set[Step]:
    """Of a group of tied tests, its set-ups and clean-ups, unless they are the larger part of the work."""
    clean_ups = {step for step in costs if step.setups}
    if any(not follower.setups for step in clean_ups for follower in step.followers):
        return set()  # a test that follows a clean-up follows the whole group
    repeated = clean_ups | reachable((it for step in costs for it in step.needs), _earlier)
    if not all(repeated.issuperset(_earlier(step)) for step in clean_ups):
        return set()  # a clean-up that comes after a test may check what that one leaves behind
    # One that only a clean-up leads to would be in no shard.
    used = reachable(costs.keys() - repeated, _earlier)
    is_reached = all(not used.isdisjoint(step.setups) for step in clean_ups)
    is_lesser = 2 * sum(costs[step] for step in repeated) < sum(costs.values())
    return repeated if is_reached and is_lesser else set()
