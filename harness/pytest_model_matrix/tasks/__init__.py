"""The tasks. Each has a folder: its keys and metrics in `__init__.py`, its `Task` in `scoring.py`.

pytest's process imports the keys, so they do without numpy.
"""

import importlib
from typing import TYPE_CHECKING, Annotated, cast

import msgspec

from pytest_model_matrix.datasets.users import make_instance, user_code_digests
from pytest_model_matrix.keys import role
from pytest_model_matrix.machine import library_stamp
from pytest_model_matrix.tasks.classification import Classification
from pytest_model_matrix.tasks.detection import Detection
from pytest_model_matrix.tasks.keys import TaskKeys, UserTask
from pytest_model_matrix.tasks.language_model import LanguageModel
from pytest_model_matrix.tasks.regression import Regression
from pytest_model_matrix.tasks.segmentation import Segmentation
from pytest_model_matrix.tasks.similarity import Similarity
from pytest_model_matrix.tasks.tagging import Tagging

if TYPE_CHECKING:
    from pytest_model_matrix.store.cache import Cache
    from pytest_model_matrix.tasks.task import Task

AnyTask = Annotated[
    Classification | Regression | Similarity | Tagging | LanguageModel | Detection | Segmentation | UserTask,
    role("task"),
]
DEFAULT_TASK = Classification()
DEFAULT_SCORING = f"{Classification.__module__}.scoring"


def open_task(keys: TaskKeys) -> "Task":
    if isinstance(keys, UserTask):
        base = importlib.import_module(f"{__name__}.task").Task
        return cast("Task", make_instance(keys.source, base, **keys.settings))
    scoring = importlib.import_module(f"{keys.__module__}.scoring")
    task: Task = getattr(scoring, f"{type(keys).__name__}Task")(keys)
    task.metrics = keys.metrics
    return task


def task_digest(keys: TaskKeys, cache: "Cache") -> object:
    """All of a task that its records depend on, beside our own code."""
    if isinstance(keys, UserTask):
        return user_code_digests(keys.source, keys.settings, cache)
    return [msgspec.to_builtins(keys), keys.library and library_stamp(keys.library)]
