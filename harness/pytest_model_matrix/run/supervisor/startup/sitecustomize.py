"""Lets the supervisor ask a Python process for its stack, even when it is stuck in C with the GIL.

The interpreter runs this file as it starts, so the script itself starts as it always does. That may be
any Python 3, with or without this package installed.
"""

import faulthandler
import os
import sys


def report_stacks_to(file: str, timeout: float) -> int:
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    if not faulthandler.is_enabled():
        faulthandler.enable(descriptor)
    if sys.platform != "win32":
        import signal

        # A process that does not expect this signal ignores it.
        faulthandler.register(signal.SIGURG, descriptor)
    elif timeout:
        faulthandler.dump_traceback_later(timeout * 0.9, file=descriptor)
    return descriptor


def _hide() -> None:
    """Leave the import path and the environment as the user set them."""
    here = os.path.dirname(__file__)
    sys.path.remove(here)
    users_own = [entry for entry in os.environ.pop("PYTHONPATH").split(os.pathsep) if entry != here]
    if users_own:
        os.environ["PYTHONPATH"] = os.pathsep.join(users_own)
    del sys.modules[__name__]


if __name__ == "sitecustomize" and "HARNESS_STACK" in os.environ:
    _hide()
    _timeout, _, _file = os.environ.pop("HARNESS_STACK").partition(" ")
    report_stacks_to(_file, float(_timeout))
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(line_buffering=True)  # or a killed script takes its last lines with it
    __import__("sitecustomize")  # the one that this file hid; `site` expects the ImportError if there is none
