"""From a run's trials to its Result."""

import importlib.metadata
import platform
import statistics
import time
from collections.abc import Mapping, Sequence
from functools import partial

from cmc_eval.evaluation.recording_extras import (
    describe_folds,
    describe_fractions,
    describe_test_set,
    fingerprint,
    mean_tallies,
    scored,
)
from cmc_eval.evaluation.rounds import Round
from cmc_eval.evaluation.test_sets import FurtherSet
from cmc_eval.evaluation.trial import Fold, out_of_fold
from cmc_eval.findings import caveat, info, report
from cmc_eval.methods.base import AnyMethod
from cmc_eval.results import intervals
from cmc_eval.results.result import Result
from cmc_eval.results.tally import Tally
from cmc_eval.splits.divisions import Division
from cmc_eval.splits.examples import shared_units
from cmc_eval.targets.base import Facts, mean_scores
from cmc_eval.version import __version__

_LIBRARIES = ("torch", "transformers", "timm", "datasets", "numpy", "pillow")


def build_result(method: AnyMethod, every: Sequence[Round], further: Mapping[str, FurtherSet]) -> Result:
    """Scores are means over splits and few-shot draws. Further seeds add a spread and change nothing else."""
    rounds = [each for each in every if each.setup.fraction is None]
    job, target, division, trial = method.job, method.target, rounds[0].division, rounds[0].trial
    by_split = [each for each in rounds if each.plan.seed == job.seed]
    counted = rounds if method.shots else by_split
    layers = [
        {
            "name": layer,
            "validation": mean_scores([found for each in counted if (found := each.trial.validated(layer))]),
            **scored(
                method, mean_tallies([(each.trial.tested[layer], each.division.test) for each in counted]), "test"
            ),
            "chosen": best.chosen,
            **method.describe_layer(best, division.test),
        }
        for layer, best in trial.best.items()
    ]
    tallies = mean_tallies([(each.trial.outcome, each.division.test) for each in counted])
    own, final, baseline = (
        target.describe(division.test, trial.outcome),
        scored(method, tallies),
        _baseline(method, by_split),
    )
    kinds = {kind.key: kind.to_dict() for kind in target.scores}
    details = {**own.get("details", {}), **method.details(), "baseline": baseline, "score_kinds": kinds}
    details["default_pooling"] = "pooling" not in job.options and not job.arrays
    dataset = _describe_dataset(method, [each.division for each in by_split]) | own.get("dataset", {})
    outcomes = {**trial.outcome.items, "unit": shared_units([each.division.test for each in by_split])[0]}
    outcomes |= {} if division.test.groups is None else {"group": division.test.groups}
    if len(by_split) > 1:
        details["splits"], dataset["config"] = _describe_splits(method, by_split), f"mean of {len(by_split)} splits"
    if len(trial.fits) > 1:
        details["folds"], outcomes["fold"] = describe_folds(method, rounds[0])
    if len(rounds) < len(every):
        details["fractions"] = describe_fractions(method, every[len(rounds) :])
    elsewhere = {name: describe_test_set(method, name, each, counted) for name, each in further.items()}
    if elsewhere:
        details["test_sets"] = {name: described for name, (described, _) in elsewhere.items()}
    _note_doubts(method, tallies, final["intervals"], baseline)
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
        tallies=tallies
        | {f"{name}/{key}": each for name, (_, found) in elsewhere.items() for key, each in found.items()},
        outcomes=outcomes,
        probe=probe,
        sections=trial.sections,
    )


def _baseline(method: AnyMethod, by_split: Sequence[Round]) -> dict[str, float]:
    """Where nothing is trained, the constant is learnt from the scored split itself."""
    target = method.target

    def judged(division: Division, folds: Sequence[Fold]) -> dict[str, float]:
        taught = division.train or division.test
        constants = [partial(target.baseline, fold.plan.train if len(folds) > 1 else taught) for fold in folds]
        return target.judge(division.test, out_of_fold(folds, constants)(division.test), taught).scores

    with method.job.timed("scoring"):
        return method.job.runtime.processes.on_main(
            lambda: mean_scores([judged(each.division, each.setup.folds) for each in by_split])
        )


def _note_doubts(
    method: AnyMethod, tallies: Mapping[str, Tally], bounds: Mapping[str, list[float]], baseline: Mapping[str, float]
) -> None:
    main = method.target.scores[0]
    if min(main.sign * bound for bound in bounds[main.key]) <= main.sign * baseline[main.key]:
        report(
            caveat(
                "near_baseline",
                "The score is no better than the baseline, within its interval: the best constant answer has "
                f"{main.label} of "
                f"{main.show(baseline[main.key])}{'' if main.is_percent else f' {main.unit}'.rstrip()}.",
            )
        )
    doubts = {kind.label: tallies[kind.key].doubt(kind.bounds) for kind in method.target.scores}
    for doubt in dict.fromkeys(filter(None, doubts.values())):
        labels = ", ".join(label for label in doubts if doubts[label] == doubt)
        report(
            caveat(
                "no_interval",
                f"No reliable interval can be given for {labels}, as {doubt}. The one shown may be too narrow.",
            )
        )


def _spread(method: AnyMethod, rounds: Sequence[Round]) -> Facts | None:
    """Each seed's scores, with their mean and their sample standard deviation."""
    seeds, over = dict.fromkeys(each.plan.seed for each in rounds), "draws" if method.shots else "seeds"
    if len(seeds) < 2:
        return None
    runs = {
        seed: mean_scores([each.trial.outcome.scores for each in rounds if each.plan.seed == seed]) for seed in seeds
    }
    columns = {kind.key: [scores[kind.key] for scores in runs.values()] for kind in method.target.scores}
    deviations = {key: statistics.stdev(values) for key, values in columns.items()}
    if not any(deviations.values()):
        report(
            info(
                "no_spread",
                f"Nothing varies over the {len(seeds)} {over}: all gave the same scores, so there is no spread to "
                "report.",
            )
        )
    return {
        "over": over,
        "runs": [{"seed": seed, "scores": scores} for seed, scores in runs.items()],
        "mean": {key: statistics.fmean(values) for key, values in columns.items()},
        "std": deviations,
    }


def _describe_dataset(method: AnyMethod, divisions: Sequence[Division]) -> Facts:
    facts, identity = method.job.facts, method.target.identity
    train = [array for each in divisions if len(each.train) for array in identity(each.train, False)]
    test = [array for each in divisions for array in identity(each.test, True)]
    return {
        "name": facts.name,
        "config": facts.config,
        "fingerprint": fingerprint([*train, *test]),
        "test_fingerprint": fingerprint(test),
        "train_size": len(divisions[0].train),
        "test_size": len(divisions[0].test),
        "partial": facts.partial,
        "read": method.job.read,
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
            "train_size": len(setup.folds[0].plan.train),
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
