"""From pytest's options to the plain values that the other layers take."""

import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast, get_args

import pytest

from harness import machine
from harness.errors import HarnessError
from harness.matrix.model import Matrix
from harness.plan.selection import Filters
from harness.plugin.discovery import named_path
from harness.report.files import read_durations
from harness.run.folder import new_run_name, read_history
from harness.run.settings import DEFAULT_TIMEOUT, RepeatMode, RunSettings
from harness.store.cache import default_root

_SHARED = pytest.StashKey[dict[str, Any]]()


def shared(config: pytest.Config) -> dict[str, Any]:
    """What all xdist workers must agree on. The controller reads it, and sends it to them."""
    if _SHARED not in config.stash:
        durations = given_path(config, "durations")
        config.stash[_SHARED] = getattr(config, "workerinput", {}).get("matrix") or {
            "run_name": new_run_name(),
            "history": read_history(project_folder(config)),
            "durations": read_durations(durations) if durations else {},
        }
    return config.stash[_SHARED]


def project_folder(config: pytest.Config) -> Path:
    """Where `.harness/` goes.

    Without a settings file, pytest's root folder also spans any existing path among a plugin's options,
    so `--matrix-cache /mnt/cache` would put it at `/`.
    """
    if config.inipath or config.option.rootdir:
        return config.rootpath
    paths = (named_path(argument, config) for argument in config.args)
    return Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))


def given_path(config: pytest.Config, option: str) -> Path | None:
    text = getattr(config.option, f"matrix_{option}")
    return config.invocation_params.dir / os.path.expanduser(text) if text else None


def filters(config: pytest.Config) -> Filters:
    option = config.option
    return Filters(
        labels=option.matrix_label,
        excluded_labels=option.matrix_exclude_label,
        added_labels=option.matrix_with,
        marker_expression=option.markexpr,
        name_pattern=option.matrix_name_regex,
        excluded_name_pattern=option.matrix_exclude_name_regex,
        # As in CTest, an empty pattern, such as an unset variable gives, filters nothing.
        label_patterns=list(filter(None, option.matrix_label_regex)),
        excluded_label_patterns=list(filter(None, option.matrix_exclude_label_regex)),
    )


def shard(config: pytest.Config) -> tuple[int, int] | None:
    text = config.option.matrix_shard
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise HarnessError(f"shard {text!r}: expected I/N with I from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])


def jobs(config: pytest.Config, matrices: Iterable[Matrix]) -> int:
    asked: int | None = config.option.matrix_jobs
    if asked is not None and asked < 1:
        raise HarnessError(f"the number of jobs must be at least 1, not {asked}")
    stated = min((matrix.jobs for matrix in matrices if matrix.jobs), default=None)
    return asked or shared(config).get("local_workers") or stated or machine.usable_cores()


def default_timeout(config: pytest.Config) -> float:
    if not config.pluginmanager.has_plugin("timeout"):
        return DEFAULT_TIMEOUT
    from pytest_timeout import get_env_settings

    timeout: float | None = get_env_settings(config).timeout
    return DEFAULT_TIMEOUT if timeout is None else max(timeout, 0)


def locks_folder(config: pytest.Config) -> Path:
    return Path(tempfile.gettempdir()) / f"harness-{shared(config)['run_name']}"


def run_settings(config: pytest.Config, matrices: Iterable[Matrix]) -> RunSettings:
    worker = getattr(config, "workerinput", {}).get("workerid")
    return RunSettings(
        project=project_folder(config),
        run_name=shared(config)["run_name"],
        cache=given_path(config, "cache") or default_root(),
        jobs=jobs(config, matrices),
        timeout=default_timeout(config),
        offline=config.option.matrix_offline,
        fresh=config.option.matrix_fresh,
        record=config.option.matrix_record,
        repeat=_repeat(config.option.matrix_repeat),
        worker=worker,
        shared_locks=locks_folder(config) if worker else None,
    )


def _repeat(text: str | None) -> tuple[RepeatMode, int] | None:
    if text is None:
        return None
    mode, _, count = text.partition(":")
    if mode not in get_args(RepeatMode) or not count.isdecimal() or int(count) < 1:
        raise HarnessError(f"--repeat {text}: expected until-fail:N, until-pass:N or after-timeout:N")
    return cast(RepeatMode, mode), int(count)
