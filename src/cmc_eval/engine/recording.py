"""The last step: from a run's evaluations to its Result."""

import importlib.metadata
import platform
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from cmc_eval.core import intervals
from cmc_eval.core.record_parts import (
    Details,
    DeviceRecord,
    Intervals,
    LayerResult,
    Params,
    ProtocolRecord,
    Scores,
    SeedSpread,
)
from cmc_eval.data.examples import Examples, shared_groups
from cmc_eval.data.request import ReadOptions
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
)
from cmc_eval.engine.fitting import FinalFit, fold_training_set
from cmc_eval.engine.recording_benchmark import benchmark_record
from cmc_eval.engine.recording_dataset import describe_dataset
from cmc_eval.engine.recording_details import summarize_folds, summarize_fractions, summarize_splits, summarize_test_set
from cmc_eval.engine.run import Run
from cmc_eval.engine.scoring import baseline_scores
from cmc_eval.engine.test_sets import WITHOUT_OVERLAP, FurtherSet
from cmc_eval.features.extraction import TOKENS
from cmc_eval.findings import caveat, info, report
from cmc_eval.report.result import Result
from cmc_eval.version import __version__

if TYPE_CHECKING:
    from cmc_eval.models.probe_model import ProbeModel

_LIBRARIES = ("torch", "transformers", "timm", "datasets", "numpy", "pillow")


def build_result(
    run: Run, all_evaluations: Sequence[Evaluation], further_sets: Mapping[str, FurtherSet], final: FinalFit | None
) -> Result:
    """Scores are means over official splits and few-shot draws. Further seeds add a spread and change nothing else."""
    evaluations = [evaluation for evaluation in all_evaluations if evaluation.first_fold.fraction is None]
    on_fractions = [evaluation for evaluation in all_evaluations if evaluation.first_fold.fraction is not None]
    by_split = [evaluation for evaluation in evaluations if evaluation.seed == run.seed]
    counted = counted_evaluations(run, evaluations)
    first = evaluations[0]

    test_outcomes = [(evaluation.outcomes.selected, evaluation.test) for evaluation in counted]
    statistics = average_statistics(test_outcomes, few_shot_draws(run, counted))
    _report_undefined_scores(run, statistics)
    report_withheld_intervals(run.target, statistics)
    layers = [_summarize_layer(run, layer, counted, statistics) for layer in run.features.layers]
    from_target = run.target.describe(first.test, first.outcomes.selected)
    _report_16_bits(run)

    details = _common_details(run, by_split, from_target.get("details", {}))
    if len(by_split) > 1:
        details["splits"] = summarize_splits(run, by_split)
    if len(first.folds) > 1:
        details["folds"] = summarize_folds(run, first, final)
    saved_fit = first.first_fit if final is None else final.fit
    if calibration := saved_fit.calibrations.get(saved_fit.selected_layer):
        details["calibration"] = calibration
    if on_fractions:
        details["fractions"] = summarize_fractions(run, on_fractions, statistics)

    result = Result(
        task=run.target.task,
        encoder=run.features.encoder_record,
        dataset=describe_dataset(run, by_split, from_target.get("dataset", {})),
        protocol=_describe_protocol(run, evaluations, from_target),
        layers=layers,
        selected_layer=first.first_fit.selected_layer,
        scores=scores_of(statistics),
        intervals=intervals_of(run.target, statistics),
        timings={},
        versions=_versions(),
        device=cast(DeviceRecord, run.runtime.describe() | run.features.number_formats),
        findings=run.findings,
        details=details,
        benchmark=benchmark_record(run),
        statistics=statistics,
        outcomes=first.outcomes.selected.items | _group_arrays([evaluation.test for evaluation in by_split]),
        sections=first.outcomes.sections,
        predictions=first.outcomes.predictions,
    )
    for name, test_set in further_sets.items():
        _add_further_set(result, run, name, test_set, evaluations)
    _report_near_baseline(run, result.scores, result.intervals, details["baseline"])
    result.spread = _spread(run, evaluations)
    if run.features.request is not None:  # precomputed features have no encoder to put a probe on
        result.probe = run.method.build_probe(run.features.request, saved_fit.selected)
        if result.probe is not None:
            _prepare_for_predict(result.probe, run)
    result.timings = run.stopwatch.read()
    return result


