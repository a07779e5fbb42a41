"""xdist's `loadgroup`, with what `load` does when a worker dies."""

from typing import Any

from xdist.scheduler import LoadGroupScheduling

__all__ = ["GroupsOnce", "LoadGroupScheduling"]


class GroupsOnce(LoadGroupScheduling):  # type: ignore[misc]
    """`loadgroup` hands out a test again after it has killed its worker, until no restart is left."""

    def remove_node(self, node: Any) -> str | None:
        """Return the test that the worker died in. The rest of its work goes to the others."""
        groups = self.assigned_work[node].values()
        pending = ((group, nodeid) for group in groups for nodeid, is_done in group.items() if not is_done)
        group, crashed = next(pending, (None, None))
        if group:
            group[crashed] = True
        super().remove_node(node)
        return crashed
