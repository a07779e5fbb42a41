"""Assets that a command makes: when the last build still counts, and building anew when it does not."""

import contextlib
import itertools
import os
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store import upkeep
from pytest_model_matrix.store.builds.reads import Journal, Reads
from pytest_model_matrix.store.builds.recipes import executable_of, recipe_of, variable_of
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.entry import BUILT, Entry
from pytest_model_matrix.store.files import replace_contents
from pytest_model_matrix.store.keys import OUT_PLACEHOLDER, Asset
from pytest_model_matrix.store.locks import locked
from pytest_model_matrix.store.progress import Progress

RunCommand = Callable[[list[str], dict[str, str | None]], None]


class _LastBuild(msgspec.Struct):
    """A new build goes beside the last and not over it, since another run may still be using that one."""

    shelf: int  # which of the asset's numbered entries holds it
    reads: Reads = msgspec.field(default_factory=Reads)
    only_for_run: str | None = None


@dataclass
class Builder:
    name: str
    asset: Asset
    cache: Cache
    root: Path
    progress: Progress
    cancel: threading.Event
    run_command: RunCommand
    uses: list[Path]
    run: str

    def __post_init__(self) -> None:
        recipe = recipe_of(self.asset, self.uses, self.cache, self.root, self.cancel)
        self._recipe = self.cache.computed_entry(BUILT, recipe)
        self._memo = self._recipe.root / "digests" / f"{self._recipe.id}.memo"

    def folder(self) -> Path:
        if found := self._reusable(self._last_build()):
            return found
        with locked(self._recipe.lock_file, self.cancel):
            last = self._last_build()
            try:
                return self._reusable(last) or self._build(last)
            except SetupError as error:
                if last is None or last.only_for_run is None or self.cancel.is_set():
                    raise
                way_out = "if its command only downloads, `inputs: []` keeps the result"
                raise SetupError(f"{error}\n\nIt is built in every run, offline too; {way_out}") from None

    def _shelf(self, number: int) -> Entry:
        return self.cache.computed_entry(BUILT, [self._recipe.id, number])

    def _last_build(self) -> _LastBuild | None:
        try:
            return msgspec.json.decode(self._memo.read_bytes(), type=_LastBuild)
        except (OSError, ValueError, msgspec.DecodeError):
            return None

    def _reusable(self, last: _LastBuild | None) -> Path | None:
        if last is None or last.only_for_run not in (None, self.run):
            return None
        # All the processes of one run share a build, whatever its tests write meanwhile.
        if last.only_for_run is None and not last.reads.still_hold(self.asset, self.cancel):
            return None
        with contextlib.suppress(OSError):
            os.utime(self._memo)
        return self.cache.find(self._shelf(last.shelf), self.cancel)

    def _build(self, last: _LastBuild | None) -> Path:
        others = (number for number in itertools.count() if last is None or number != last.shelf)
        build = _LastBuild(next(number for number in others if upkeep.prune(self._shelf(number))))
        entry = self._shelf(build.shelf)
        self.cache.ensure(entry, lambda folder: self._fill(folder, build), self.name, self.cancel)
        if last is not None:
            previous = self._shelf(last.shelf)
            if previous.holds_the_same_as(entry) and self.cache.find(previous, self.cancel):
                # Its path stays, and so what was built from it still counts.
                self.cache.withdraw(entry)
                build.shelf, entry = last.shelf, previous
            else:
                upkeep.prune(previous)
        self._memo.parent.mkdir(exist_ok=True)
        replace_contents(self._memo, msgspec.json.encode(build))
        return entry.data

    def _fill(self, folder: Path, build: _LastBuild) -> None:
        def bound(text: str) -> str:
            return text.replace(OUT_PLACEHOLDER, str(folder))

        with (
            tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
            self.progress.activity("building", self.name) as activity,
        ):
            journal = Journal(Path(scratch, "reads"), self.asset)
            env = {variable: value and bound(value) for variable, value in self.asset.env.items()}
            env |= journal.environment(bound(variable_of(self.asset, "PYTHONPATH")))
            self.run_command([bound(word) for word in self.asset.command], env)
            if not os.listdir(folder):
                raise SetupError("its command succeeded, but wrote nothing into $out")
            program = journal.blind_spot(executable_of(self.asset, self.root))
            if program and self.asset.inputs is None:
                build.only_for_run = self.run
                activity.note(
                    f"what {program} reads cannot be seen, "
                    "so it is built in every run until it lists its `inputs`"
                )
            else:
                build.reads = journal.reads([folder, *self.uses], self.cancel)
