"""Real processes that misbehave, and ways to see what became of them."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

# Ignores TERM, as do its plain, setsid and double-forked children. All four write their pids to a file.
STUBBORN_TREE = """
trap '' TERM
sleep 600 & echo $! >> pids
setsid sleep 600 & echo $! >> pids
(setsid sleep 600 & echo $! >> pids)
echo $$ >> pids
exec sleep 600
"""


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def read_pids(file, count=1):
    """Wait until `file` lists that many pids."""
    file = Path(file)
    wait_until(lambda: file.exists() and len(file.read_text().split()) >= count)
    return [int(word) for word in file.read_text().split()]


def living(pids):
    alive = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                alive.append(pid)
    return alive
