"""The process in which a kind runs: it calls the function, and writes the verdict in the journal."""

import atexit
import importlib
import os
import pickle
import sys
import traceback
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from pytest_model_matrix.child.call import Call, load_object
from pytest_model_matrix.child.context import Context
from pytest_model_matrix.errors import Failure, HarnessError, SetupError, Skip, shortage_in
from pytest_model_matrix.results import Outcome, Verdict
from pytest_model_matrix.store.cache import Cache


def main() -> None:
    perform(sys.argv.pop())
    leave()


def perform(call_file: str) -> bool:
    """Whether the kind passed."""
    call: Call = pickle.loads(Path(call_file).read_bytes())
    sys.path += [path for path in call.import_paths if path not in sys.path]  # last, to shadow nothing
    context = Context(
        name=call.name,
        root=Path(call.root),
        out=Path(call.out),
        threads=call.threads,
        options=call.options,
        cache=Cache(Path(call.cache), Path(call.computed_cache), call.lease),
        journal_file=Path(call.journal),
        loan_file=call.loan_file,
        decoded=call.decoded,
        conditions=call.conditions,
        deadline=call.deadline,
        derived=call.derived,
    )
    own_pid = os.getpid()
    verdict = _judge(call, context)
    if os.getpid() == own_pid:  # a process that the kind forked may return here too, and has no say
        if context.failure is not None and verdict.outcome is not Outcome.FAILED:
            verdict = Verdict(Outcome.FAILED, context.failure)
        context.record(verdict.outcome, verdict.reason, verdict.raised)
        context.cache.close()
    return verdict.outcome is Outcome.PASSED


def _judge(call: Call, context: Context) -> Verdict:
    try:
        _call(call, context)
    except Failure as failure:
        # A kind may wrap whatever its runtime raised.
        shortage = _shortage(failure.__cause__ or failure.__context__)
        return shortage or Verdict(Outcome.FAILED, str(failure))
    except Skip as skip:
        return Verdict(Outcome.SKIPPED, str(skip))
    except HarnessError as error:
        return Verdict(Outcome.ERROR, str(error))
    except BaseException as error:  # sys.exit(0) too: only returning passes
        if context.failure is None:
            raised = [it.__qualname__ for it in type(error).__mro__]
            return _shortage(error) or Verdict(Outcome.FAILED, _describe(error), raised=raised)
        context.note(f"after the failure: {_describe(error)}")
        return Verdict(Outcome.FAILED, context.failure)
    return Verdict(Outcome.PASSED)


def _shortage(error: BaseException | None) -> Verdict | None:
    """A lack of memory or room says nothing about the model, whichever exception carries it."""
    seen = []
    while error and error not in seen:
        if reason := shortage_in(f"{type(error).__name__}: {error}".removesuffix(": ")):
            return Verdict(Outcome.ERROR, reason)
        seen.append(error)
        error = error.__cause__ or error.__context__
    return None


def _call(call: Call, context: Context) -> None:
    for module in call.preload:
        importlib.import_module(module)
    function = load_object(call.function)
    try:
        keys = msgspec.convert(call.keys, load_object(call.keys_type))
    except msgspec.ValidationError as error:
        raise SetupError(f"its keys are not valid with their names filled in: {error}") from None
    with load_object(call.around)(keys, context) if call.around else nullcontext():
        returned = function(keys, context)
    if returned is not None:
        # `return False`, a generator or a coroutine would otherwise pass with nothing checked.
        raise SetupError(
            f"{call.function} returned a {type(returned).__name__}; "
            "a kind returns nothing to pass, and raises Failure to fail"
        )


def _describe(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    first_line = str(error).partition("\n")[0]
    headline = f"{type(error).__name__}: {first_line}".removesuffix(": ")
    return f"{headline}\n\n{''.join(traceback.format_exception(type(error), error, frames)).rstrip()}"


def leave() -> NoReturn:
    """Leave without taking the interpreter apart, which costs more than a small test does."""
    atexit._run_exitfuncs()
    flush_output()
    os._exit(0)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    if sys.platform != "win32":
        import ctypes

        ctypes.CDLL(None).fflush(None)  # what native code printed
