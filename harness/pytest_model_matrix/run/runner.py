"""Taking steps from waiting to finished: prerequisites, assets, a slot, and then the clean-ups."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial

from pytest_model_matrix.display import printable
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.matrix.definitions import Matrix, Resource, resources_among
from pytest_model_matrix.matrix.devices import shortage
from pytest_model_matrix.matrix.ties import reachable
from pytest_model_matrix.models.quantize import DerivedModel
from pytest_model_matrix.options import RunSettings
from pytest_model_matrix.plan.steps import Step
from pytest_model_matrix.results import Outcome, Result, Verdict
from pytest_model_matrix.run.dispatcher import Dispatcher
from pytest_model_matrix.run.executor import Executor, Servers, result_of
from pytest_model_matrix.run.folder import RunFolder
from pytest_model_matrix.run.jobs import Spares, require_proc
from pytest_model_matrix.run.loans import Loans
from pytest_model_matrix.run.model_builds import DERIVE
from pytest_model_matrix.run.resources import Ready, Resources, when_all_done
from pytest_model_matrix.run.shortcuts import REUSE, Shortcuts
from pytest_model_matrix.run.slots import Claim, MachineLocks
from pytest_model_matrix.run.verdicts import describe_leftovers
from pytest_model_matrix.run.watch import Listener, Watch
from pytest_model_matrix.store.cache import Cache, default_root
from pytest_model_matrix.store.progress import Progress


class Runner:
    def __init__(
        self,
        steps: Sequence[Step],
        settings: RunSettings,
        progress: Progress,
        listener: Listener | None = None,
        spares: Spares | None = None,
    ) -> None:
        """`steps` are all that were selected, linked, and in the order in which to start them."""
        require_proc()
        self._priority = {step: index for index, step in enumerate(steps)}
        self._folder = RunFolder(settings.project, settings.run_name, has_tests=bool(steps))
        if steps:
            self._folder.make_latest()
        options = settings.options
        self.cache = Cache(
            options.cache or default_root(), self._folder.path / "cache" if options.fresh else None
        )
        shared = MachineLocks(settings.shared_locks, settings.jobs) if settings.shared_locks else None
        first_device = int(re.sub(r"\D", "", settings.worker or "") or 0)
        self._dispatcher = Dispatcher(settings.jobs, shared, first_device, spares or Spares())
        self._resources = Resources(settings, self.cache, self._folder, self._dispatcher, progress)
        self.watch = Watch(listener or Listener())
        shortcuts = Shortcuts(steps, options, self.cache, self._folder)
        self._executor = Executor(settings, self.cache, self._folder, self.watch, shortcuts)
        self._loans = None if settings.worker else Loans(self._folder)  # its idle slots are others'
        self._reuses = options.reuse
        self._waiting: dict[Step, int] = {}  # each open step, and how many things it still waits for
        self._finished: deque[Step] = deque()
        self._servers: dict[Servers, tuple[Step, set[Step]]] = {}  # who left them, and who still needs them
        self._is_warm = self._in_streaks = False
        self.interruptions = 0

    def run(self, steps: Sequence[Step], *, in_streaks: bool = False) -> Iterator[Step]:
        """Yield steps with their results, in order of completion. After `stop`, some never come.

        With `in_streaks`, further tests may start and end before a quick one that passed is yielded.
        """
        self._in_streaks = in_streaks
        self._waiting = dict.fromkeys(steps, 1)
        self._warm_up(steps)
        for step in steps:
            self._waiting[step] += sum(earlier in self._waiting for earlier in step.tied.values())
        for step in steps:
            if futures := list(self._requests(step).values()):
                when_all_done(futures, partial(self._dispatcher.post, partial(self._count_down, step)))
            else:
                self._count_down(step)
        while self._waiting or self._finished:
            # Slots refill before results are reported, unless a result may be the one that stops the run.
            # Until they do, no lane goes on by itself either.
            if not any(step.result and step.result.outcome.is_red for step in self._finished):
                self._dispatcher.start_what_fits()
            if self._finished:
                while self._finished:
                    yield self._finished.popleft()
            else:
                if self._loans:
                    self._loans.settle(self._dispatcher.running(), self._dispatcher.admission.idle)
                self.watch.look()
                self._dispatcher.handle_next_event(self.watch.patience)

    def stop(self) -> None:
        """Start nothing more, except the clean-ups of what has started."""
        with self._dispatcher.turn:
            owed = set(self.owed_clean_ups())
            builds_go_on = self._lack_resources(owed)
            self._dispatcher.admission.withdraw(
                lambda claim: claim.step not in owed if claim.step else not builds_go_on
            )
            self._drop([step for step in self._waiting if not step.has_started and step not in owed])

    def interrupt(self) -> None:
        """From a signal handler: end what runs. Clean-ups are spared the first time."""
        self.interruptions += 1
        self._dispatcher.post(partial(self._interrupt, spare_clean_ups=self.interruptions == 1))

    def owed_clean_ups(self) -> list[Step]:
        """With what they need, and the clean-ups that running all those will owe in turn."""

        def entailed(step: Step) -> list[Step]:
            clean_ups = [it for it in step.followers if step.test.name in it.test.cleans_up]
            return [it for it in (*step.needs, *clean_ups) if not it.result]

        due = [
            step
            for step in self._priority
            if step.test.cleans_up and any(it.has_started for it in step.setups)
        ]
        owed = reachable((step for step in due if not step.result), entailed)
        return sorted((step for step in owed if not step.has_started), key=self._priority.__getitem__)

    def prepare(self, wanted: Iterable[tuple[Matrix, Resource]]) -> list[Future[Ready]]:
        """Get assets and models outside any test, and return when each is there or has failed."""
        futures = [self._resources.request(matrix, resource) for matrix, resource in wanted]
        when_all_done(futures, partial(self._dispatcher.post, lambda: None))
        while not all(future.done() for future in futures):
            self._dispatcher.start_what_fits()
            self._dispatcher.handle_next_event()
        return futures

    def close(self) -> None:
        self._dispatcher.close()
        for servers in self._servers:
            servers.supervisor.close()
        self._resources.close()
        self.cache.close()
        self._folder.close()

    def _warm_up(self, steps: Sequence[Step]) -> None:
        """Start the supervisors, and import the inference libraries while the assets arrive."""
        steps = [step for step in steps if not step.skip]
        self._dispatcher.open_lanes(len(steps))
        first = next((step for step in steps if step.test.kind.run), None)
        if first and not self._is_warm:
            self._is_warm = True
            models = [first.matrix.models[name] for space, name in first.test.uses if space == "models"]
            derives = any(isinstance(model, DerivedModel) for model in models)
            modules = () if self._reuses else first.test.kind.preload
            self._dispatcher.warm((REUSE, *modules, *(DERIVE.preload if derives else ())))

    def _requests(self, step: Step) -> dict[Resource, Future[Ready]]:
        if step.skip is not None or not step.test.uses:
            return {}
        return {it: self._resources.request(step.matrix, it) for it in resources_among(step.test.uses)}

    def _lack_resources(self, steps: Iterable[Step]) -> bool:
        return not all(future.done() for step in steps for future in self._requests(step).values())

    def _count_down(self, *steps: Step) -> None:
        """One thing that each step waited for is done. A long chain may be settled without running."""
        pending = list(reversed(steps))
        while pending:
            step = pending.pop()
            if step not in self._waiting:
                continue
            self._waiting[step] -= 1
            if self._waiting[step] == 0 and (verdict := self._queue(step)):
                self._close(step, result_of(step, verdict))
                pending += step.followers

    def _queue(self, step: Step) -> Verdict | None:
        """Queue the step for a slot, or say why it does not run."""
        if verdict := _verdict_without_running(step):
            return verdict
        try:
            ready = {resource: future.result() for resource, future in self._requests(step).items()}
        except HarnessError as error:
            return Verdict(Outcome.ERROR, str(error))
        jobs = self._dispatcher.jobs
        slots = jobs if step.test.serial else min(step.test.threads, jobs)
        keep = bool(step.followers and step.dependants())
        work = partial(self._executor.run, step, ready, keep)
        claim = Claim(self._priority[step], slots, step.test.locks, work, partial(self._ran, step), step)
        if self._in_streaks and not (step.tied or step.followers):
            claim.can_wait = _is_green
        self._dispatcher.admission.push(claim)
        return None

    def _ran(self, step: Step, ending: tuple[Result, Servers | None] | None) -> None:
        if ending is None:
            ending = (
                result_of(step, Verdict(Outcome.INTERRUPTED, "interrupted while waiting for a slot")),
                None,
            )
        result, servers = ending
        if servers:
            self._servers[servers] = (step, {step, *(it for it in step.dependants() if not it.result)})
        self._close(step, result)
        self._count_down(*step.followers)

    def _close(self, step: Step, result: Result) -> None:
        step.result = result
        del self._waiting[step]
        self._finished.append(step)
        for servers, (owner, users) in list(self._servers.items()):
            users.discard(step)
            if not users:
                del self._servers[servers]
                _end_servers(servers, owner, result)
        result.mask_secrets()

    def _drop(self, steps: list[Step]) -> None:
        for step in steps:
            del self._waiting[step]
        self._count_down(*(follower for step in steps for follower in step.followers))

    def _interrupt(self, spare_clean_ups: bool) -> None:
        if spare_clean_ups:
            self.stop()
            builds_go_on = self._lack_resources(self.owed_clean_ups())
            self._dispatcher.interrupt(lambda claim: bool(claim.step.setups) if claim.step else builds_go_on)
        else:
            self._dispatcher.admission.withdraw(lambda claim: True)
            self._drop([step for step in self._waiting if not step.has_started])
            self._dispatcher.interrupt(lambda claim: False)


def _is_green(ending: tuple[Result, Servers | None] | None) -> bool:
    return ending is not None and not ending[0].outcome.is_red


def _end_servers(servers: Servers, owner: Step, last_user: Result) -> None:
    """Their owner's result is out already, so what is left to say goes into that of their last user."""
    name = owner.test.name
    if killed := servers.supervisor.close():
        last_user.notes.append(f"of those that {name} started, {describe_leftovers(killed)}")
    if fault := servers.fault():
        reason = printable(f"in what the processes of {name} printed after it had passed, {fault.reason}")
        if last_user.outcome.is_red:
            last_user.notes.append(reason)
        else:
            last_user.outcome, last_user.reason = fault.outcome, f"{reason}\nits log: {servers.log}"


def _verdict_without_running(step: Step) -> Verdict | None:
    if step.skip is not None:
        return Verdict(Outcome.SKIPPED, step.skip)
    if lack := step.test.unlisted or shortage(step.test.resources, step.matrix.pools):
        return Verdict(Outcome.ERROR, lack)
    if not step.tied:
        return None
    skipped = []
    for earlier in (*step.needs, *step.setups):
        name, is_setup = earlier.test.name, earlier in step.setups
        if earlier.result and earlier.result.outcome is Outcome.SKIPPED:
            if ("tests", name) in step.test.uses and not (
                is_setup and any(it.has_started for it in step.setups)
            ):
                skipped.append(f"it uses the files of {name}, which was skipped: {earlier.result.reason}")
        elif is_setup:
            continue
        elif earlier.result is None:
            return Verdict(Outcome.BLOCKED, f"it needs {name}, which did not run in this process")
        elif not earlier.result.outcome.succeeded:
            return Verdict(Outcome.BLOCKED, f"it needs {name}, which ended as {earlier.result.outcome}")
    return Verdict(Outcome.SKIPPED, skipped[0]) if skipped else None