def _summarize_layer(run: Run, layer: str, counted: Sequence[Evaluation], final: StatisticsByKey) -> LayerResult:
    """Average one layer's validation and test scores over the evaluations."""
    validation_scores = []
    for evaluation in counted:
        by_fold = [fit.validation_scores[layer] for fit in evaluation.fits if fit.validation_scores]
        if by_fold:
            validation_scores.append(average_scores(by_fold))
    test_outcomes = [(evaluation.outcomes.by_layer[layer], evaluation.test) for evaluation in counted]
    test_statistics = average_statistics(test_outcomes, few_shot_draws(run, counted))
    report_withheld_intervals(run.target, test_statistics, f" at layer {layer}", already_reported=final)

    best = counted[0].first_fit.best[layer]
    summary = LayerResult(
        name=layer,
        validation=average_scores(validation_scores),
        test=scores_of(test_statistics),
        intervals=intervals_of(run.target, test_statistics),
        chosen=best.params,
    )
    return cast(
        LayerResult, summary | _describe_features(run, layer, counted[0].test) | run.method.describe_layer(best)
    )


def _describe_features(run: Run, layer: str, test: Examples) -> Params:
    shape = run.features.features(test)[layer].shape
    if _has_vectors(run):
        return {"pooling": run.features.pooling(layer), "dimensions": shape[1]}
    if run.features.pooling(layer) == TOKENS:
        return {"tokens": shape[1], "dimensions": shape[2]}
    return {}  # a head on maps may read several layers, which its method describes


def _has_vectors(run: Run) -> bool:
    request = run.features.request
    return request is None or request.readout.pooling not in (None, TOKENS)


def _common_details(run: Run, by_split: Sequence[Evaluation], from_target: Params) -> Details:
    request = run.features.request
    details = cast(Details, from_target | run.method.details())
    with run.stopwatch.timing("scoring"):
        details["baseline"] = run.runtime.processes.on_main(
            lambda: average_scores([baseline_scores(run.target, evaluation.folds) for evaluation in by_split])
        )
    details["score_kinds"] = {score.key: score.to_dict() for score in run.target.scores}
    details["default_pooling"] = request is not None and "pooling" not in run.options
    # Arrays do not say how their images were prepared.
    details["default_preprocessing"] = request is None or (
        "image_size" not in run.options and request.encoder.image_size is None
    )
    if run.method.shots:
        details["interval_covers"] = "test_items_and_draws"
    elif len(by_split[0].folds) > 1:
        details["interval_covers"] = "items_and_folds"
    else:
        details["interval_covers"] = "test_items"
    return details


def _describe_protocol(
    run: Run, evaluations: Sequence[Evaluation], from_target: Mapping[str, Params]
) -> ProtocolRecord:
    first = evaluations[0]
    fold = first.first_fold
    selected = first.first_fit.selected
    protocol: Params = {"name": run.method.name, "seed": run.seed}
    if run.method.trains:
        protocol["seeds"] = seed_count(evaluations)
        protocol["shots"] = run.method.shots
    else:
        protocol["split"] = first.test.split.name

    if fold.validation is None:
        protocol["validation"] = None
        protocol["layer_choice"] = "as the deepest, with no validation"
    else:
        source = "part of train" if fold.splits.validation is None else "validation split"
        protocol["validation"] = {"source": source, "size": len(fold.validation), **from_target.get("validation", {})}
        protocol["layer_choice"] = "on validation"
    for name in ("bags", "class_weight"):
        if name in run.options:
            protocol[name] = run.options.get(name)
    if "select" in run.options:
        protocol["select"] = run.target.selection_score.key
    if len(first.folds) > 1:
        protocol["folds"] = len(first.folds)

    protocol.update(run.features.frame_sampling)
    if _has_vectors(run) and run.features.text_features is None:
        protocol["pooling"] = run.features.pooling(selected.layer)
        protocol["last_blocks"] = run.features.last_blocks
    protocol.update(run.method.describe(fold_training_set(run, fold, fold.fitting), selected))
    protocol.update(selected.params)
    protocol["test_crops"] = 1
    protocol["interval"] = f"{intervals.NAME} over {'items' if first.test.group_names is None else 'groups'}"
    protocol.update(from_target.get("protocol", {}))
    return cast(ProtocolRecord, protocol)


