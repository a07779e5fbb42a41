"""Results made by hand, for the tests of the reports."""

from pytest_model_matrix.results import Outcome, Provenance, Report, Result

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(2)>\"'&amp; ]]> `a` | *b* [c](d) @e {{ 7*7 }}"


def result(name, outcome="passed", **fields):
    return Result(name=name, outcome=Outcome(outcome), **{"nodeid": f"matrix.yaml::{name}", **fields})


def night(number, *tests, commit="", **provenance):
    """The report of that many days after the epoch."""
    return Report(
        tests=list(tests), provenance=Provenance(started=86400.0 * number, commit=commit, **provenance)
    )


def comparison(
    name, outcome="passed", *, int8=900, fp32=903, quant=None, cached=False, speedup=2.5, **fields
):
    """In the form of the first release, whose reports do not define their metrics."""

    def target(correct, cached=False):
        return {"correct": correct, "samples": 1000, "top1": correct / 1000, "cached": cached}

    references = {name: correct for name, correct in (("fp32", fp32), ("quant", quant)) if correct}
    against = {}
    for reference, correct in references.items():
        loss = (correct - int8) / 1000
        against[reference] = {
            "loss": loss,
            "allowed": 0.01,
            "interval": [loss - 0.005, loss + 0.005],
            "agreement": 0.987,
            "speedup": speedup,
        }
    targets = {reference: target(correct, cached) for reference, correct in references.items()}
    metrics = {"int8": target(int8), "against": against, **targets}
    return result(name, outcome, kind="quant2", metrics=metrics, **fields)
