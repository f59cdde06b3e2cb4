"""The record's details on further test sets, fractions of the labels and folds."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xxhash

from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.examples import Examples, shared_units
from cmc_eval.engine.rounds import Round
from cmc_eval.engine.test_sets import WITHOUT_OVERLAP, FurtherSet
from cmc_eval.findings import caveat, info, report
from cmc_eval.methods.base import AnyMethod
from cmc_eval.targets.base import Facts, Outcome, mean_scores


def mean_tallies(outcomes: Sequence[tuple[Outcome, Examples]], draws: int = 0) -> dict[str, ScoreStatistics]:
    """By score, over the units of all their test items. Where there are `draws`, each one's outcomes come together."""
    tests = list(dict.fromkeys(test for _, test in outcomes))
    units = dict(zip(tests, shared_units(tests), strict=True))
    count = max(own.max() for own in units.values()) + 1
    tallies = {}
    for key in outcomes[0][0].statistics:
        parts = [outcome.statistics[key].by_unit(units[test], count) for outcome, test in outcomes]
        tallies[key] = replace(ScoreStatistics.mean_of(parts), draws=draws)
    return tallies


def seed_count(rounds: Sequence[Round]) -> int:
    return len({round_.plan.seed for round_ in rounds})


def few_shot_draws(method: AnyMethod, rounds: Sequence[Round]) -> int:
    return seed_count(rounds) if method.shots else 0


def counted_rounds(method: AnyMethod, rounds: Sequence[Round]) -> list[Round]:
    """Those whose mean is the run's score: every few-shot draw in turn, or else the first seed's."""
    if method.shots:
        return sorted(rounds, key=lambda round_: round_.plan.seed)
    return [round_ for round_ in rounds if round_.plan.seed == method.job.seed]


def describe_spread(method: AnyMethod, rounds: Sequence[Round], test_set: str | None = None) -> dict | None:
    """Each seed's scores, with their mean and their sample standard deviation."""
    by_seed: dict[int, list[dict[str, float]]] = {}
    for round_ in rounds:
        outcome = round_.trial.outcome if test_set is None else round_.trial.further[test_set]
        by_seed.setdefault(round_.plan.seed, []).append(outcome.scores)
    if len(by_seed) < 2:
        return None
    runs = {seed: mean_scores(scores) for seed, scores in by_seed.items()}
    columns = {kind.key: [scores[kind.key] for scores in runs.values()] for kind in method.target.scores}
    return {
        "over": "draws" if method.shots else "seeds",
        "runs": [{"seed": seed, "scores": scores} for seed, scores in runs.items()],
        "mean": {key: statistics.fmean(values) for key, values in columns.items()},
        "std": {key: statistics.stdev(values) for key, values in columns.items()},
    }


def report_withheld_intervals(method: AnyMethod, tallies: Mapping[str, ScoreStatistics], where: str = "") -> None:
    doubts = {kind.label: tallies[kind.key].doubt(kind.bounds) for kind in method.target.scores}
    for doubt in dict.fromkeys(filter(None, doubts.values())):
        labels = ", ".join(label for label in doubts if doubts[label] == doubt)
        report(caveat("no_interval", f"No reliable interval can be given for {labels}{where}, as {doubt}."))


def report_others_withheld(
    method: AnyMethod, tallies: Mapping[str, ScoreStatistics], final: Mapping[str, ScoreStatistics], where: str
) -> None:
    """For other scores on the run's own test items, where the `final` ones do not have the same doubts."""
    kinds = method.target.scores
    if any(tallies[kind.key].doubt(kind.bounds) and not final[kind.key].doubt(kind.bounds) for kind in kinds):
        report_withheld_intervals(method, tallies, where)


def scored(method: AnyMethod, tallies: Mapping[str, ScoreStatistics], name: str = "scores") -> dict[str, dict]:
    kinds = method.target.scores
    bounded = {kind.key: tallies[kind.key].interval(kind.bounds) for kind in kinds}
    return {name: {kind.key: tallies[kind.key].score for kind in kinds}, "intervals": bounded}


def fingerprint(arrays: Sequence[np.ndarray]) -> str:
    digest = xxhash.xxh3_128()
    for array in arrays:
        digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.hexdigest()


def describe_test_set(
    method: AnyMethod, name: str, own: FurtherSet, rounds: Sequence[Round]
) -> tuple[Facts, dict[str, ScoreStatistics]]:
    counted = counted_rounds(method, rounds)
    target, taught = method.target, counted[0].division.train
    outcomes = [(round_.trial.further[name], own.examples) for round_ in counted]
    tallies = mean_tallies(outcomes, few_shot_draws(method, rounds))
    where = " on the test items without overlap" if name == WITHOUT_OVERLAP else f" on the test set {name}"
    report_withheld_intervals(method, tallies, where)
    constant: Callable[[Examples], object] = lambda _: target.baseline(taught, own.examples)  # noqa: E731
    described: Facts = {
        **scored(method, tallies),
        "spread": describe_spread(method, rounds, name),
        "baseline": method.job.runtime.processes.on_main(lambda: own.judge(target, constant, taught).scores),
        "dataset": own.dataset,
        "size": len(own.examples),
        **({"classes": len(own.among)} if own.among else {}),
        "fingerprint": fingerprint(target.identity(own.examples, True)),
    }
    return described, tallies


def describe_fractions(method: AnyMethod, rounds: Sequence[Round], final: Mapping[str, ScoreStatistics]) -> list[Facts]:
    """Each seed draws other labels, so a fraction's scores are the mean over the seeds, and its intervals cover them.

    With one seed they are those of the probe that this one draw gave, and cover the test set alone.
    """
    described: list[Facts] = []
    for fraction in dict.fromkeys(each.setup.fraction for each in rounds):
        own = [round_ for round_ in rounds if round_.setup.fraction == fraction]
        own.sort(key=lambda round_: round_.plan.seed)
        draws = seed_count(own)
        plan, trial = own[0].plan, own[0].trial
        point: Facts = {
            "fraction": fraction,
            "train_size": len(plan.train),
            "validation_size": len(plan.validation or ()),
            "fitted_on": len(method.fitted_on(plan)),
            "draws": draws,
        }
        outcomes = [(round_.trial.outcome, round_.division.test) for round_ in own]
        tallies = mean_tallies(outcomes, draws if draws > 1 else 0)
        report_others_withheld(method, tallies, final, f" at the fraction {fraction:g}")
        point |= scored(method, tallies)
        point |= {"selected_layer": trial.selected, "chosen": trial.best[trial.selected].chosen}
        if len(own) > 1:
            runs = [each.trial.outcome.scores for each in own]
            point["std"] = {key: statistics.stdev(run[key] for run in runs) for key in runs[0]}
        described.append(point)
    return described


def describe_folds(method: AnyMethod, first: Round) -> list[Facts]:
    folds, fits = first.setup.folds, first.trial.fits
    report(
        info(
            "cross_validated",
            f"Each item is scored once, by the fit of the other {len(folds) - 1} of {len(folds)} folds, at the layer "
            "and settings that its own validation selected. Chosen settings and the saved probe are those of the "
            "first fold.",
        )
    )
    return [
        {
            "fold": number,
            "train_size": len(method.fitted_on(plan)),
            "test_size": len(test),
            "selected_layer": fit.selected,
            "chosen": fit.best[fit.selected].chosen,
        }
        for number, ((plan, test), fit) in enumerate(zip(folds, fits, strict=True))
    ]
