"""Reading the format `conll`."""

import array
import functools
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from pytest_model_matrix.datasets.conll import Conll
from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.datasets.labels import NO_TAG, ClassNumbers, Labels, OtherLabels, read_classes
from pytest_model_matrix.datasets.lines import Line, read_lines, shorten
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.datasets.tokenizer import TextEncoder
from pytest_model_matrix.datasets.tokens import TokenSamples
from pytest_model_matrix.errors import SetupError

_NOT_A_WORD = re.compile(r"-DOCSTART-|# [\w ]+ = ")
_GAP = re.compile(r"[ \t]+")  # a no-break space is part of its word
_WORDS_REMEMBERED = 10_000


class ConllSamples(TokenSamples):
    def __init__(self, keys: Conll) -> None:
        self._keys = keys
        self._encoder = TextEncoder(keys)
        self._before, self._after = self._encoder.special_ids()
        self._ids_of = functools.lru_cache(_WORDS_REMEMBERED)(self._encoder.plain_ids)
        self.class_names = read_classes(keys.classes)
        self._classes = ClassNumbers(self.class_names)
        self._numbers, self._offsets = array.array("q"), array.array("q")
        has_tags = False
        for sentence in _sentences(keys.path):
            self._numbers.append(sentence[0].number)
            self._offsets.append(sentence[0].offset)
            has_tags = has_tags or len(_fields(sentence[0])) > 1
        super().__init__(keys.path, len(self._offsets), _Tags(self) if has_tags else None)

    def encode(self, indices: Sequence[int], fixed_length: int | None) -> dict[str, Array]:
        rows = [[*self._before, *itertools.chain(*self._words(at).values()), *self._after] for at in indices]
        limit = fixed_length or self._keys.max_length
        ids = np.full((len(rows), fixed_length or max(map(len, rows))), self._encoder.pad_id)
        mask = np.zeros_like(ids)
        for at, row in enumerate(rows):
            if len(row) > limit:
                raise SetupError(
                    f"{self.source}:{self._numbers[indices[at]]}: the sentence has {len(row)} tokens, but "
                    f"the model takes {limit} (see 'max_length'); split it with an empty line"
                )
            ids[at, : len(row)], mask[at, : len(row)] = row, 1
        return {"ids": ids, "mask": mask}

    def tags(self, index: int) -> Array:
        """A class for each word's first token, and NO_TAG for every other token."""
        tags = [NO_TAG] * len(self._before)
        for line, ids in self._words(index).items():
            _, *columns = _fields(line)
            tag = columns[-1] if columns else ""
            if (number := self._classes.number(tag)) is None:
                raise SetupError(self._classes.problem(tag, f"{self.source}:{line.number}"))
            tags += [number, *[NO_TAG] * len(ids)][: len(ids)]
        return np.array(tags + [NO_TAG] * len(self._after))

    def describe(self, index: int) -> str:
        return (
            f"line {self._numbers[index]}: {shorten(' '.join(_fields(it)[0] for it in self._words(index)))}"
        )

    def _words(self, index: int) -> dict[Line, list[int]]:
        sentence = next(_sentences(self.source, self._numbers[index], self._offsets[index]))
        # Byte-level tokenizers mark the start of a word by its space.
        return {line: self._ids_of(f" {_fields(line)[0]}") for line in sentence}


class _Tags(Labels):
    def __init__(self, samples: ConllSamples) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Array:
        return self._samples.tags(index)

    def classes(self) -> Array:
        raise OtherLabels(f"{self._samples.source} has a tag for each word, which needs `task: tagging`")

    numbers = classes


def open_samples(keys: Conll) -> Samples:
    return ConllSamples(keys)


def _sentences(path: str, *start: int) -> Iterator[list[Line]]:
    def is_word(line: Line) -> bool:
        return bool(line.text.strip()) and not _NOT_A_WORD.match(line.text)

    return (
        list(lines) for are_words, lines in itertools.groupby(read_lines(path, *start), is_word) if are_words
    )


def _fields(line: Line) -> list[str]:
    return _GAP.split(line.text.strip(" \t\r\n"))
