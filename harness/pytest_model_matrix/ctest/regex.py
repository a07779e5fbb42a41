"""CMake's regular expressions, as Python patterns that match the same text under DOTALL.

In CMake a backslash only quotes the next character, so `\\d` is the letter d; braces are plain text; a
backslash inside brackets is itself; and `$` matches only at the very end, not before a last newline.
"""

import re
from functools import cache
from itertools import pairwise

_TOKEN = re.compile(r"\\.|\[\^?+\]?+[^\]]*\]|.", re.DOTALL)
_CONTROLS = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
_REPEATS = ("*", "+", "?")
_OPERATORS = {"$": r"\Z", **{operator: operator for operator in "^.()|*+?"}}


@cache
def to_python(pattern: str) -> str:
    """Raises ValueError, with the cause, for a pattern that CMake cannot compile."""
    tokens = _TOKEN.findall(pattern)
    _check(tokens)
    # A search needs no leading `.*`, which makes Python's take quadratic time on a long log.
    while tokens[:2] == [".", "*"] and tokens[2:]:
        tokens = tokens[2:]
    parts = []
    for token, following in pairwise([*tokens, ""]):
        part = _translate(token)
        parts.append(f"(?:{part})" if token in ("^", "$") and following in _REPEATS else part)
    return "".join(parts)


def _translate(token: str) -> str:
    if token in _OPERATORS:
        return _OPERATORS[token]
    if token.startswith("["):
        return _character_set(token[1:-1])
    return _literal(token[-1], special=r"\^$.|?*+()[]{}")


def _character_set(body: str) -> str:
    negation = "^" if body.startswith("^") else ""
    body = body.removeprefix("^")
    special = r"\^[]-&~|"
    ranges: list[tuple[str, str]] = []
    position = 0
    while position < len(body):
        character = body[position]
        if character == "-" and 0 < position < len(body) - 1:
            # A range starts at the character before the dash, even where that one ended another range.
            position += 1
            if body[position] < ranges[-1][1]:
                raise ValueError("a range in [] runs backwards")
            ranges[-1] = (ranges[-1][0], body[position])
        else:
            ranges.append((character, character))
        position += 1
    members = ("-".join(_literal(end, special) for end in dict.fromkeys(ends)) for ends in ranges)
    return f"[{negation}{''.join(members)}]"


def _literal(character: str, special: str) -> str:
    return f"\\{character}" if character in special else _CONTROLS.get(character, character)


def _check(tokens: list[str]) -> None:
    # For each open group, whether each of its alternatives so far must consume a character.
    groups = [[False]]
    for previous, token, following in zip(["(", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if token in ("[", "\\"):
            raise ValueError(f"an unfinished {token}")
        if token == "(":
            groups.append([False])
        elif token == "|":
            groups[-1].append(False)
        elif token in _REPEATS:
            if previous in ("(", "|", *_REPEATS):
                raise ValueError(f"nothing that {token} can repeat")
        else:
            consumes = all(groups.pop()) if token == ")" else token not in ("^", "$")
            if not groups:
                raise ValueError("an unmatched )")
            if following in ("*", "+") and not consumes:
                raise ValueError(f"what {following} repeats could be empty")
            groups[-1][-1] |= consumes and following not in ("*", "?")
    if len(groups) > 1:
        raise ValueError("an unmatched (")
