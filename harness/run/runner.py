"""Taking tasks from waiting to finished: prerequisites, assets, a slot, and then the clean-ups."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial

from harness.errors import HarnessError
from harness.matrix.keys.models import DerivedModel
from harness.matrix.model import Matrix, Resource, resources_among
from harness.matrix.ties import reachable
from harness.plan.tasks import Task
from harness.results import Outcome, Result, Verdict
from harness.run.admission import Claim
from harness.run.dispatch import Dispatcher
from harness.run.executor import Executor, result_of
from harness.run.folder import RunFolder
from harness.run.machine_locks import MachineLocks
from harness.run.resources import DERIVE, Ready, Resources, when_all_done
from harness.run.settings import RunSettings
from harness.run.slot import Slot
from harness.run.verdicts import describe_leftovers
from harness.store.cache import Cache
from harness.store.progress import Progress


class Runner:
    def __init__(self, tasks: Sequence[Task], settings: RunSettings, progress: Progress) -> None:
        """`tasks` are all that were selected, linked, and in the order in which to start them."""
        self._priority = {task: index for index, task in enumerate(tasks)}
        self._folder = RunFolder(settings.project, settings.run_name)
        if tasks:
            self._folder.make_latest()
        self._cache = Cache(settings.cache, self._folder.path / "cache" if settings.fresh else None)
        shared = MachineLocks(settings.shared_locks, settings.jobs) if settings.shared_locks else None
        self._dispatcher = Dispatcher(settings.jobs, shared)
        self._resources = Resources(settings, self._cache, self._folder, self._dispatcher, progress)
        self._executor = Executor(settings, self._cache, self._folder)
        self._waiting: dict[Task, int] = {}  # each open task, and how many things it still waits for
        self._finished: deque[Task] = deque()
        self._servers: dict[Slot, tuple[Task, set[Task]]] = {}  # who left them, and who still needs them
        self._is_warm = False
        self.interruptions = 0

    def run(self, tasks: Sequence[Task]) -> Iterator[Task]:
        """Yield tasks with their results, in order of completion. After `stop`, some never come."""
        self._waiting = dict.fromkeys(tasks, 1)
        self._warm_up(tasks)
        for task in tasks:
            self._waiting[task] += sum(earlier in self._waiting for earlier in task.tied.values())
        for task in tasks:
            if futures := list(self._requests(task).values()):
                when_all_done(futures, partial(self._dispatcher.post, partial(self._count_down, task)))
            else:
                self._count_down(task)
        while self._waiting or self._finished:
            # Slots refill before results are reported, unless a result may be the one that stops the run.
            if not any(task.result and task.result.outcome.is_red for task in self._finished):
                self._dispatcher.start_what_fits()
            if self._finished:
                while self._finished:
                    yield self._finished.popleft()
            else:
                self._dispatcher.handle_next_event()

    def stop(self) -> None:
        """Start nothing more, except the clean-ups of what has started."""
        owed = set(self.owed_clean_ups())
        builds_go_on = self._lack_resources(owed)
        self._dispatcher.admission.withdraw(
            lambda claim: claim.task not in owed if claim.task else not builds_go_on
        )
        self._drop([task for task in self._waiting if not task.has_started and task not in owed])

    def interrupt(self) -> None:
        """From a signal handler: end what runs. Clean-ups are spared the first time."""
        self.interruptions += 1
        self._dispatcher.post(partial(self._interrupt, spare_clean_ups=self.interruptions == 1))

    def owed_clean_ups(self) -> list[Task]:
        """With what they need, and the clean-ups that running all those will owe in turn."""

        def entailed(task: Task) -> list[Task]:
            clean_ups = [it for it in task.followers if task.test.name in it.test.cleans_up]
            return [it for it in (*task.needs, *clean_ups) if not it.result]

        due = [
            task
            for task in self._priority
            if task.test.cleans_up and any(it.has_started for it in task.setups)
        ]
        owed = reachable((task for task in due if not task.result), entailed)
        return sorted((task for task in owed if not task.has_started), key=self._priority.__getitem__)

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
        for slot in self._servers:
            slot.close()
        self._resources.close()
        self._cache.close()
        self._folder.close()

    def _warm_up(self, tasks: Sequence[Task]) -> None:
        """Import the inference libraries while the assets arrive."""
        first = next((task for task in tasks if task.test.kind.run and not task.skip), None)
        if first and not self._is_warm:
            self._is_warm = True
            models = [first.matrix.models[name] for space, name in first.test.uses if space == "models"]
            derives = any(isinstance(model, DerivedModel) for model in models)
            self._dispatcher.warm(
                len(tasks), (*first.test.kind.preload, *(DERIVE.preload if derives else ()))
            )

    def _requests(self, task: Task) -> dict[Resource, Future[Ready]]:
        if task.skip is not None or not task.test.uses:
            return {}
        return {it: self._resources.request(task.matrix, it) for it in resources_among(task.test.uses)}

    def _lack_resources(self, tasks: Iterable[Task]) -> bool:
        return not all(future.done() for task in tasks for future in self._requests(task).values())

    def _count_down(self, *tasks: Task) -> None:
        """One thing that each task waited for is done. A long chain may be settled without running."""
        pending = list(reversed(tasks))
        while pending:
            task = pending.pop()
            if task not in self._waiting:
                continue
            self._waiting[task] -= 1
            if self._waiting[task] == 0 and (verdict := self._queue(task)):
                self._close(task, result_of(task, verdict))
                pending += task.followers

    def _queue(self, task: Task) -> Verdict | None:
        """Queue the task for a slot, or say why it does not run."""
        if verdict := _verdict_without_running(task):
            return verdict
        try:
            ready = {resource: future.result() for resource, future in self._requests(task).items()}
        except HarnessError as error:
            return Verdict(Outcome.ERROR, str(error))
        jobs = self._dispatcher.jobs
        slots = jobs if task.test.serial else min(task.test.threads, jobs)
        keep = bool(task.followers and task.dependants())
        work = partial(self._executor.run, task, ready, keep)
        done = partial(self._ran, task)
        self._dispatcher.admission.push(Claim(self._priority[task], slots, task.test.locks, work, done, task))
        return None

    def _ran(self, task: Task, ending: tuple[Result, Slot | None] | None) -> None:
        if ending is None:
            ending = (
                result_of(task, Verdict(Outcome.INTERRUPTED, "interrupted while waiting for a slot")),
                None,
            )
        result, servers = ending
        if servers:
            self._servers[servers] = (task, {task, *(it for it in task.dependants() if not it.result)})
        self._close(task, result)
        self._count_down(*task.followers)

    def _close(self, task: Task, result: Result) -> None:
        task.result = result
        del self._waiting[task]
        self._finished.append(task)
        for slot, (owner, users) in list(self._servers.items()):
            users.discard(task)
            if not users:
                del self._servers[slot]
                if killed := slot.close():
                    result.notes.append(
                        f"of those that {owner.test.name} started, {describe_leftovers(killed)}"
                    )

    def _drop(self, tasks: list[Task]) -> None:
        for task in tasks:
            del self._waiting[task]
        self._count_down(*(follower for task in tasks for follower in task.followers))

    def _interrupt(self, spare_clean_ups: bool) -> None:
        if spare_clean_ups:
            self.stop()
            builds_go_on = self._lack_resources(self.owed_clean_ups())
            self._dispatcher.interrupt(lambda claim: bool(claim.task.setups) if claim.task else builds_go_on)
        else:
            self._dispatcher.admission.withdraw(lambda claim: True)
            self._drop([task for task in self._waiting if not task.has_started])
            self._dispatcher.interrupt(lambda claim: False)


def _verdict_without_running(task: Task) -> Verdict | None:
    if task.skip is not None:
        return Verdict(Outcome.SKIPPED, task.skip)
    if not task.tied:
        return None
    skipped = []
    for earlier in (*task.needs, *task.setups):
        name, is_setup = earlier.test.name, earlier in task.setups
        if earlier.result and earlier.result.outcome is Outcome.SKIPPED:
            if ("tests", name) in task.test.uses and not (
                is_setup and any(it.has_started for it in task.setups)
            ):
                skipped.append(f"it uses the files of {name}, which was skipped: {earlier.result.reason}")
        elif is_setup:
            continue
        elif earlier.result is None:
            return Verdict(Outcome.BLOCKED, f"it needs {name}, which did not run in this process")
        elif not earlier.result.outcome.succeeded:
            return Verdict(Outcome.BLOCKED, f"it needs {name}, which ended as {earlier.result.outcome}")
    return Verdict(Outcome.SKIPPED, skipped[0]) if skipped else None
