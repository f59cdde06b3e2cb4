"""Results with chosen outcomes, made without an encoder."""

import numpy as np

from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.report.result import Result


def made_up_run(name, hits, *, units=None, test="a", key="top1_accuracy", protocol=None, size=96, **fields):
    tally = hits if isinstance(hits, ScoreStatistics) else ScoreStatistics.of_items(np.asarray(hits, bool))
    tally = tally if units is None else tally.by_unit(units)
    scores, intervals = {key: tally.score}, {key: tally.interval()}
    layers = [
        {
            "name": layer,
            "validation": {},
            "test": {key: share * tally.score},
            "intervals": intervals,
            "chosen": {"l2": 1},
        }
        for layer, share in (("early", 0.5), ("late", 1.0))
    ]
    dataset = {"name": "pets", "config": None, "fingerprint": test, "test_fingerprint": test, "partial": False}
    record = {
        "task": "classification",
        "encoder": {"id": name, "weights_fingerprint": name, "views": ["RGB"], "preprocessing": {"crop": [size, size]}},
        "dataset": dataset | {"train_size": 100, "test_size": len(tally.hits)},
        "protocol": {"name": "logreg", "seed": 0, "l2": 1, **(protocol or {})},
        "layers": layers,
        "selected_layer": "late",
        "scores": scores,
        "intervals": intervals,
        "tallies": {key: tally},
    }
    return Result(**record | fields, timings={}, versions={}, device={"precision": "fp32"})


def outcomes(both, first_only, second_only, neither):
    counts = [both, first_only, second_only, neither]
    return np.repeat([1, 1, 0, 0], counts), np.repeat([1, 0, 1, 0], counts)


def two_runs(*counts, **options):
    return [made_up_run(name, hits, **options) for name, hits in zip("AB", outcomes(*counts), strict=True)]
