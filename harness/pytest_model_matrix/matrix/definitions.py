"""A matrix once it is read: typed, frozen tests and what they use."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Struct

from pytest_model_matrix.keys import Duration, Environment, FilePath, Keys, doc, role
from pytest_model_matrix.kinds import Kind
from pytest_model_matrix.matrix import names
from pytest_model_matrix.matrix.devices import Count, Pools
from pytest_model_matrix.matrix.nodes import Mapping, Place
from pytest_model_matrix.models.quantize import DerivedModel
from pytest_model_matrix.store.keys import Asset

# Needed before anything runs, so no late name is left in it.
FinalText = Annotated[str, role("final")]
Reason = Annotated[str, role("reason")]
Resource = tuple[str, str]  # ("assets" or "models", its name)

ADDING_UP = ("labels", "locks", "needs", "after")
TIES = ("needs", "after", "cleans_up")


class CommonKeys(Keys, frozen=True, kw_only=True):
    """The keys that every kind of test takes."""

    skip: Annotated[Reason | None, doc("Why the test does not run.")] = None
    xfail: Annotated[Reason | None, doc("Why it is expected to fail. If it passes, it fails.")] = None
    labels: Annotated[tuple[FinalText, ...], doc("Any text, to select tests by.")] = ()
    timeout: Annotated[Duration | None, doc("Seconds, or 90s, 5m; 0 is none.")] = None
    env: Annotated[Environment, doc("Environment variables; null removes one.")] = {}
    cwd: Annotated[FilePath | None, doc("The working folder; by default the matrix file's.")] = None
    threads: Annotated[int, doc("The CPU slots that it takes.", ge=1)] = 1
    serial: Annotated[bool, doc("Run with no other test.")] = False
    locks: Annotated[tuple[FinalText, ...], doc("Never overlap a test with one of these locks.")] = ()
    resources: Annotated[dict[str, Count | list[Count]], doc("How many devices of each kind it takes.")] = {}
    needs: Annotated[tuple[FinalText, ...], doc("Tests that are pulled in, and must pass first.")] = ()
    after: Annotated[tuple[FinalText, ...], doc("Tests that go first, if they are selected.")] = ()
    cleans_up: Annotated[tuple[FinalText, ...], doc("Set-up tests that this one cleans up after.")] = ()
    retries: Annotated[int, doc("Further attempts after a failure; a pass is then flaky.", ge=0)] = 0
    cost: Annotated[Duration | None, doc("Expected seconds, for order and shards.")] = None


class Layer(Struct, frozen=True):
    """One source of a test's keys: defaults, a template, the test, its row or an override."""

    title: str
    node: Mapping


class Test(CommonKeys, frozen=True, kw_only=True):
    name: str
    family: str  # its key under `tests`
    kind: Kind
    keys: Keys
    place: Place
    layers: tuple[Layer, ...]
    uses: frozenset[tuple[str, str]]  # its late names, as `names.split` gives them
    unlisted: str | None = None  # why its program gave no `cases`, for which this one test then stands

    @property
    def root(self) -> Path:
        return self.place.file.parent


class Matrix(Struct, frozen=True, eq=False):
    path: Path
    files: list[Path]  # itself and all that it includes
    options: dict[str, str]  # each one's value, as text
    assets: dict[str, Asset]
    asset_places: dict[str, Place]
    models: dict[str, str | DerivedModel]
    tests: dict[str, Test]
    opt_in: frozenset[str]
    jobs: int | None
    timeout: float | None  # of the tests that give none, unless the command line does
    pools: Pools

    def definition(self, resource: Resource) -> Asset | str | DerivedModel:
        section, name = resource
        return self.assets[name] if section == "assets" else self.models[name]

    def ingredients(self, resource: Resource) -> list[Resource]:
        """The assets and models that this one is made from."""
        return resources_among(uses_of(self.definition(resource)))

    def assets_of(self, test: Test) -> list[str]:
        """Every asset that the test needs, through its models too."""
        found = set()
        pending = resources_among(test.uses)
        while pending:
            resource = pending.pop()
            if resource not in found:
                found.add(resource)
                pending += self.ingredients(resource)
        return sorted(name for section, name in found if section == "assets")


def uses_of(value: object) -> frozenset[tuple[str, str]]:
    return frozenset(map(names.split, names.late_names(value)))


def resources_among(uses: frozenset[tuple[str, str]]) -> list[Resource]:
    return sorted(use for use in uses if use[0] in ("assets", "models"))


def place_of(key: str, layers: Sequence[Layer]) -> Place | None:
    """Where the value that won was written."""
    return next((layer.node.key_places[key] for layer in reversed(layers) if key in layer.node.entries), None)
