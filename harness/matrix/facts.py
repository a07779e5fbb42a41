"""What a guard may ask about this machine."""

import importlib.machinery
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from harness import machine
from harness.errors import HarnessError
from harness.matrix import scalars

Fact = bool | str | list[str]
PLATFORMS = ("linux", "macos", "windows")
_ARCH_SYNONYMS = {"amd64": "x86_64", "x64": "x86_64", "x86-64": "x86_64", "arm64": "aarch64"}


@cache
def providers() -> list[str]:
    """Asked of a child, because the pytest process never imports onnxruntime."""
    code = "import onnxruntime; print(*onnxruntime.get_available_providers())"
    command = [sys.executable, "-P", "-c", code]
    done = subprocess.run(
        command, env=machine.child_environment(), capture_output=True, text=True, check=False
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise HarnessError(f"cannot list the providers, as onnxruntime does not load: {cause}")
    return done.stdout.split()


@cache
def has_module(name: str) -> bool:
    # importlib.util.find_spec would import the parents of a dotted name.
    top, *inner = name.split(".")
    spec = importlib.util.find_spec(top) if top else None
    for part in inner:
        folders = spec.submodule_search_locations if spec else None
        spec = importlib.machinery.PathFinder.find_spec(part, list(folders or []))
    return spec is not None


FUNCTIONS: dict[str, Callable[[str], bool]] = {
    "has_module": has_module,
    "has_program": lambda name: shutil.which(name) is not None,
    "has_env": lambda name: bool(os.environ.get(name)),
}
_DETECTORS: dict[str, Callable[[], Fact]] = {
    "arch": machine.arch,
    "cpu_flags": machine.cpu_flags,
    "providers": providers,
}
NAMES = (*PLATFORMS, *_DETECTORS)


def fact(name: str, defines: Mapping[str, str]) -> Fact:
    if name in PLATFORMS:
        claimed = {
            platform: _switch(platform, defines[platform]) for platform in PLATFORMS if platform in defines
        }
        # To claim one platform is to deny the others.
        return claimed.get(name, name == machine.PLATFORM and not any(claimed.values()))
    if name not in defines:
        return _DETECTORS[name]()
    return defines[name] if name == "arch" else split_list(defines[name])


def respelled(name: str, value: Any) -> Any:
    """A value as the fact `name` spells it, lest `arch == 'arm64'` be false on every machine."""
    if isinstance(value, list):
        return [respelled(name, item) for item in value]
    if not isinstance(value, str):
        return value
    if name == "arch":
        return _ARCH_SYNONYMS.get(value.lower(), value.lower())
    return value.lower() if name == "cpu_flags" else value


def split_list(text: str) -> list[str]:
    """A list on the command line: `a,b` or `[a, b]`."""
    items = text.strip().removeprefix("[").removesuffix("]").split(",")
    return [item.strip().strip("'\"") for item in items if item.strip()]


def _switch(name: str, text: str) -> bool:
    value = scalars.boolean(text)
    if value is None:
        raise HarnessError(f"-D {name}={text}: expected true or false")
    return value
