"""The errors that users see: each is a finished message, shown without a traceback."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class HarnessError(Exception):
    """Says where, what, and the way out."""

    def __str__(self) -> str:
        from pytest_model_matrix.display import mask

        return mask(super().__str__())


class MatrixError(HarnessError):
    """Every mistake found in a matrix, one a line."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class SetupError(HarnessError):
    """What a test needs could not be had, so the test says nothing about the model: `error`."""


class Failure(HarnessError):
    """Raised by a kind: `failed`. The first line of the message is the headline."""


class Skip(HarnessError):
    """Raised by a kind that cannot run here: `skipped`, with the message as the reason."""


def shortage_in(text: str) -> str | None:
    """A plain message, if the text of an error tells that the machine ran out of something."""
    signs = {
        "the machine ran out of memory; run fewer tests at once, or smaller batches": (
            r"MemoryError\b|bad_alloc|(Failed to|Cannot) allocate memory"
        ),
        "the disk is full; free some room, as with `harness cache prune`": (
            r"No space left on device|Disk quota exceeded|not enough space on the disk"
        ),
    }
    for message, sign in signs.items():
        if line := next((line for line in text.splitlines() if re.search(sign, line)), None):
            return f"{message} ({line.strip()[:200]})"
    return None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return " (did you mean 'x'?)" for the closest choice, or nothing if none is close."""
    import difflib

    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" (did you mean {by_lower_case[close[0]]!r}?)" if close else ""


@contextmanager
def needs_extra(extra: str, library: str) -> Iterator[None]:
    """Wrap the imports of a library that only an extra brings."""
    try:
        yield
    except ImportError:
        # Asked for the extra itself, pip would also put plain onnxruntime over the user's build.
        raise SetupError(
            f"reading this dataset needs {library}, as in the extra {extra!r}: pip install '{library}'"
        ) from None
