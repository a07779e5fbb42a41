"""Whether integer kernels that lie only in subgraphs are ever reached."""

import json
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from harness.inference.sessions import open_session
from harness.matrix.keys.runtime import RuntimeKeys


def ops_that_run(
    file: Path, runtime: RuntimeKeys, feeds: Iterable[Mapping[str, Any]], scratch: Path
) -> set[str]:
    """The op types that onnxruntime's profiler sees, in a session of their own so as to slow no timing."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        session = open_session(file, runtime, profile=Path(folder, "profile"))
        for feed in feeds:
            session.run(feed)
        events = json.loads(Path(session.raw.end_profiling()).read_bytes())
    return {event["args"]["op_name"] for event in events if event["cat"] == "Node"}
