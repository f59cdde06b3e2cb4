"""From several repetitions to one score with its interval: means over official splits and few-shot draws."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cmc_eval.core.record_parts import Intervals, Scores, SeedResult, SeedSpread
from cmc_eval.core.score import Score
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.examples import Examples, shared_groups
from cmc_eval.engine.fitting import FitResult
from cmc_eval.engine.folds import Fold, Repetition
from cmc_eval.engine.run import Run
from cmc_eval.engine.scoring import TestOutcomes
from cmc_eval.findings import caveat, info, report
from cmc_eval.targets.base import AnyTarget, Outcome

StatisticsByKey = dict[str, ScoreStatistics]


@dataclass(frozen=True)
class Evaluation:
    """A repetition, fitted and scored."""

    folds: Repetition
    fits: list[FitResult]  # one for each fold
    outcomes: TestOutcomes

    @property
    def first_fold(self) -> Fold:
        return self.folds[0]

    @property
    def first_fit(self) -> FitResult:
        return self.fits[0]

    @property
    def seed(self) -> int:
        return self.first_fold.seed

    @property
    def test(self) -> Examples:
        return self.first_fold.splits.test


def counted_evaluations(run: Run, evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """Return those whose mean is the run's score: every few-shot draw in turn, or else the first seed's."""
    if run.method.shots:
        return sorted(evaluations, key=lambda evaluation: evaluation.seed)
    return [evaluation for evaluation in evaluations if evaluation.seed == run.seed]


def seed_count(evaluations: Sequence[Evaluation]) -> int:
    return len({evaluation.seed for evaluation in evaluations})


def few_shot_draws(run: Run, evaluations: Sequence[Evaluation]) -> int:
    return seed_count(evaluations) if run.method.shots else 0


def average_statistics(outcomes: Sequence[tuple[Outcome, Examples]], draws: int) -> StatisticsByKey:
    """Return each score's mean, with a row for each group of all the test items. A draw's outcomes come together."""
    tests = list(dict.fromkeys(test for _, test in outcomes))
    groups_of_test = dict(zip(tests, shared_groups(tests), strict=True))
    group_count = max(groups.max() for groups in groups_of_test.values()) + 1
    averaged = {}
    for key in average_scores([outcome.scores for outcome, _ in outcomes]):
        parts = [outcome.statistics[key].by_group(groups_of_test[test], group_count) for outcome, test in outcomes]
        averaged[key] = replace(ScoreStatistics.mean_of(parts), draws=draws)
    return averaged


def average_scores(all_scores: Sequence[Scores]) -> Scores:
    """Return the mean of each score that all of them have."""
    if not all_scores:
        return {}
    keys = [key for key in all_scores[0] if all(key in scores for scores in all_scores)]
    return {key: statistics.fmean(scores[key] for scores in all_scores) for key in keys}


def scores_of(by_key: StatisticsByKey) -> Scores:
    return {key: score_statistics.score for key, score_statistics in by_key.items()}


def intervals_of(target: AnyTarget, by_key: StatisticsByKey) -> Intervals:
    scores = [score for score in target.scores if score.key in by_key]
    return {score.key: by_key[score.key].interval(score.bounds, score.higher_is_better) for score in scores}


def main_score(target: AnyTarget, scores: Scores) -> Score:
    """Return the target's first score that has a value."""
    return next(score for score in target.scores if score.key in scores)


def spread_over_seeds(run: Run, outcomes: Sequence[tuple[int, Outcome]]) -> SeedSpread | None:
    """Return each seed's scores, with their mean and their sample standard deviation. `outcomes` name their seeds."""
    scores_by_seed: dict[int, list[Scores]] = {}
    for seed, outcome in outcomes:
        scores_by_seed.setdefault(seed, []).append(outcome.scores)
    if len(scores_by_seed) < 2:
        return None
    runs = [SeedResult(seed=seed, scores=average_scores(scores)) for seed, scores in scores_by_seed.items()]
    all_scores = [seed_result["scores"] for seed_result in runs]
    return SeedSpread(
        over="draws" if run.method.shots else "seeds",
        runs=runs,
        mean=average_scores(all_scores),
        std=standard_deviations(all_scores),
    )


def standard_deviations(all_scores: Sequence[Scores]) -> Scores:
    return {key: statistics.stdev(scores[key] for scores in all_scores) for key in average_scores(all_scores)}


def report_withheld_intervals(
    target: AnyTarget, by_key: StatisticsByKey, where: str = "", *, already_reported: StatisticsByKey | None = None
) -> None:
    """Say why an interval is missing, unless the same scores' intervals are missing in `already_reported`."""
    doubts = _doubts(target, by_key)
    if already_reported is not None and doubts.keys() <= _doubts(target, already_reported).keys():
        return
    for doubt in dict.fromkeys(doubts.values()):
        scores = [score for score in doubts if doubts[score] == doubt]
        labels = ", ".join(score.label for score in scores)
        message = f"No reliable interval can be given for {labels}{where}, as {doubt}."
        if all(score.secondary for score in scores):
            report(info("no_secondary_interval", message))
        else:
            report(caveat("no_interval", message))


def _doubts(target: AnyTarget, by_key: Mapping[str, ScoreStatistics]) -> dict[Score, str]:
    """Return the reason of each score that has no interval."""
    doubts = {}
    for score in target.scores:
        doubt = by_key[score.key].doubt(score.bounds) if score.key in by_key else None
        if doubt:
            doubts[score] = doubt
    return doubts
