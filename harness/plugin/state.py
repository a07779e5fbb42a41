"""The parts of the plugin that a session with a matrix needs."""

import pytest

from harness.plugin.distribution import Distribution
from harness.plugin.matrices import Matrices
from harness.plugin.reporting import Reporting
from harness.plugin.running import Running
from harness.plugin.selecting import Selecting


class State:
    def __init__(self, session: pytest.Session) -> None:
        config = session.config
        self.matrices = Matrices(session)
        self.selecting = Selecting(session, self.matrices)
        self.running = Running(session, self.selecting)
        config.pluginmanager.register(self.selecting, "matrix-selecting")
        config.pluginmanager.register(self.running, "matrix-running")
        if not hasattr(config, "workerinput"):
            reporting = Reporting(config, self.selecting.summary)
            config.pluginmanager.register(reporting, "matrix-reporting")
            if config.pluginmanager.has_plugin("dsession"):
                config.pluginmanager.register(Distribution(config, reporting), "matrix-distribution")


STATE = pytest.StashKey[State]()


def activate(session: pytest.Session) -> State:
    stash = session.config.stash
    if STATE not in stash:
        stash[STATE] = State(session)
    return stash[STATE]
