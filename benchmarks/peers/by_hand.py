"""The suite in suite.json as hand-written pytest: xdist, pooch, and every test in the worker's process."""

import json
import re
import subprocess
from functools import cache
from pathlib import Path
from string import Template

import pytest

SUITE = json.loads(Path("suite.json").read_text())


@cache
def asset(name):
    from fetch import fetch
    from filelock import FileLock

    with FileLock(f"{name}.lock"):  # pooch has no lock of its own
        return fetch(name, **SUITE["assets"][name])


@pytest.mark.parametrize("name", SUITE["tests"])
def test(name):
    keys = SUITE["tests"][name]
    if "command" in keys:
        subprocess.run(keys["command"], check=True)
        return
    from model_test import run

    text = json.dumps(keys)
    folders = {used: asset(used) for used in re.findall(r"\$(\w+)", text)}
    run(name, json.loads(Template(text).substitute(folders)))
