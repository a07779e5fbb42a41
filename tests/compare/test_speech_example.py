"""The classes of examples/speech, on a model that hears one letter in each two samples of sound."""

import json
from pathlib import Path

import numpy as np
import soundfile
from support import models
from support.datasets import write

from pytest_model_matrix.keys import USERS_OWN

SPEECH = Path(__file__).parents[2] / "examples/speech/speech.py"
LETTERS = {"<pad>": (1, 0), "|": (0, 1), "A": (-1, 0), "B": (0, -1)}
HEARS = """g (float[1, t] sound) => (float[1, frames, 4] logits) { pairs = Reshape(sound, shape)
    logits = MatMul(pairs, w) }"""


def test_word_errors_are_counted_over_all_clips(bench):
    write(bench / "clips/transcripts.txt", "one AB BAA\r\ntwo B A A\r\n")
    for name, heard in {"one": "A A B | B A <pad> A", "two": "B | B | A <pad>"}.items():
        sound = np.ravel([LETTERS[letter] for letter in heard.split()]) / 2
        soundfile.write(bench / f"clips/{name}.flac", sound, 16_000)
    vocabulary = write(bench / "vocab.json", json.dumps({letter: at for at, letter in enumerate(LETTERS)}))
    weights, shape = np.float32(list(LETTERS.values())).T, np.int64([1, -1, 2])
    fp32 = models.save_text_model(bench / "fp32.onnx", HEARS, w=weights, shape=shape)
    judged = bench.compare(
        fp32_model=fp32,
        quant_model=models.quantize_dynamic(fp32, bench / "int8.onnx"),
        dataset={"format": USERS_OWN, "source": f"{SPEECH}:Clips", "path": bench / "clips"},
        task={"name": USERS_OWN, "source": f"{SPEECH}:WordErrors", "settings": {"vocabulary": vocabulary}},
        batch_size=2,
    )
    assert judged.failure is None
    assert {"errors": 1, "words": 5, "wer": 0.2}.items() <= judged.metrics["int8"].items()
