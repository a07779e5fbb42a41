"""A dataset and a task of one's own: clips with transcripts, and the word error rate of a CTC model."""

import itertools
import json
from pathlib import Path

import jiwer
import numpy as np
import soundfile

from pytest_model_matrix import Metric, Samples, SetupError, Task


class Clips(Samples):
    """A folder of NAME.flac, and a transcripts.txt with a line `NAME WHAT IS SAID` for each."""

    def __init__(self, path, rate=16_000):
        lines = Path(path, "transcripts.txt").read_text(encoding="utf-8-sig").splitlines()
        clips = [line.split(maxsplit=1) for line in lines if line.strip()]
        self.files = [Path(path, f"{name}.flac") for name, _ in clips]
        self.rate = rate
        super().__init__(path, len(clips), labels=[said for _, said in clips])

    def groups(self, indices):
        return ([index] for index in indices)  # clips differ in length, so each is a batch

    def read(self, indices, inputs):
        file = self.files[indices[0]]
        sound, rate = soundfile.read(file, dtype="float32")
        if rate != self.rate or sound.ndim != 1:
            raise SetupError(f"{file} must be mono, at {self.rate} Hz")
        return [((sound - sound.mean()) / np.sqrt(sound.var() + 1e-7))[np.newaxis]]

    def describe(self, index):
        return self.files[index].name


class WordErrors(Task):
    metrics = [Metric("wer", better="lower", unit="%", least=0, title="WER")]
    counts = ["errors", "words"]

    def __init__(self, vocabulary):
        numbers = json.loads(Path(vocabulary).read_text(encoding="utf-8"))
        self.letters = {number: letter for letter, number in numbers.items() if len(letter) == 1}

    def measure(self, output, label):
        best = (number for number, _ in itertools.groupby(output.argmax(axis=-1)))
        heard = "".join(self.letters.get(number, "") for number in best).replace("|", " ")
        found = jiwer.process_words(label, heard)
        return {
            "errors": found.substitutions + found.deletions + found.insertions,
            "words": len(label.split()),
        }

    def score(self, records):
        errors, words = records["errors"].sum(), records["words"].sum()
        return {"wer": errors / words, "errors": errors, "words": words}
