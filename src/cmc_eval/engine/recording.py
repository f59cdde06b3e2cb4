"""From a run's trials to its Result."""

import importlib.metadata
import platform
import time
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from cmc_eval.core import intervals
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.divisions import Division
from cmc_eval.data.examples import Examples, shared_units
from cmc_eval.engine.recording_extras import (
    counted_rounds,
    describe_folds,
    describe_fractions,
    describe_spread,
    describe_test_set,
    few_shot_draws,
    fingerprint,
    mean_tallies,
    report_others_withheld,
    report_withheld_intervals,
    scored,
)
from cmc_eval.engine.recording_overlap import describe_separation
from cmc_eval.engine.rounds import Round
from cmc_eval.engine.test_sets import WITHOUT_OVERLAP, FurtherSet
from cmc_eval.engine.trial import Fold, judge_test, out_of_fold
from cmc_eval.findings import caveat, info, report
from cmc_eval.methods.base import AnyMethod
from cmc_eval.report.result import Result
from cmc_eval.targets.base import Facts, mean_scores
from cmc_eval.version import __version__

_LIBRARIES = ("torch", "transformers", "timm", "datasets", "numpy", "pillow")


def build_result(method: AnyMethod, every: Sequence[Round], further: Mapping[str, FurtherSet]) -> Result:
    """Scores are means over splits and few-shot draws. Further seeds add a spread and change nothing else."""
    rounds = [each for each in every if each.setup.fraction is None]
    job, target, division, trial = method.job, method.target, rounds[0].division, rounds[0].trial
    by_split = [each for each in rounds if each.plan.seed == job.seed]
    counted, draws = counted_rounds(method, rounds), few_shot_draws(method, rounds)
    tallies = mean_tallies([(each.trial.outcome, each.division.test) for each in counted], draws)
    report_withheld_intervals(method, tallies)
    layers = [_describe_layer(method, layer, counted, tallies) for layer in trial.best]
    own, final, baseline = (
        target.describe(division.test, trial.outcome),
        scored(method, tallies),
        _baseline(method, by_split),
    )
    kinds = {kind.key: kind.to_dict() for kind in target.scores}
    details = {**own.get("details", {}), **method.details(), "baseline": baseline, "score_kinds": kinds}
    details["default_pooling"] = "pooling" not in job.options and not job.arrays
    details["default_preprocessing"] = _has_default_preprocessing(method)
    details["interval_covers"] = _interval_covers(draws, len(trial.fits))
    dataset = _describe_dataset(method, by_split) | own.get("dataset", {})
    outcomes = {**trial.outcome.items, **_unit_arrays([each.division.test for each in by_split])}
    if len(by_split) > 1:
        details["splits"], dataset["config"] = _describe_splits(method, by_split), f"mean of {len(by_split)} splits"
    if len(trial.fits) > 1:
        details["folds"] = describe_folds(method, rounds[0])
    if len(rounds) < len(every):
        details["fractions"] = describe_fractions(method, every[len(rounds) :], tallies)
    elsewhere = {name: describe_test_set(method, name, each, rounds) for name, each in further.items()}
    if WITHOUT_OVERLAP in elsewhere:
        details["without_overlap"], _ = elsewhere.pop(WITHOUT_OVERLAP)
    if elsewhere:
        details["test_sets"] = {name: described for name, (described, _) in elsewhere.items()}
    for name in elsewhere:
        outcomes |= {f"{name}/{key}": values for key, values in _unit_arrays([further[name].examples]).items()}
    _report_near_baseline(method, final["scores"], final["intervals"], baseline)
    spread, probe = _spread(method, rounds), method.probe(trial.best[trial.selected])
    timings = {**job.timings, "total": time.perf_counter() - job.started}
    return Result(
        task=target.task,
        encoder=method.supply.encoder_facts,
        dataset=dataset,
        protocol=_describe_protocol(method, rounds, own),
        layers=layers,
        selected_layer=trial.selected,
        scores=final["scores"],
        intervals=final["intervals"],
        timings={f"{step}_seconds": round(seconds, 2) for step, seconds in timings.items()},
        versions={"cmc-eval": __version__, "python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        device=job.runtime.describe() | method.supply.machine,
        spread=spread,
        findings=job.findings,
        details=details,
        statistics=tallies
        | {f"{name}/{key}": each for name, (_, found) in elsewhere.items() for key, each in found.items()},
        outcomes=outcomes,
        probe=probe,
        sections=trial.sections,
    )


def _describe_layer(
    method: AnyMethod, layer: str, counted: Sequence[Round], final: Mapping[str, ScoreStatistics]
) -> Facts:
    best, test = counted[0].trial.best[layer], counted[0].division.test
    outcomes = [(round_.trial.tested[layer], round_.division.test) for round_ in counted]
    tallies = mean_tallies(outcomes, few_shot_draws(method, counted))
    report_others_withheld(method, tallies, final, f" at layer {layer}")
    return {
        "name": layer,
        "validation": mean_scores([found for round_ in counted if (found := round_.trial.validated(layer))]),
        **scored(method, tallies, "test"),
        "chosen": best.chosen,
        **method.describe_layer(best, test),
    }


def _unit_arrays(tests: Sequence[Examples]) -> dict[str, np.ndarray]:
    """Each test item's row in the tallies, and its group. With them, runs that joined other items are still paired."""
    units = shared_units(tests)
    arrays = {"unit": units[0]}
    if tests[0].groups is not None:
        arrays["group"] = tests[0].groups
    if len(tests) > 1:
        arrays["unit_in_all_splits"] = np.concatenate(units)
    return arrays


def _has_default_preprocessing(method: AnyMethod) -> bool:
    if method.job.arrays:
        return True  # arrays do not say
    return "image_size" not in method.options and method.encoder.image_size is None


def _interval_covers(draws: int, folds: int) -> str:
    if draws:
        return "test_items_and_draws"
    return "items_and_folds" if folds > 1 else "test_items"


def _baseline(method: AnyMethod, by_split: Sequence[Round]) -> dict[str, float]:
    """Where nothing is trained, the constant is learnt from the scored split itself."""
    target = method.target

    def judged(division: Division, folds: Sequence[Fold]) -> dict[str, float]:
        taught = division.train or division.test
        constants = [partial(target.baseline, fold.plan.train if len(folds) > 1 else taught) for fold in folds]
        return judge_test(target, folds, division.test, out_of_fold(folds, constants), taught).scores

    with method.job.timed("scoring"):
        return method.job.runtime.processes.on_main(
            lambda: mean_scores([judged(each.division, each.setup.folds) for each in by_split])
        )


def _report_near_baseline(
    method: AnyMethod,
    scores: Mapping[str, float],
    bounds: Mapping[str, list[float] | None],
    baseline: Mapping[str, float],
) -> None:
    main = method.target.scores[0]
    interval = bounds[main.key]
    if min(main.sign * value for value in interval or [scores[main.key]]) <= main.sign * baseline[main.key]:
        within = ", within its interval" if interval else ""
        report(
            caveat(
                "near_baseline",
                f"The score is no better than the baseline{within}: the best constant answer has "
                f"{main.label} of "
                f"{main.show(baseline[main.key])}{'' if main.is_percent else f' {main.unit}'.rstrip()}.",
            )
        )


def _spread(method: AnyMethod, rounds: Sequence[Round]) -> Facts | None:
    spread = describe_spread(method, rounds)
    if spread and not any(spread["std"].values()):
        report(
            info(
                "no_spread",
                f"Nothing varies over the {len(spread['runs'])} {spread['over']}: all gave the same scores, so there "
                "is no spread to report.",
            )
        )
    return spread


def _describe_dataset(method: AnyMethod, by_split: Sequence[Round]) -> Facts:
    """Few-shot draws and folds take their own sizes out of `train_size`; `protocol` and `details` have those."""
    facts, identity = method.job.facts, method.target.identity
    divisions, plan = [round_.division for round_ in by_split], by_split[0].plan
    train = [array for each in divisions if len(each.train) for array in identity(each.train, False)]
    test = [array for each in divisions for array in identity(each.test, True)]
    available = len(divisions[0].train)
    fitted = available if method.shots or len(by_split[0].setup.folds) > 1 else len(method.fitted_on(plan))
    return {
        "name": facts.name,
        "config": facts.config,
        "fingerprint": fingerprint([*train, *test]),
        "test_fingerprint": fingerprint(test),
        "train_size": fitted,
        **({"available_train_size": available} if fitted < available else {}),
        "test_size": len(divisions[0].test),
        "partial": facts.partial,
        "read": method.job.read,
        **describe_separation(method, divisions[0]),
    }


def _describe_splits(method: AnyMethod, by_split: Sequence[Round]) -> list[Facts]:
    main = method.target.scores[0]
    each = ", ".join(f"{main.show(trial.outcome.scores[main.key])} at {trial.selected}" for _, trial in by_split)
    report(
        info(
            "mean_over_splits",
            f"Scores are means over the {len(by_split)} splits, each at the layer that its own validation selected "
            f"({main.label} {each}). Sizes, chosen settings, pictures and the saved probe are those of the first.",
        )
    )
    return [
        {
            "split": number,
            "train_size": len(method.fitted_on(setup.folds[0].plan)),
            "test_size": len(setup.division.test),
            "selected_layer": trial.selected,
            "chosen": trial.best[trial.selected].chosen,
            "scores": trial.outcome.scores,
        }
        for number, (setup, trial) in enumerate(by_split, 1)
    ]


def _describe_protocol(method: AnyMethod, rounds: Sequence[Round], own: Mapping[str, Facts]) -> Facts:
    division, plan, trial, validation = rounds[0].division, rounds[0].plan, rounds[0].trial, None
    if plan.validation is not None:
        source = "part of train" if division.validation is None else "validation split"
        validation = {"source": source, "size": len(plan.validation), **own.get("validation", {})}
    selected, repeats = trial.best[trial.selected], len({each.plan.seed for each in rounds})
    return {
        "name": method.name,
        "seed": method.job.seed,
        **({"seeds": repeats, "shots": method.shots} if method.trains else {}),
        "validation": validation,
        "layer_choice": "on validation" if validation else "as the deepest, with no validation",
        **({"select": method.target.deciding.key} if "select" in method.options else {}),
        **({"folds": len(trial.fits)} if len(trial.fits) > 1 else {}),
        **method.supply.sampling,
        **method.describe(plan, selected),
        **selected.chosen,
        "test_crops": 1,
        "interval": f"{intervals.NAME} over {'items' if division.test.groups is None else 'groups'}",
        **own.get("protocol", {}),
    }
