"""The parts of the plugin that a session with a matrix needs."""

import os

import pytest

from pytest_model_matrix.internals import of_xdist
from pytest_model_matrix.plugin.annotations import Annotations
from pytest_model_matrix.plugin.collect import RESULT_OF, Matrices
from pytest_model_matrix.plugin.phases import Phases
from pytest_model_matrix.plugin.report import Reporter
from pytest_model_matrix.plugin.run import Execution
from pytest_model_matrix.plugin.select import Selection
from pytest_model_matrix.plugin.xdist import Distribution


class State:
    def __init__(self, session: pytest.Session) -> None:
        config = session.config
        self.matrices = Matrices(session)
        self.selection = Selection(session, self.matrices)
        phases = Phases(config)
        self.execution = Execution(session, self.selection, phases)
        config.pluginmanager.register(phases, "matrix-phases")
        config.stash[RESULT_OF] = self.execution.result_of
        config.pluginmanager.register(self.selection, "matrix-selecting")
        config.pluginmanager.register(self.execution, "matrix-running")
        if not hasattr(config, "workerinput"):
            reporter = Reporter(config, self.selection.summary)
            config.pluginmanager.register(reporter, "matrix-reporting")
            if os.environ.get("GITHUB_ACTIONS") == "true":
                config.pluginmanager.register(Annotations(config), "matrix-annotations")
            if of_xdist.is_controller(config):
                config.pluginmanager.register(Distribution(config, reporter), "matrix-distribution")


STATE = pytest.StashKey[State]()


def activate(session: pytest.Session) -> State:
    stash = session.config.stash
    if STATE not in stash:
        stash[STATE] = State(session)
    return stash[STATE]
