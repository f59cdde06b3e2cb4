"""The record's details on further test sets, fractions of the labels and folds."""

import statistics
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import xxhash

from cmc_eval.evaluation.rounds import Round
from cmc_eval.evaluation.test_sets import FurtherSet
from cmc_eval.findings import info, report
from cmc_eval.methods.base import AnyMethod
from cmc_eval.results.tally import Tally
from cmc_eval.splits.examples import Examples, shared_units
from cmc_eval.targets.base import Facts, Outcome


def mean_tallies(outcomes: Sequence[tuple[Outcome, Examples]]) -> dict[str, Tally]:
    """By score, over the units of all their test items."""
    tests = list(dict.fromkeys(test for _, test in outcomes))
    units = dict(zip(tests, shared_units(tests), strict=True))
    count = max(own.max() for own in units.values()) + 1
    return {
        key: Tally.mean_of([outcome.tallies[key].by_unit(units[test], count) for outcome, test in outcomes])
        for key in outcomes[0][0].tallies
    }


def scored(method: AnyMethod, tallies: Mapping[str, Tally], name: str = "scores") -> dict[str, dict]:
    kinds = method.target.scores
    bounded = {kind.key: tallies[kind.key].interval(kind.bounds) for kind in kinds}
    return {name: {kind.key: tallies[kind.key].score for kind in kinds}, "intervals": bounded}


def fingerprint(arrays: Sequence[np.ndarray]) -> str:
    digest = xxhash.xxh3_128()
    for array in arrays:
        digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.hexdigest()


def describe_test_set(
    method: AnyMethod, name: str, own: FurtherSet, counted: Sequence[Round]
) -> tuple[Facts, dict[str, Tally]]:
    target, taught = method.target, counted[0].division.train
    tallies = mean_tallies([(each.trial.further[name], own.examples) for each in counted])
    constant: Callable[[Examples], object] = lambda _: target.baseline(taught, own.examples)  # noqa: E731
    described = {
        **scored(method, tallies),
        "baseline": method.job.runtime.processes.on_main(lambda: own.judge(target, constant, taught).scores),
        "dataset": own.dataset,
        "size": len(own.examples),
        **({"classes": len(own.among)} if own.among else {}),
        "fingerprint": fingerprint(target.identity(own.examples, True)),
    }
    return described, tallies


def describe_fractions(method: AnyMethod, rounds: Sequence[Round]) -> list[Facts]:
    """Each seed draws other labels, so a fraction's scores are the mean over the seeds."""
    described: list[Facts] = []
    for fraction in dict.fromkeys(each.setup.fraction for each in rounds):
        own = [each for each in rounds if each.setup.fraction == fraction]
        plan, trial = own[0].plan, own[0].trial
        point: Facts = {
            "fraction": fraction,
            "train_size": len(plan.train),
            "validation_size": len(plan.validation or ()),
        }
        point |= scored(method, mean_tallies([(each.trial.outcome, each.division.test) for each in own]))
        point |= {"selected_layer": trial.selected, "chosen": trial.best[trial.selected].chosen}
        if len(own) > 1:
            runs = [each.trial.outcome.scores for each in own]
            point["std"] = {key: statistics.stdev(run[key] for run in runs) for key in runs[0]}
        described.append(point)
    return described


def describe_folds(method: AnyMethod, first: Round) -> tuple[list[Facts], np.ndarray]:
    """Each fold, and each item's fold."""
    folds, fits = first.setup.folds, first.trial.fits
    report(
        info(
            "cross_validated",
            f"Each item is scored once, by the fit of the other {len(folds) - 1} of {len(folds)} folds, at the layer "
            "and settings that its own validation selected. Chosen settings and the saved probe are those of the "
            "first fold.",
        )
    )
    described: list[Facts] = [
        {
            "fold": number,
            "train_size": len(plan.train),
            "test_size": len(test),
            "selected_layer": fit.selected,
            "chosen": fit.best[fit.selected].chosen,
        }
        for number, ((plan, test), fit) in enumerate(zip(folds, fits, strict=True))
    ]
    return described, np.stack([np.isin(first.division.test.rows, fold.test.rows) for fold in folds]).argmax(axis=0)
