"""The settings of a run, from the options and from pytest's own configuration."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest

from pytest_model_matrix import machine
from pytest_model_matrix.internals import of_xdist
from pytest_model_matrix.matrix.definitions import Matrix
from pytest_model_matrix.options import RunSettings
from pytest_model_matrix.plugin.discovery import is_matrix_file, named_path, options_of, runs_tests
from pytest_model_matrix.report.drift import DriftJudge
from pytest_model_matrix.report.storage import read_durations, read_json
from pytest_model_matrix.results import Report
from pytest_model_matrix.run import debugging
from pytest_model_matrix.run.folder import new_run_name, read_history

_MOST_EARLY_LANES = 2  # the run may have only one test
# huggingface_hub comes with tokenizers, and only edits reports.
_KNOWN_PLUGINS = ("_pytest.", "pytest_model_matrix.", "pytest_timeout", "xdist.", "huggingface_hub.")
_SHARED = pytest.StashKey[dict[str, Any]]()
_BASELINE = pytest.StashKey[Report | None]()


def shared(config: pytest.Config) -> dict[str, Any]:
    """What all xdist workers must agree on. The controller reads it, and sends it to them."""
    if _SHARED not in config.stash:
        durations = options_of(config).durations
        config.stash[_SHARED] = getattr(config, "workerinput", {}).get("matrix") or {
            "run_name": new_run_name(),
            "history": read_history(project_folder(config)),
            "durations": read_durations(durations) if durations else {},
        }
    return config.stash[_SHARED]


def baseline_of(config: pytest.Config) -> Report | None:
    if _BASELINE not in config.stash:
        path = options_of(config).baseline
        config.stash[_BASELINE] = read_json(path) if path else None
    return config.stash[_BASELINE]


def project_folder(config: pytest.Config) -> Path:
    """Where `.harness/` goes.

    Without a settings file, pytest's root folder also spans any existing path among a plugin's options,
    so `--matrix-cache /mnt/cache` would put it at `/`.
    """
    if config.inipath or config.option.rootdir:
        return config.rootpath
    paths = (named_path(argument, config) for argument in config.args)
    folders = [path if path.is_dir() else path.parent for path in paths]
    return Path(os.path.commonpath([it for it in folders if it.drive == folders[0].drive]))


def jobs(config: pytest.Config, matrices: Iterable[Matrix]) -> int:
    if debugging.needs_terminal(options_of(config)):
        return 1
    stated = min((matrix.jobs for matrix in matrices if matrix.jobs), default=None)
    return options_of(config).jobs or shared(config).get("local_workers") or stated or machine.usable_cores()


def early_lanes(config: pytest.Config) -> int:
    """How many to start before the tests are known.

    0 if an ordinary test or a plugin may yet change what processes inherit, such as their limits.
    """
    only_matrices = all(is_matrix_file(named_path(it, config), config) for it in config.args)
    hooks = (it for hook in vars(config.pluginmanager.hook).values() for it in hook.get_hookimpls())
    knows_all_hooks = all(str(it.function.__module__).startswith(_KNOWN_PLUGINS) for it in hooks)
    is_distributed = of_xdist.is_controller(config) or hasattr(config, "workerinput")
    if not (only_matrices and knows_all_hooks and runs_tests(config.option)) or is_distributed:
        return 0
    return min(jobs(config, ()), _MOST_EARLY_LANES)


def default_timeout(config: pytest.Config) -> float | None:
    if not config.pluginmanager.has_plugin("timeout"):
        return None
    from pytest_timeout import get_env_settings

    timeout: float | None = get_env_settings(config).timeout
    return None if timeout is None else max(timeout, 0)


def locks_folder(config: pytest.Config) -> Path:
    return Path(tempfile.gettempdir()) / f"harness-{shared(config)['run_name']}"


def run_settings(config: pytest.Config, matrices: Iterable[Matrix]) -> RunSettings:
    worker = getattr(config, "workerinput", {}).get("workerid")
    return RunSettings(
        project=project_folder(config),
        run_name=shared(config)["run_name"],
        options=options_of(config),
        jobs=jobs(config, matrices),
        timeout=default_timeout(config),
        review=DriftJudge(baseline_of(config), options_of(config).baseline),
        worker=worker,
        shared_locks=locks_folder(config) if worker else None,
    )
