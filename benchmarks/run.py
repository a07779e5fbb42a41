"""Time the harness beside CTest, and beside hand-written pytest with xdist and pooch. Linux only."""

import os
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from statistics import median

import suites
from loopback import serving
from measuring import (
    Measurement,
    emptied,
    measure,
    megabytes,
    parse_arguments,
    prepared,
    print_table,
    progress,
)
from sides import (
    JOBS,
    Side,
    collection_sides,
    ctest_sides,
    fetch_sides,
    gtest_sides,
    language_sides,
    slot_sides,
    start_up_sides,
    suite_sides,
)

CHANGING = "resnet50_b"  # it is compared, and saved
DOC_STRING_OF_16 = b"\x32\x10"  # in protobuf, where the last value of a field wins
HEADINGS = ("Work", "Peer", "Peer's time", "Harness's time", "Ratio", "Peer's memory", "Harness's memory")


class Inputs:
    """Each is prepared when a row first asks for it."""

    def __init__(self, work: Path, url: str) -> None:
        self.work = work
        self.url = url

    @cached_property
    def paddle(self) -> suites.Matrix:
        return suites.paddle_shaped(self._archives("make_published.py", "paddle"))

    @cached_property
    def nightly(self) -> Path:
        return prepared(self.work, "make_published.py", "nightly")

    @cached_property
    def language(self) -> Path:
        return prepared(self.work, "make_published.py", "language")

    @cached_property
    def with_changing_variant(self) -> suites.Matrix:
        return suites.with_local_variant(self.paddle, CHANGING, self.work / "changing.onnx")

    def change_variant(self) -> None:
        """The same weights, with a description that no run has seen."""
        with tarfile.open(
            prepared(self.work, "make_published.py", "paddle") / f"{CHANGING}.tar.gz"
        ) as archive:
            model = archive.extractfile("model.onnx").read()
        (self.work / "changing.onnx").write_bytes(model + DOC_STRING_OF_16 + os.urandom(8).hex().encode())

    @cached_property
    def small(self) -> suites.Matrix:
        return suites.small_comparisons(prepared(self.work, "make_synthetic.py", "small"))

    @cached_property
    def download(self) -> suites.Matrix:
        return suites.one_download(self._archives("make_synthetic.py", "archive"))

    def _archives(self, *recipe: str) -> dict[str, dict[str, str]]:
        folder = prepared(self.work, *recipe)
        return suites.archives(folder, f"{self.url}/{folder.name}")


@dataclass
class Row:
    title: str
    sides: Callable[[Inputs], list[Side]]  # the harness, then its peers
    after: str = ""  # the row whose folders it runs in again; otherwise every run has a fresh one
    long: bool = False  # its memory need not be sampled as often
    more_repeats: int = 1
    before_each: Callable[[Inputs], None] = lambda given: None  # not timed
    # What else there is to say, from the harness's measurement and a peer's.
    remark: Callable[[Measurement, Measurement], str] | None = None


ROWS = {
    "cold": Row(
        "A suite shaped like Paddle's, empty cache",
        lambda given: suite_sides(given.paddle),
        long=True,
        more_repeats=2,
    ),
    "warm": Row(
        "The same again, int8 still really run",
        # Without hand-written pytest, which would add minutes: what pooch costs when warm has its own row.
        lambda given: _already_configured(ctest_sides(given.paddle)),
        after="cold",
        long=True,
    ),
    "reuse": Row(
        "The same again with --reuse",
        lambda given: _already_configured(ctest_sides(given.paddle, "--reuse")),
        after="cold",
    ),
    "reuse-one": Row(
        "With --reuse, and one ResNet-50 variant changed",
        lambda given: _already_configured(ctest_sides(given.with_changing_variant, "--reuse")),
        after="reuse-one",
        long=True,
        before_each=Inputs.change_variant,
    ),
    "nightly": Row(
        "Four variants of ResNet-18 on 500 JPEG files, empty cache",
        lambda given: ctest_sides(suites.nightly(given.nightly)),
        long=True,
    ),
    "lone": Row(
        "One of those alone, on two slots",
        lambda given: slot_sides(suites.nightly(given.nightly, "a")),
        long=True,
    ),
    "language": Row(
        "Perplexity and KL of distilgpt2 on 50 windows",
        lambda given: language_sides(suites.language_model(given.language), given.language),
        long=True,
        remark=lambda ours, peer: (
            f"without mapped files, {megabytes(ours.peak_without_files)} "
            f"against {megabytes(peer.peak_without_files)}"
        ),
    ),
    "small": Row("150 small comparisons", lambda given: suite_sides(given.small), more_repeats=3),
    "commands": Row(
        "1,000 trivial native commands",
        lambda _: _already_configured(suite_sides(suites.trivial_commands())),
        after="commands",
        more_repeats=5,
    ),
    "gtest": Row(
        "1,000 GoogleTest cases",
        lambda given: _already_configured(
            gtest_sides(prepared(given.work, "make_synthetic.py", "gtest") / "unit")
        ),
        after="gtest",
        more_repeats=5,
    ),
    "pick": Row(
        "Run one of 10,000 tests",
        lambda _: _already_configured(ctest_sides(suites.trivial_commands(10_000), both=["-R", "^true77$"])),
        after="pick",
    ),
    "download": Row("Download, verify and unpack 150 MB", lambda given: fetch_sides(given.download)),
    "warm-asset": Row(
        "The same asset, warm",
        # A CMake build does not run the download again, so only pooch has work to compare.
        lambda given: [side for side in fetch_sides(given.download) if side.name != "CMake"],
        after="download",
        remark=lambda ours, peer: f"reads {megabytes(ours.bytes_read)} against {megabytes(peer.bytes_read)}",
    ),
    "collect-axes": Row(
        "Collect 10,000 tests, as axes", lambda _: collection_sides(suites.trivial_axes(100), 100)
    ),
    "collect-entries": Row(
        "Collect 10,000 tests, as entries", lambda _: collection_sides(suites.trivial_commands(10_000), 100)
    ),
    "start-up": Row(
        "The plugin in a run with no matrix",
        lambda _: start_up_sides(),
        after="start-up",
        more_repeats=10,
        remark=lambda ours, peer: f"{1000 * (ours.seconds - peer.seconds):+.0f} ms",
    ),
}


