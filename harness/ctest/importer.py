"""The matrix behind `harness run --test-dir`: CTest's list as it is, written afresh for each run."""

import os
import sys
from pathlib import Path
from urllib.parse import quote

from harness.ctest.build_tree import BuildTree, read_text
from harness.ctest.translate import translate
from harness.ctest.writing import render
from harness.errors import HarnessError


def matrix_for_build(build: Path, config: str | None) -> Path:
    tree = BuildTree.open(build)
    if tree.configurations and not config:
        raise HarnessError(f"{build}: choose a configuration with -C: {', '.join(tree.configurations)}")
    document = {"version": 1, "jobs": 1, "tests": translate(tree, config, print_warning, thorough=False)}
    text = render(
        document, ["Written again by every `harness run --test-dir`. To keep one: `harness import`."]
    )
    # Runs of two configurations at once must not read each other's.
    name = f"{quote(config, safe='')}.matrix.yaml" if config else "matrix.yaml"
    file = tree.test_folder / ".harness" / name
    if read_text(file) != text:
        file.parent.mkdir(exist_ok=True)
        # Another run in this folder may be reading it.
        draft = file.with_suffix(f".{os.getpid()}")
        draft.write_text(text, encoding="utf-8")
        draft.replace(file)
    return file


def print_warning(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
