"""Showing what is being fetched: bars on a terminal, a few plain lines in a log."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, TextIO

from harness.store.files import format_size

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 15
_PAST_TENSE = {"fetching": "fetched", "unpacking": "unpacked", "building": "built"}


class Task:
    """One download, unpacking or build."""

    def __init__(self, progress: "Progress", title: str) -> None:
        self.title = title
        self.done = 0
        self.total: int | None = None
        self.started = self.last_line = time.monotonic()
        self._progress = progress

    def update(self, done: int, total: int | None) -> None:
        self.done, self.total = done, total
        self._progress.show(self)

    def note(self, text: str) -> None:
        self._progress.line(f"{self.title}: {text}")

    def amount(self) -> str:
        if self.total:
            return f"{format_size(self.done)} of {format_size(self.total)}"
        return format_size(self.done) if self.done else ""


class Progress:
    """Safe to share between threads. Writes nothing until there is work; with no stream, never."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self._on_terminal = stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
        self._guard = threading.RLock()
        self._bars: rich.progress.Progress | None = None
        self._bar_of: dict[Task, rich.progress.TaskID] = {}

    @contextlib.contextmanager
    def task(self, verb: str, label: str, detail: str = "") -> Iterator[Task]:
        task = Task(self, f"{verb} {label}")
        self._begin(task, detail)
        try:
            yield task
        finally:
            self._end(task)
        size = f": {format_size(task.done)}" if task.done else ""
        self.line(f"{_PAST_TENSE[verb]} {label}{size} in {time.monotonic() - task.started:.1f} s")

    def show(self, task: Task) -> None:
        with self._guard:
            if self._bars and task in self._bar_of:
                self._bars.update(
                    self._bar_of[task], completed=task.done, total=task.total, amount=task.amount()
                )
            elif time.monotonic() - task.last_line > _SECONDS_BETWEEN_LINES:
                task.last_line = time.monotonic()
                task.note(task.amount())

    def line(self, text: str) -> None:
        # A closed or broken stream is no reason to fail a download.
        with self.paused(), contextlib.suppress(OSError, ValueError):
            if self._stream:
                self._stream.write(f"{text}\n")
                self._stream.flush()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Take the bars off the screen while something else writes whole lines to it."""
        with self._guard:
            self._hide_bars()
            try:
                yield
            finally:
                self._draw_bars(list(self._bar_of))

    def close(self) -> None:
        with self._guard:
            self._hide_bars()
            self._bar_of.clear()
            self._stream = None

    def _begin(self, task: Task, detail: str) -> None:
        with self._guard:
            if self._on_terminal:
                self._hide_bars()
                self._draw_bars([*self._bar_of, task])
            else:
                self.line(f"{task.title} {detail}".rstrip())

    def _end(self, task: Task) -> None:
        with self.paused():
            self._bar_of.pop(task, None)

    def _hide_bars(self) -> None:
        if self._bars:
            self._bars.stop()
            self._bars = None

    def _draw_bars(self, tasks: list[Task]) -> None:
        if not tasks or self._stream is None or self._bars:
            return
        from rich import console, progress

        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[amount]}"),
            progress.TimeRemainingColumn(),
            console=console.Console(file=self._stream),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        for task in tasks:
            bar = self._bars.add_task(task.title, completed=task.done, total=task.total, amount=task.amount())
            self._bar_of[task] = bar
        self._bars.start()
