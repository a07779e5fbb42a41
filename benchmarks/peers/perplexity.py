"""Perplexity and KL as a lean script, on both cores: FOLDER WINDOWS WINDOW."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
from tokenizers import Tokenizer

ROWS = 16  # of logits at a time, so that they stay in the CPU's cache

folder, count, window = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
options = ort.SessionOptions()
options.intra_op_num_threads = 2
options.add_session_config_entry("session.force_spinning_stop", "1")  # the two pools take turns
models = [ort.InferenceSession(folder / name, options) for name in ("model.onnx", "int8.onnx")]
text = (folder / "text.txt").read_text(encoding="utf-8")
ids = list(
    Tokenizer.from_file(str(folder / "tokenizer.json")).compile().encode(text, add_special_tokens=False).ids
)
states = {
    entry.name: np.zeros((1, entry.shape[1], 0, entry.shape[3]), np.float32)
    for entry in models[0].get_inputs()
    if entry.name.startswith("past_key_values")
}


def log_softmax(logits):
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits


def measure(tokens):
    feed = {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "position_ids": np.arange(window)[None],
    }
    fp32, int8 = (model.run(["logits"], feed | states)[0][0] for model in models)
    divergence = 0.0
    for start in range(0, window, ROWS):
        theirs, ours = (log_softmax(logits[start : start + ROWS]) for logits in (fp32, int8))
        divergence += float((np.exp(theirs) * (theirs - ours)).sum())
    return [
        *(-logits[np.arange(window - 1), tokens[0, 1:]].mean() for logits in (fp32, int8)),
        divergence / window,
    ]


*surprises, kl = np.mean(
    [measure(it) for it in np.reshape(ids[: count * window], (count, 1, window))], axis=0
)
print(json.dumps([*np.exp(surprises).tolist(), float(kl)]))
