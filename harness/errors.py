"""The errors that users see: each is a finished message, shown without a traceback."""

from collections.abc import Iterable, Sequence


class HarnessError(Exception):
    """Says where, what, and the way out."""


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


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return " (did you mean 'x'?)" for the closest choice, or nothing if none is close."""
    import difflib

    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" (did you mean {by_lower_case[close[0]]!r}?)" if close else ""


def some_of(names: Sequence[str], at_most: int = 5) -> str:
    """Return "a, b and 7 more", so that a long list does not drown its message."""
    more = f" and {len(names) - at_most} more" if len(names) > at_most else ""
    return ", ".join(names[:at_most]) + more
