"""The record's details on official splits, folds, fractions of the labels and further test sets."""

from collections.abc import Sequence

from cmc_eval.core.record_parts import FoldResult, FractionResult, SplitResult, TestSetResult
from cmc_eval.engine.averaging import (
    Evaluation,
    StatisticsByKey,
    average_scores,
    average_statistics,
    counted_evaluations,
    few_shot_draws,
    intervals_of,
    main_score,
    report_withheld_intervals,
    scores_of,
    seed_count,
    spread_over_seeds,
    standard_deviations,
)
from cmc_eval.engine.fitting import FinalFit, fitted_on
from cmc_eval.engine.identity import hash_arrays
from cmc_eval.engine.run import Run
from cmc_eval.engine.scoring import further_baseline_scores
from cmc_eval.engine.test_sets import WITHOUT_OVERLAP, FurtherSet
from cmc_eval.findings import info, report


def summarize_splits(run: Run, by_split: Sequence[Evaluation]) -> list[SplitResult]:
    summaries = []
    for number, evaluation in enumerate(by_split, 1):
        summaries.append(
            SplitResult(
                split=number,
                train_size=len(fitted_on(run.method, evaluation.first_fold)),
                test_size=len(evaluation.test),
                selected_layer=evaluation.first_fit.selected_layer,
                chosen=evaluation.first_fit.selected.params,
                scores=evaluation.outcomes.selected.scores,
            )
        )
    main = main_score(run.target, average_scores([split["scores"] for split in summaries]))
    listed = ", ".join(f"{main.show(split['scores'][main.key])} at {split['selected_layer']}" for split in summaries)
    message = (
        f"Scores are means over the {len(by_split)} splits, each at the layer that its own validation selected "
        f"({main.label} {listed}). Sizes, chosen settings, pictures and the saved probe are those of the first."
    )
    report(info("mean_over_splits", message))
    return summaries


def summarize_folds(run: Run, evaluation: Evaluation, final: FinalFit | None) -> list[FoldResult]:
    count = len(evaluation.folds)
    message = (
        f"Each item is scored once, by the fit of the other {count - 1} of {count} folds, at the layer and settings "
        "that its own validation selected. Chosen settings are those of the first fold."
    )
    if final is not None:
        fitted_count = len(fitted_on(run.method, final.fold))
        message += f" The saved probe is fitted anew, on {fitted_count:,} of the {len(final.fold.train):,} items."
    report(info("cross_validated", message))
    summaries = []
    for number, (fold, fit) in enumerate(zip(evaluation.folds, evaluation.fits, strict=True)):
        summaries.append(
            FoldResult(
                fold=number,
                train_size=len(fitted_on(run.method, fold)),
                test_size=len(fold.test),
                selected_layer=fit.selected_layer,
                chosen=fit.selected.params,
            )
        )
    return summaries


def summarize_fractions(run: Run, evaluations: Sequence[Evaluation], final: StatisticsByKey) -> list[FractionResult]:
    by_fraction: dict[float, list[Evaluation]] = {}
    for evaluation in sorted(evaluations, key=lambda evaluation: evaluation.seed):
        assert evaluation.first_fold.fraction is not None
        by_fraction.setdefault(evaluation.first_fold.fraction, []).append(evaluation)
    return [_summarize_fraction(run, fraction, draws, final) for fraction, draws in by_fraction.items()]


def _summarize_fraction(
    run: Run, fraction: float, evaluations: Sequence[Evaluation], final: StatisticsByKey
) -> FractionResult:
    """Each seed draws other labels, so the scores are means over the seeds, and the intervals cover that too.

    With one seed they are those of the probe that this one draw gave, and cover the test set alone.
    """
    draws = seed_count(evaluations)
    outcomes = [(evaluation.outcomes.selected, evaluation.test) for evaluation in evaluations]
    statistics = average_statistics(outcomes, draws if draws > 1 else 0)
    report_withheld_intervals(run.target, statistics, f" at the fraction {fraction:g}", already_reported=final)
    fold = evaluations[0].first_fold
    fit = evaluations[0].first_fit
    summary = FractionResult(
        fraction=fraction,
        train_size=len(fold.train),
        validation_size=0 if fold.validation is None else len(fold.validation),
        fitted_on=len(fitted_on(run.method, fold)),
        draws=draws,
        scores=scores_of(statistics),
        intervals=intervals_of(run.target, statistics),
        selected_layer=fit.selected_layer,
        chosen=fit.selected.params,
    )
    if len(evaluations) > 1:
        summary["std"] = standard_deviations([outcome.scores for outcome, _ in outcomes])
    return summary


def summarize_test_set(
    run: Run, name: str, test_set: FurtherSet, evaluations: Sequence[Evaluation]
) -> tuple[TestSetResult, StatisticsByKey]:
    counted = counted_evaluations(run, evaluations)
    outcomes = [(evaluation.outcomes.further[name], test_set.examples) for evaluation in counted]
    statistics = average_statistics(outcomes, few_shot_draws(run, counted))
    where = " on the test items without overlap" if name == WITHOUT_OVERLAP else f" on the test set {name}"
    report_withheld_intervals(run.target, statistics, where)
    train = counted[0].first_fold.splits.train
    summary = TestSetResult(
        scores=scores_of(statistics),
        intervals=intervals_of(run.target, statistics),
        spread=spread_over_seeds(
            run, [(evaluation.seed, evaluation.outcomes.further[name]) for evaluation in evaluations]
        ),
        baseline=run.runtime.processes.on_main(lambda: further_baseline_scores(run.target, test_set, train)),
        dataset=test_set.dataset_name,
        size=len(test_set.examples),
        fingerprint=hash_arrays(run.target.fingerprint_arrays(test_set.examples, is_test=True)),
    )
    if test_set.classes:
        summary["classes"] = len(test_set.classes)
    return summary, statistics