def _add_further_set(
    result: Result, run: Run, name: str, test_set: FurtherSet, evaluations: Sequence[Evaluation]
) -> None:
    summary, statistics = summarize_test_set(run, name, test_set, evaluations)
    if name == WITHOUT_OVERLAP:
        result.details["without_overlap"] = summary
        return
    result.details.setdefault("test_sets", {})[name] = summary
    for key, score_statistics in statistics.items():
        result.statistics[f"{name}/{key}"] = score_statistics
    for key, values in _group_arrays([test_set.examples]).items():
        result.outcomes[f"{name}/{key}"] = values


def _group_arrays(tests: Sequence[Examples]) -> dict[str, np.ndarray]:
    """Return each test item's row in the statistics, and its group. With them, runs that joined other items pair."""
    groups = shared_groups(tests)
    arrays = {"unit": groups[0]}
    if tests[0].group_names is not None:
        arrays["group"] = tests[0].group_names
    if len(tests) > 1:
        arrays["unit_in_all_splits"] = np.concatenate(groups)
    return arrays


def _spread(run: Run, evaluations: Sequence[Evaluation]) -> SeedSpread | None:
    spread = spread_over_seeds(run, [(evaluation.seed, evaluation.outcomes.selected) for evaluation in evaluations])
    if spread is not None and not any(spread["std"].values()):
        message = (
            f"Nothing varies over the {len(spread['runs'])} {spread['over']}: all gave the same scores, so there "
            "is no spread to report."
        )
        report(info("no_spread", message))
    return spread


def _prepare_for_predict(probe: "ProbeModel", run: Run) -> None:
    """Keep with the probe how its outputs are read, and what the user said of groups."""
    probe.config.gives_probabilities = run.method.gives_probabilities
    probe.config.tag_threshold = run.method.tag_threshold
    columns = ReadOptions.of(run.options).columns.get("group")
    pattern = run.options.get("group_pattern")
    probe.config.grouping = {
        "bags": "bags" in run.options,
        "columns": columns,
        "pattern": getattr(pattern, "pattern", pattern),
    }


def _report_undefined_scores(run: Run, statistics: StatisticsByKey) -> None:
    labels = [score.label for score in run.target.scores if not score.secondary and score.key not in statistics]
    if not labels:
        return
    if run.target.output_kind == "answers":
        cause = "the estimator does not always predict the class that it scores highest"
    elif "folds" in run.options:
        cause = "no fold has test items of both kinds. Give fewer --folds"
    else:
        cause = "the test items are all of one kind"
    report(caveat("score_undefined", f"There is no {' and no '.join(labels)}, as {cause}."))


def _report_16_bits(run: Run) -> None:
    is_16_bits = bool({"bf16", "fp16"} & set(run.features.number_formats.values()))
    if is_16_bits and run.target.caveat_in_16_bits is not None:
        report(run.target.caveat_in_16_bits)


def _report_near_baseline(run: Run, scores: Scores, all_intervals: Intervals, baseline: Scores) -> None:
    main = main_score(run.target, scores)
    if main.key not in baseline:  # as a correlation has no value for a constant
        return
    interval = all_intervals[main.key]
    worst = min(main.sign * value for value in interval or [scores[main.key]])
    if worst > main.sign * baseline[main.key]:
        return
    within = ", within its interval" if interval else ""
    unit = f" {main.unit}" if main.unit and not main.is_percent else ""
    message = (
        f"The score is no better than the baseline{within}: the best constant answer has {main.label} of "
        f"{main.show(baseline[main.key])}{unit}."
    )
    report(caveat("near_baseline", message))


def _versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"cmc-eval": __version__, "python": platform.python_version(), **libraries}
