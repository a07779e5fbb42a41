"""`harness init`: write a starter matrix for the ONNX models under a folder."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness.ctest.writing import render
from harness.errors import HarnessError

_HEADER = "A starter from `harness init`. Tighten each threshold once you have seen a run."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "matrix",
        nargs="?",
        type=Path,
        default=Path("matrix.yaml"),
        help="the file to write, or its folder; models and data are looked for under that folder",
    )


def run(arguments: argparse.Namespace) -> int:
    file: Path = arguments.matrix / "matrix.yaml" if arguments.matrix.is_dir() else arguments.matrix
    if os.path.lexists(file):
        raise HarnessError(f"{file} exists and is left as it is; name another file, such as new.matrix.yaml")
    root = file.parent.resolve()
    document, remarks = _draft(root)
    if not document["tests"]:
        raise HarnessError(
            "\n".join([f"found no usable .onnx file under {root}; nothing was written", *remarks])
        )
    comments = [" ".join(remark.split()) for remark in remarks]
    text = render(document, [_HEADER, *(line for line in comments if line.isprintable())])
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise HarnessError(f"cannot write {file}: {error.strerror}") from None
    print(f"wrote {file} with the tests {', '.join(document['tests'])}", *comments, sep="\n  ")
    print(f"run them with: harness run {file}")
    return 0


def _draft(root: Path) -> tuple[dict[str, Any], list[str]]:
    # It loads models, which belongs in a child. -P keeps the user's files from shadowing our imports.
    child = subprocess.run(
        [sys.executable, "-P", "-m", "harness.inference.starter", str(root)],
        env={"ORT_DISABLE_TELEMETRY": "1", **os.environ},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    if child.returncode:
        raise HarnessError(f"reading the models under {root} failed with exit code {child.returncode}")
    draft = json.loads(child.stdout)
    return draft["document"], draft["remarks"]
