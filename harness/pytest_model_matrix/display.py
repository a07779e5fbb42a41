"""Text on its way to a person: printable, free of secrets, counted and aligned."""

import json
import os
import re
from collections.abc import Collection, Container, Mapping, Sequence
from functools import cache, lru_cache
from urllib.parse import quote, unquote

_CREDENTIALS = re.compile(r"(://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?]*\?)[^\s'\"]+")
_STYLES = re.compile(r"\x1b\[[0-9;?]*[mK]")
# What XML forbids, and what a terminal would obey.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

# Or a token in the user's place, which is longer than people's names are.
_URL_PASSWORD = re.compile(r"://(?:[^/\s:@]*:|(?=[^/\s:@]{20,}@))([^/\s]+)@")
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r"\w*(secret|passw(or)?d|passphrase|credential)\w*|\w*token|(?!(mon|don|tur|hoc|hot|whis)key)\w*key"
)
# These words say so only in such company: not in `max_tokens`, `PWD` or an optimizer's `fusion_pass`.
_SECRET_ENDING = re.compile(r"(?i:(api|auth|access|ssh)[-_]?(tokens|keys))$|(_PWD|_PAT|_PASS|SSHPASS)$")
_SWITCHES = ("true", "false", "none", "null")
SHORTEST_SECRET = 4  # a shorter value is hidden only after its name
SHORTEST_WITHIN_WORDS = 8  # a shorter word or number is hidden only where it stands alone
LONGEST_SECRET = 1 << 13
_LOG_CHUNK = 1 << 20


def is_secret_name(name: str) -> bool:
    """By whole words, so `HF_TOKEN` and `apiKey` are, and `tokenizer` and `KEYBOARD` are not."""
    words = (word.lower() for word in _WORDS.findall(name))
    return any(map(_SECRET_WORD.fullmatch, words)) or bool(_SECRET_ENDING.search(name))


def keep_secret(value: str, name: str = "") -> None:
    """Have `mask` hide this value from now on, in this process."""
    _secrets().update(_spellings(value, name))


def notice_secrets(name: str, value: str) -> None:
    """Keep a variable's or an option's value secret if its name says so, and any password in its URLs."""
    _secrets().update(_secrets_in(name, value))


def mask(text: str, *, same_length: bool = False) -> str:
    """Hide every secret that is known, and the user and password of every URL."""
    # A copy, as another thread may add to it. Most texts hold none, and `in` is far quicker than a pattern.
    if found := [it for it in _secrets().copy() if it[1] in text]:
        text = _pattern_for(frozenset(found)).sub(
            lambda match: "*" * (len(os.fsencode(match[0])) if same_length else 3), text
        )
    return text if same_length or "://" not in text else _CREDENTIALS.sub(r"\1***@", text)


def mask_file(path: str | os.PathLike[str]) -> None:
    """Overwrite the secrets where they are, which needs no room and lets a server go on appending."""
    size = os.stat(path).st_size if _secrets() else 0
    if not size:
        return
    with open(path, "r+b") as file:
        for start in range(0, size, _LOG_CHUNK):
            file.seek(start)
            text = os.fsdecode(file.read(_LOG_CHUNK + LONGEST_SECRET))
            if (masked := mask(text, same_length=True)) != text:
                file.seek(start)
                file.write(os.fsencode(masked))


def redact(text: str) -> str:
    """Mask the text, and hide the query of every URL too."""
    return text and _QUERY.sub(r"\1***", mask(text))


def redact_option(name: str, value: str) -> str:
    return "***" if is_secret_name(name) else redact(value)


@cache
def _secrets() -> set[tuple[str, str]]:
    """Each as the text that must come before it, and its own."""
    return {secret for name, value in os.environ.items() for secret in _secrets_in(name, value)}


def _secrets_in(name: str, value: str) -> set[tuple[str, str]]:
    found = {it for password in _URL_PASSWORD.findall(value) for it in _spellings(password, "")}
    # The path of a key's file is no secret.
    if is_secret_name(name) and not (os.path.isabs(value) and os.path.exists(value)):
        found |= _spellings(value, name)
    return found


def _spellings(value: str, name: str) -> set[tuple[str, str]]:
    value = value.strip()
    if not value or value.lower() in _SWITCHES:
        return set()
    if len(value) < SHORTEST_SECRET:
        return {(f"{name}=", value)} if name else set()
    forms = {
        value,
        unquote(value),
        quote(os.fsencode(value), safe=""),
        json.dumps(value)[1:-1],
        repr(value)[1:-1],
    }
    forms |= {line.strip() for line in value.splitlines() if len(line.strip()) >= SHORTEST_WITHIN_WORDS}
    return {("", form) for form in forms}


@lru_cache(maxsize=64)
def _pattern_for(secrets: frozenset[tuple[str, str]]) -> re.Pattern[str]:
    choices = []
    for before, text in sorted(secrets, key=lambda it: -len(it[1])):
        choice = re.escape(text)
        if before or (len(text) < SHORTEST_WITHIN_WORDS and re.fullmatch(r"[a-z]+|[\d.]+", text)):
            # The code of a colour ends in "m", and is no part of the word.
            start = f"(?<={re.escape(before)})" if before else r"(?:(?<![A-Za-z0-9])|(?<=\dm))"
            choice = f"{start}{choice}(?![A-Za-z0-9])"
        choices.append(choice)
    return re.compile("|".join(choices))


def relative(path: str | os.PathLike[str], start: str | os.PathLike[str] = os.curdir) -> str:
    """The way from `start`, or the whole path where there is none, as between two drives on Windows."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return os.fspath(path)


def some_of(names: Sequence[str], at_most: int = 5) -> str:
    """Return "a, b and 7 more", so that a long list does not drown its message."""
    more = f" and {len(names) - at_most} more" if len(names) > at_most else ""
    return ", ".join(names[:at_most]) + more


def printable(text: str) -> str:
    """Drop colours, and spell out every other control character."""
    text = _STYLES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return " ".join(printable(text).splitlines())


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def message(problems: list[str], *paragraphs: list[str]) -> str:
    """The problems, of which the first is the headline, and then the indented paragraphs."""
    indented = ("\n".join(f"  {line}" for line in lines) for lines in paragraphs if lines)
    return "\n\n".join(["\n".join(problems), *indented])


def aligned(rows: Sequence[Sequence[str]], *, right: Container[int] = (), widest: int = 1000) -> list[str]:
    """Rows as lines whose columns line up. A cell beyond `widest` only pushes its own row along."""
    widths = [min(max(map(len, column)), widest) for column in zip(*rows, strict=True)]
    pads = [str.rjust if number in right else str.ljust for number in range(len(widths))]
    return ["  ".join(pads[at](cell, widths[at]) for at, cell in enumerate(row)).rstrip() for row in rows]


def table(columns: Mapping[str, Sequence[str]], *, left: Collection[str]) -> list[str]:
    """Cells by heading, as lines, without the columns that are empty. Numbers line up on the right."""
    shown = [[heading, *map(one_line, cells)] for heading, cells in columns.items() if any(cells)]
    right = {number for number, column in enumerate(shown) if column[0] not in left}
    return aligned(list(zip(*shown, strict=True)), right=right)