def _already_configured(sides: list[Side]) -> list[Side]:
    return [replace(side, name=side.name.removeprefix("CMake + ")) for side in sides]


def run_side(side: Side, folder: Path, *, fresh: bool, watch_every: float | None = None) -> Measurement:
    if fresh:
        emptied(folder)
        for name, text in side.files.items():
            (folder / name).write_text(text)
    os.sync()  # so that no side pays for writing out what another left
    measurement = measure([*(side.set_up if fresh else ()), *side.commands], folder, watch_every=watch_every)
    if measurement.code:
        raise SystemExit(
            f"{measurement.output[-4000:]}\n{side.name} exited with {measurement.code} in {folder}"
        )
    return measurement


def require_agreement(sides: list[Side], folders: list[Path], measurements: list[Measurement]) -> None:
    runs = zip(sides, folders, measurements, strict=True)
    ours, *others = [side.findings(folder, measurement.output) for side, folder, measurement in runs]
    for peer, theirs in zip(sides[1:], others, strict=True):
        if not ours or ours != theirs:
            lines = [
                f"  {key}: {ours.get(key)} against {theirs.get(key)}"
                for key in ours | theirs
                if ours.get(key) != theirs.get(key)
            ]
            raise SystemExit("\n".join([f"the harness and {peer.name} did not find the same:", *lines]))


def run_row(name: str, inputs: Inputs, runs: Path, repeats: int) -> Iterator[list[str]]:
    row = ROWS[name]
    sides = row.sides(inputs)
    folders = [runs / (row.after or name) / side.folder for side in sides]

    def one_round(watch_every: float | None = None) -> list[Measurement]:
        row.before_each(inputs)
        pairs = zip(sides, folders, strict=True)
        measurements = [run_side(*pair, fresh=not row.after, watch_every=watch_every) for pair in pairs]
        require_agreement(sides, folders, measurements)
        progress(f"{name}: " + ", ".join(f"{measurement.seconds:.3f} s" for measurement in measurements))
        return measurements

    row.before_each(inputs)
    for side, folder in zip(sides, folders, strict=True):
        if row.after and not folder.exists():
            run_side(side, folder, fresh=True)
    # Sampling takes CPU time from a side that keeps both cores busy, so it has a round that is not timed.
    watched = one_round(watch_every=0.1 if row.long else 0.01)
    timed = [one_round() for _ in range(repeats * row.more_repeats)]
    ours, *peers = [_typical(index, timed, watched) for index in range(len(sides))]
    for side, peer in zip(sides[1:], peers, strict=True):
        ratio = f"{peer.seconds / ours.seconds:.2f}x" + (f"; {row.remark(ours, peer)}" if row.remark else "")
        times = [f"{one.seconds:.2f} s" for one in (peer, ours)]
        yield [row.title, side.name, *times, ratio, megabytes(peer.peak_memory), megabytes(ours.peak_memory)]


def _typical(side: int, timed: list[list[Measurement]], watched: list[Measurement]) -> Measurement:
    return replace(
        timed[-1][side],
        seconds=median(measurements[side].seconds for measurements in timed),
        peak_memory=watched[side].peak_memory,
        peak_without_files=watched[side].peak_without_files,
    )


def main() -> None:
    arguments = parse_arguments(__doc__, list(ROWS), repeats=3)
    if "language" in arguments.only and suites.LANGUAGE_MODEL not in os.environ:
        progress(f"leaving out the row `language`: set {suites.LANGUAGE_MODEL}, as README.md describes")
        arguments.only.remove("language")
    runs = emptied(arguments.work / "runs")
    with serving(arguments.work / "inputs") as url:
        inputs = Inputs(arguments.work, url)
        rows = [line for name in arguments.only for line in run_row(name, inputs, runs, arguments.repeats)]
    emptied(runs)
    versions = ", ".join(f"{name} {version(name)}" for name in ("cmake", "pytest", "pooch", "onnxruntime"))
    print_table(
        HEADINGS,
        rows,
        f"{versions}. Medians of {arguments.repeats} interleaved runs, {JOBS} tests at once with one thread "
        "each; all sides reached the same verdicts and counts. The ratio is the peer's time over the "
        "harness's. Memory is the sampled peak of the proportional set size of all processes, in a run "
        "of its own. Samples are synthetic, and labelled by the fp32 model.",
    )


if __name__ == "__main__":
    main()
