"""Kinds that end in every way that a kind can. `act` runs the steps that its keys name, in order."""

import atexit
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

from pytest_model_matrix.errors import Failure, SetupError, Skip
from pytest_model_matrix.keys import Keys


class Steps(Keys, frozen=True, kw_only=True):
    steps: list[str] = []
    number: float = 0


def act(keys, context):
    context.metrics["number"] = repr(keys.number)
    for step in keys.steps:
        context.stage(step)
        globals()[step](context)


def return_false(keys, context):
    return False


def fail(context):
    raise Failure("too far off\nthe details")


def record(context):
    context.metrics["loss"] = 0.5
    context.record_failure("recorded early")


def skip(context):
    raise Skip("not here")


def lack_a_file(context):
    raise SetupError("no such dataset")


def divide(context):
    return 1 / 0


def system_exit(context):
    sys.exit(0)


def vanish(context):
    os._exit(0)


def segfault(context):
    ctypes.string_at(0)


def get_killed(context):
    os.kill(os.getpid(), signal.SIGKILL)


def abort_on_exit(context):
    atexit.register(os.abort)


def exit_badly(context):
    atexit.register(os._exit, 3)


def hold_the_gil(context):
    sum(range(10**15))


def pass_in_a_fork(context):
    if os.fork():
        os.wait()
        os._exit(0)


def print_both_ways(context):
    print("from Python")
    ctypes.CDLL(None).printf(b"from C")


def take_memory(context):
    return len(b"x" * 100_000_000)


def leave_a_process(context):
    context.metrics["left"] = subprocess.Popen(["sleep", "600"], start_new_session=True).pid


def leave_a_thread(context):
    threading.Thread(target=time.sleep, args=[600], daemon=True).start()


def name_process(context):
    context.metrics["pid"] = os.getpid()


def kill_parent(context):
    leave_a_process(context)
    (context.out / "pids").write_text(f"{os.getpid()} {context.metrics['left']}")
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)


def describe(context):
    context.metrics.update(
        parent=os.getppid(),
        cwd=os.getcwd(),
        stdin=sys.stdin.read(),
        flavour=os.environ.get("FLAVOUR"),
        threads=threading.active_count(),
        was_described=hasattr(sys, "was_described"),
    )
    sys.was_described = True


def multiply(context):
    import numpy

    square = numpy.ones((300, 300))
    context.metrics["product"] = (square @ square)[0, 0]
    context.metrics["shape"] = numpy.array(square.shape)


def loop_in_onnxruntime(context):
    import onnxruntime

    session = onnxruntime.InferenceSession(context.root / "endless.onnx")
    session.run(None, {})
