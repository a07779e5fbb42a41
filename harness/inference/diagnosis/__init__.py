"""Why a comparison failed. This runs after the verdict is recorded, and can only add lines to it."""

import threading
from collections.abc import Callable, Iterator, Sequence

Experiment = Callable[[threading.Event], Iterator[str]]

SECONDS = 20.0


def run_experiments(experiments: Sequence[Experiment], seconds: float = SECONDS) -> list[str]:
    """The lines that the experiments give in time. Each is handed an event that says when to stop."""
    lines: list[str] = []
    stop = threading.Event()

    def work() -> None:
        for experiment in experiments:
            try:
                for line in () if stop.is_set() else experiment(stop):
                    lines.append(line)
            except Exception as error:
                reason = str(error).partition("\n")[0] or type(error).__name__
                lines.append(f"part of the diagnosis could not be made: {reason}")

    # A thread, because nothing interrupts onnxruntime. If it is still busy, it ends with the test's process.
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(seconds / 2)
    if not worker.is_alive():
        return lines
    stop.set()
    worker.join(seconds / 2)
    return [*lines, f"the diagnosis was cut short after {seconds / 2:g} s"]
