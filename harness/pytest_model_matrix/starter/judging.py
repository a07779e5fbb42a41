"""Which task fits a model and a dataset, found by trying each on a sample, and the gates to start from."""

import dataclasses
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pytest_model_matrix.datasets import open_dataset
from pytest_model_matrix.datasets.corpus import Corpus
from pytest_model_matrix.datasets.inputs import is_decoder_state, model_inputs
from pytest_model_matrix.datasets.keys import DatasetKeys
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.kinds.comparison.outputs import TargetRunner, Workload, results_of
from pytest_model_matrix.matrix.names import escape
from pytest_model_matrix.models.sessions import Session
from pytest_model_matrix.tasks import DEFAULT_TASK, open_task
from pytest_model_matrix.tasks.classification import DEFAULT_THRESHOLD
from pytest_model_matrix.tasks.detection import Detection
from pytest_model_matrix.tasks.keys import DEFAULT_LOSS, TaskKeys
from pytest_model_matrix.tasks.language_model import LanguageModel
from pytest_model_matrix.tasks.regression import Regression
from pytest_model_matrix.tasks.segmentation import Segmentation
from pytest_model_matrix.tasks.similarity import Similarity
from pytest_model_matrix.tasks.tagging import Tagging
from pytest_model_matrix.tasks.task import Block, squeezed

_MIN_COSINE = 0.99
_MIN_AGREEMENT = 0.95
_CLASS_SCORES = ("logit", "prob", "softmax", "score")


@dataclass(frozen=True)
class Fit:
    keys: DatasetKeys
    is_scored: bool  # whether it gives the task's own metric, and not only a likeness
    settings: dict[str, Any]  # of the test


def fit_of(keys: DatasetKeys, session: Session, vocabularies: Collection[int]) -> Fit | None:
    """None unless the model runs on the data. `vocabularies` are the lengths of its tables of embeddings."""
    try:
        samples = open_dataset(keys)
        output = _first_block(DEFAULT_TASK, samples, session, is_scored=False).output
    except HarnessError:
        return None
    shape = squeezed(output).shape[1:]
    is_decoder = any(map(is_decoder_state, model_inputs(session)))
    is_language_model = output.ndim == 3 and (is_decoder or output.shape[2] in vocabularies)
    if isinstance(keys, Corpus) and not is_language_model:
        return None  # any text file would fit
    names = results_of(session)
    for task, is_scored in _tasks(samples, is_language_model, has_several_outputs=len(names) > 1):
        with suppress(HarnessError):
            block = _first_block(task, samples, session, is_scored=is_scored)
            chosen = (
                {"output": escape(next(iter(block.outputs)))} if len(block.outputs) == 1 < len(names) else {}
            )
            return Fit(keys, is_scored, chosen | _gates(task, is_scored))
    if samples.has_labels and len(shape) < 2:
        return None  # its labels are of another model
    settings: dict[str, Any] = {"output": escape(names[0])} if len(names) > 1 else {}
    settings["min_cosine"] = _MIN_COSINE
    if len(shape) == 1 and any(word in names[0].lower() for word in _CLASS_SCORES):
        settings["min_agreement"] = _MIN_AGREEMENT
    return Fit(keys, False, settings)


def _tasks(
    samples: Samples, is_language_model: bool, *, has_several_outputs: bool
) -> Iterator[tuple[TaskKeys, bool]]:
    """Those worth trying, the most particular first, and whether each is to be scored."""
    if is_language_model:
        yield LanguageModel(), True
    if samples.has_labels:
        for task in (DEFAULT_TASK, Regression(), Tagging(), Similarity(), Segmentation(), Detection()):
            yield task, True
    else:
        yield Regression(), False
        if has_several_outputs:  # one output of any two axes could pass for YOLO's
            yield Detection(layout="detr"), False


def _first_block(keys: TaskKeys, samples: Samples, session: Session, *, is_scored: bool) -> Block:
    """Raises if the task cannot use the labels or the output."""
    task, names = open_task(keys), results_of(session)
    task.samples, task.is_scored, task.gated = samples, is_scored, ()
    outputs = task.choose_outputs(names) or names[:1]
    work = Workload(task, task.views(samples), len(samples), 1, 1, outputs, len(names) == 1, False, True)
    runner = TargetRunner("the model", session, work)
    first, *others = (runner.run(next(session.batches(view, 1, [0])))[0] for view in work.views)
    block = dataclasses.replace(first, other_sides=others)
    list(task.prepare(len(samples), lambda: block))
    task.record(block)
    return block


def _gates(task: TaskKeys, is_scored: bool) -> dict[str, Any]:
    if task == DEFAULT_TASK:
        return {"acc_diff_threshold": DEFAULT_THRESHOLD}
    loss = {task.metrics[0].name: {"max_loss": DEFAULT_LOSS}} if is_scored else {}
    # A changed language model can keep its perplexity, above all on a short text.
    likeness = task.starting_gates if not is_scored or isinstance(task, LanguageModel) else {}
    return {"task": task.title, "gates": loss | task.backstops | likeness}
