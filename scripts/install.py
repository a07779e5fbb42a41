"""Install this clone into the Python that runs this file, and leave its build of onnxruntime alone.

`pip install .` would put the plain build over onnxruntime-gpu, onnxruntime-openvino and their like.
"""

import argparse
import importlib.metadata
import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036  (nothing has checked requires-python yet)
    sys.exit(f"{sys.executable} is Python {sys.version.split()[0]}, and 3.11 or newer is needed")

import tomllib

CLONE = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((CLONE / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
[RUNTIME] = [it for it in PROJECT["dependencies"] if it.startswith("onnxruntime>=")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extra", action="append", default=[], choices=EXTRAS, help="may be repeated")
    parser.add_argument("--editable", action="store_true")
    arguments = parser.parse_args()

    editable = ["--editable"] if arguments.editable else []
    builds = importlib.metadata.packages_distributions().get("onnxruntime", [])
    for build in dict.fromkeys(builds):
        version = importlib.metadata.version(build)
        if release(version) < release(RUNTIME):
            sys.exit(f"{build} {version} is too old: {RUNTIME} is needed. Upgrade it, and run this again.")
        print(f"Keeping {build} {version}", flush=True)
    dependencies = [it for it in PROJECT["dependencies"] if not (builds and it == RUNTIME)]
    install(*dependencies, *requirements_of(arguments.extra))
    install("--no-deps", *editable, str(CLONE))


def release(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def requirements_of(extras: list[str]) -> list[str]:
    """One that names this project would bring the plain build back, so its extras take its place."""
    requirements = []
    for extra in extras:
        for requirement in EXTRAS[extra]:
            own = re.fullmatch(rf"{PROJECT['name']}\[(.+)\]", requirement)
            requirements += requirements_of(re.split(r", *", own[1])) if own else [requirement]
    return requirements


def install(*arguments: str) -> None:
    if importlib.util.find_spec("pip"):
        command = [sys.executable, "-m", "pip", "install"]
    elif uv := shutil.which("uv"):  # whose environments have no pip
        command = [uv, "pip", "install", "--python", sys.executable]
    else:
        sys.exit(f"{sys.executable} has no pip, and uv is not on PATH. Run: {sys.executable} -m ensurepip")
    if code := subprocess.call([*command, "--quiet", *arguments]):
        sys.exit(code)


if __name__ == "__main__":
    main()
