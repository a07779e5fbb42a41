"""The runner's side of the short cuts that a built-in kind may take: what it allows each call."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from pytest_model_matrix.child.call import Call
from pytest_model_matrix.child.passes import keep_pass
from pytest_model_matrix.keys import Keys
from pytest_model_matrix.kinds.traits import traits_of
from pytest_model_matrix.options import Options
from pytest_model_matrix.plan.steps import Step
from pytest_model_matrix.results import Outcome, Result, Verdict
from pytest_model_matrix.run.folder import RunFolder
from pytest_model_matrix.run.jobs import Job
from pytest_model_matrix.run.loans import borrows
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.digests import key_digest

REUSE = "pytest_model_matrix.kinds.reuse"


class Shortcuts:
    def __init__(self, steps: Sequence[Step], options: Options, cache: Cache, folder: RunFolder) -> None:
        self._options = options
        self._cache = cache
        self._folder = folder
        self._readers = Counter(_dataset_of(step) for step in steps if step.test.kind.run and not step.skip)

    def allow(self, step: Step, keys: Keys, job: Job) -> None:
        call, traits = job.work, traits_of(step.test.kind, keys)
        assert isinstance(call, Call)
        call.shares_process = traits.leaves_no_trace
        if traits.borrows_cores and borrows(step):
            call.loan_file = self._folder.loan(step.id)
        if self._readers[_dataset_of(step)] > 1:
            call.decoded = str(self._folder.decoded)
        if traits.is_repeatable:
            # As text, since a name or a variable need not be valid Unicode.
            call.conditions = key_digest(
                ascii([call.name, call.function, call.threads, job.timeout, job.env])
            )
            call.around, call.preload = f"{REUSE}:vouching", (*call.preload, REUSE)

    def recall_job(self, step: Step, job: Job) -> Job | None:
        """The job that looks for an earlier pass. It loads far less than the kind does."""
        call, options = job.work, self._options
        assert isinstance(call, Call)
        must_run = options.fresh or options.record or (options.repeat or [""])[0] == "until-fail"
        is_needed = any(("tests", step.test.name) in it.test.uses for it in step.followers)
        if not (options.reuse and call.around) or must_run or is_needed or step.xfail is not None:
            return None
        return replace(job, work=replace(call, function=f"{REUSE}:recall", around="", preload=(REUSE,)))

    def keep(self, verdict: Verdict, result: Result) -> None:
        """Only now is it known that the pass was neither flaky nor followed by a crash."""
        if verdict.reuse_key and result.outcome is Outcome.PASSED:
            out = self._folder.out(result.nodeid)
            lasting = {name: it for name, it in result.metrics.items() if not _lies_in(out, it)}
            kept = replace(result, metrics=lasting, log="", output="")
            kept.mask_secrets()
            keep_pass(self._cache, verdict.reuse_key, kept)


def _dataset_of(step: Step) -> str:
    return repr(getattr(step.test.keys, "dataset", None))


def _lies_in(folder: str, value: object) -> bool:
    return isinstance(value, str) and value.startswith(folder)
