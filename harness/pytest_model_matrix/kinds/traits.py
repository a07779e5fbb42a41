"""Which short cuts are safe for a test. One whose kind is not known here takes none."""

from msgspec import Struct

from pytest_model_matrix.datasets.corpus import Corpus
from pytest_model_matrix.datasets.users import UserFormat
from pytest_model_matrix.keys import Keys
from pytest_model_matrix.kinds import BUILTIN_KINDS, Kind
from pytest_model_matrix.kinds.comparison import CompareKeys, ComparisonKeys
from pytest_model_matrix.kinds.graph import LEVELS, GraphKeys
from pytest_model_matrix.kinds.parity import ParityKeys, runtime_of
from pytest_model_matrix.models.keys import CPU, ProviderKeys
from pytest_model_matrix.tasks.keys import UserTask


class Traits(Struct, frozen=True):
    is_repeatable: bool = False  # its inputs settle its verdict, so a pass may be reused
    leaves_no_trace: bool = False  # its process may serve another test, and may have served one
    borrows_cores: bool = False


def traits_of(kind: Kind, keys: Keys) -> Traits:
    runtimes = _runtimes(keys) if kind in BUILTIN_KINDS else []
    # No key covers a device and its driver, or all that the user's code may read.
    if not runtimes or is_timed(keys) or users_sources(keys) or any(it.provider != CPU for it in runtimes):
        return Traits()
    return Traits(
        is_repeatable=True,
        # An option such as session.set_denormal_as_zero acts once, on the whole process.
        leaves_no_trace=not (any(it.session_options for it in runtimes) or has_own_arena(keys)),
        borrows_cores=isinstance(keys, ComparisonKeys),
    )


def is_timed(keys: Keys) -> bool:
    return isinstance(keys, ComparisonKeys) and keys.min_speedup is not None


def has_own_arena(keys: Keys) -> bool:
    """A corpus gives feeds of one shape, whose outputs are most of the memory."""
    return isinstance(keys, ComparisonKeys) and isinstance(keys.dataset, Corpus)


def users_sources(keys: Keys) -> list[str]:
    """The user's code that a built-in kind calls."""
    if isinstance(keys, GraphKeys):
        return [name for name in keys.passes if name not in LEVELS]
    parts = (getattr(keys, "task", None), getattr(keys, "dataset", None))
    return [it.source for it in parts if isinstance(it, UserTask | UserFormat)]


def _runtimes(keys: Keys) -> list[ProviderKeys]:
    match keys:
        case ParityKeys():
            return [it for it in map(runtime_of, (keys.backend, keys.reference)) if it]
        case GraphKeys():
            return [keys.runtime("off")]
        case CompareKeys():
            return [keys, keys.reference_runtime]
        case ProviderKeys():
            return [keys]
    return []
