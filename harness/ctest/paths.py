"""Putting names in place of the paths of one machine."""

import re
from collections.abc import Sequence

from harness.ctest.assets import Place
from harness.ctest.settings import Settings, map_text
from harness.matrix.names import escape

_KEYS_WITH_PATHS = ("command", "cwd", "env", "required_files", "pass_regex", "fail_regex", "skip_regex")
# What may follow a folder's path in an argument, as far as the end of that path.
_REST = re.compile(r"/[^:;,\"']*|")


class Renamer:
    def __init__(self, places: Sequence[Place]) -> None:
        self._places = sorted((place for place in places if place.path), key=lambda place: -len(place.path))
        self.used: set[Place] = set()
        # A path starts a word, or follows a one-letter flag such as -I.
        paths = "|".join(re.escape(escape(place.path)) for place in self._places) or "(?!)"
        self._pattern = re.compile(rf"(?:(?<![\w.])|(?<=^-\w))(?={paths})")

    def settings(self, settings: Settings) -> Settings:
        return {
            key: map_text(it, self.text) if key in _KEYS_WITH_PATHS else it for key, it in settings.items()
        }

    def text(self, text: str) -> str:
        pieces, done = [], 0
        for found in self._pattern.finditer(text):
            if found.start() >= done and (place := self._place_at(text[found.start() :])):
                self.used.add(place)
                pieces += [text[done : found.start()], place.text]
                done = found.start() + len(escape(place.path))
        return "".join(pieces) + text[done:]

    def _place_at(self, text: str) -> Place | None:
        for place in self._places:
            rest = text.removeprefix(escape(place.path))
            if rest != text and not re.match(r"[\w.+-]", rest):
                below = _REST.findall(rest)[0].replace("$$", "$")
                if place.holds(below) or place.holds(below.partition(" ")[0]):
                    return place
        return None
