"""Showing what is being fetched: bars on a terminal, a few plain lines in a log."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, TextIO

from pytest_model_matrix.display import mask
from pytest_model_matrix.store.files import format_size

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 15
_PAST_TENSE = {"fetching": "fetched", "unpacking": "unpacked", "building": "built"}


class Activity:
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
        self._bar_of: dict[Activity, rich.progress.TaskID] = {}

    @contextlib.contextmanager
    def activity(self, verb: str, label: str, detail: str = "") -> Iterator[Activity]:
        activity = Activity(self, f"{verb} {label}")
        self._begin(activity, detail)
        try:
            yield activity
        finally:
            self._end(activity)
        size = f": {format_size(activity.done)}" if activity.done else ""
        self.line(f"{_PAST_TENSE[verb]} {label}{size} in {time.monotonic() - activity.started:.1f} s")

    def show(self, activity: Activity) -> None:
        with self._guard:
            if self._bars and activity in self._bar_of:
                self._bars.update(
                    self._bar_of[activity],
                    completed=activity.done,
                    total=activity.total,
                    amount=activity.amount(),
                )
            elif time.monotonic() - activity.last_line > _SECONDS_BETWEEN_LINES:
                activity.last_line = time.monotonic()
                activity.note(activity.amount())

    def line(self, text: str) -> None:
        # A closed or broken stream is no reason to fail a download.
        with self.paused(), contextlib.suppress(OSError, ValueError):
            if self._stream:
                self._stream.write(f"{mask(text)}\n")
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

    def _begin(self, activity: Activity, detail: str) -> None:
        with self._guard:
            if self._on_terminal:
                self._hide_bars()
                self._draw_bars([*self._bar_of, activity])
            else:
                self.line(f"{activity.title} {detail}".rstrip())

    def _end(self, activity: Activity) -> None:
        with self.paused():
            self._bar_of.pop(activity, None)

    def _hide_bars(self) -> None:
        if self._bars:
            self._bars.stop()
            self._bars = None

    def _draw_bars(self, tasks: list[Activity]) -> None:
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
        for activity in tasks:
            bar = self._bars.add_task(
                activity.title, completed=activity.done, total=activity.total, amount=activity.amount()
            )
            self._bar_of[activity] = bar
        self._bars.start()
