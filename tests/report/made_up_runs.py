"""Results with chosen outcomes, made without an encoder."""

import numpy as np

from cmc_eval.core.score import Score
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.report.result import Result


def made_up_run(name, hits, *, groups=None, test="a", key="top1_accuracy", protocol=None, size=96, **fields):
    statistics = hits if isinstance(hits, ScoreStatistics) else ScoreStatistics.of_items(np.asarray(hits, bool))
    if groups is not None:
        statistics = statistics.by_group(groups)
    intervals = {key: statistics.interval()}
    layers = [
        {
            "name": layer,
            "validation": {},
            "test": {key: share * statistics.score},
            "intervals": intervals,
            "chosen": {"l2": 1},
        }
        for layer, share in (("early", 0.5), ("late", 1.0))
    ]
    dataset = {"name": "pets", "config": None, "fingerprint": test, "test_fingerprint": test, "partial": False}
    details = {
        "baseline": {},
        "score_kinds": {key: Score.fraction(key).to_dict()},
        "default_pooling": False,
        "default_preprocessing": True,
        "interval_covers": "test_items",
    }
    record = {
        "task": "classification",
        "encoder": {"id": name, "weights_fingerprint": name, "views": ["RGB"], "preprocessing": {"crop": [size, size]}},
        "dataset": dataset | {"train_size": 100, "test_size": len(statistics.hits)},
        "protocol": {"name": "logreg", "seed": 0, "layer_choice": "on validation", "l2": 1, **(protocol or {})},
        "layers": layers,
        "selected_layer": "late",
        "scores": {key: statistics.score},
        "intervals": intervals,
        "timings": {},
        "versions": {"cmc-eval": "0.2.0"},
        "device": {"precision": "fp32", "storage": "fp32"},
        "details": details | fields.pop("details", {}),
        "statistics": {key: statistics},
    }
    return Result(**record | fields)


def add_score(run, kind, statistics):
    """Give a run one more score, at every layer."""
    run.details["score_kinds"][kind.key] = kind.to_dict()
    run.statistics[kind.key] = statistics
    run.scores[kind.key] = statistics.score
    run.intervals[kind.key] = statistics.interval(kind.bounds)
    for layer in run.layers:
        layer["test"][kind.key] = statistics.score
        layer["intervals"][kind.key] = run.intervals[kind.key]


def outcomes(both, first_only, second_only, neither):
    counts = [both, first_only, second_only, neither]
    return np.repeat([1, 1, 0, 0], counts), np.repeat([1, 0, 1, 0], counts)


def two_runs(*counts, **options):
    return [made_up_run(name, hits, **options) for name, hits in zip("AB", outcomes(*counts), strict=True)]
