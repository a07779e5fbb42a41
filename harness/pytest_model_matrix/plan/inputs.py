"""What all shards of a run must have alike, as digests that their reports carry."""

import hashlib
import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from pytest_model_matrix.display import redact
from pytest_model_matrix.matrix.definitions import Matrix
from pytest_model_matrix.matrix.guards import FACT_NAMES


def shard_inputs(matrices: Collection[Matrix], defines: Mapping[str, str], root: Path) -> dict[str, str]:
    """Machines may differ in the checkout's folder, the interpreter, line ends and secrets."""

    def digest(texts: list[str]) -> str:
        portable = sorted(text.replace(sys.executable, "").replace(str(root), "") for text in texts)
        return hashlib.sha256(ascii(portable).encode()).hexdigest()[:16]

    files = [file.read_text("latin-1") for matrix in matrices for file in matrix.files]
    facts = [f"{name}={value}" for name, value in defines.items() if name in FACT_NAMES]
    inputs = {"the matrix's contents": digest(files), "the facts set by -D": digest(facts)}
    for name in sorted({name for matrix in matrices for name in matrix.options}):
        values = [matrix.options[name] for matrix in matrices if name in matrix.options]
        # A weak password could be guessed from its digest, but `model_key` may well choose the model.
        if "key" not in name.lower():
            values = [redact(value) for value in values]
        inputs[f"the option {name!r}"] = digest(values)
    if commit := git_commit(root):
        inputs["the commit"] = commit
    return inputs


def git_commit(folder: Path) -> str:
    try:
        command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout.strip()
    except OSError:
        return ""
