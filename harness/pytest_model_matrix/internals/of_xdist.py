"""xdist's controller, its switch for groups, and the books of its scheduler."""

from typing import Any

import pytest


def is_controller(config: pytest.Config) -> bool:
    return config.pluginmanager.has_plugin("dsession")


def honour_groups(config: pytest.Config) -> None:
    """In a worker, which reads `--dist` from the command line and so misses the controller's change."""
    config.option.loadgroup = True


def without_reruns(scheduler: Any, config: pytest.Config, log: Any) -> Any:
    """`loadgroup` hands out a test again after it has killed its worker, until no restart is left."""
    from xdist.scheduler import LoadGroupScheduling

    class GroupsOnce(LoadGroupScheduling):  # type: ignore[misc]
        def remove_node(self, node: Any) -> str | None:
            """Return the test that the worker died in. The rest of its work goes to the others."""
            groups = self.assigned_work[node].values()
            pending = ((group, test) for group in groups for test, is_done in group.items() if not is_done)
            group, crashed = next(pending, (None, None))
            if group:
                group[crashed] = True
            super().remove_node(node)
            return crashed

    return GroupsOnce(config, log) if type(scheduler) is LoadGroupScheduling else scheduler
