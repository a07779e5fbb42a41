"""What all shards of a run must have alike, as digests that their reports carry."""

import hashlib
import re
import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from pytest_model_matrix.display import mask
from pytest_model_matrix.matrix.definitions import Matrix
from pytest_model_matrix.matrix.guards import FACT_NAMES
from pytest_model_matrix.store.sources import is_credential, origin_of, without_credentials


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
        inputs[f"the option {name!r}"] = digest([_without_secrets(name, value) for value in values])
    if commit := git_commit(root):
        inputs["the commit"] = commit
    return inputs


def _without_secrets(name: str, value: str) -> str:
    """A weak password could be guessed from its digest. `model_key` or `?v=2` may choose the model."""
    if is_credential(name, value):
        return ""
    value = without_credentials(value) if origin_of(value) else value
    return value if re.search("key|token", name, re.IGNORECASE) else mask(value)


def git_commit(folder: Path) -> str:
    try:
        command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout.strip()
    except OSError:
        return ""
