"""Turns the trials of a classification run into its Result."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from cmc_eval.features.extraction import Extractor
from cmc_eval.probes.logreg import LinearFit
from cmc_eval.probes.predictions import TOP_KS, Predictions
from cmc_eval.results.record import Result
from cmc_eval.results.tally import BOOTSTRAP_DRAWS, Tally
from cmc_eval.tasks.classification.examples import Examples
from cmc_eval.tasks.classification.protocols.base import Plan, Protocol
from cmc_eval.tasks.classification.report import classification_sections
from cmc_eval.tasks.job import Job, describe_encoder, describe_spread
from cmc_eval.tasks.options import ProbeOptions


@dataclass(frozen=True)
class Outcome:
    """What one fit came to, by layer."""

    selected: str
    validated: dict[str, dict[str, float]]
    chosen: dict[str, dict[str, Any]]
    tested: dict[str, Predictions]
    linear: LinearFit | None

    @property
    def predictions(self) -> Predictions:
        return self.tested[self.selected]


@dataclass(frozen=True)
class Trial:
    plan: Plan
    test: Examples
    outcome: Outcome


def build_result(
    job: Job[ProbeOptions],
    protocol: Protocol,
    extractor: Extractor,
    trials: Sequence[Trial],
    trains: Sequence[Examples],
) -> Result:
    """Scores are means over splits and few-shot draws. Further seeds add a spread and change nothing else."""
    options, first = job.options, trials[0]
    seeds = list(dict.fromkeys(trial.plan.seed for trial in trials))
    by_seed = [[trial for trial in trials if trial.plan.seed == seed] for seed in seeds]
    counted = trials if options.shots else by_seed[0]
    tests = [trial.test for trial in by_seed[0]]
    tallies = _tallies(counted)
    found = first.outcome.predictions
    details: dict[str, Any] = {"class_names": list(job.facts.class_names), "tied": int(found.tied.sum())}
    dataset = job.describe_dataset(
        [array for train in trains for array in (train.digests, train.labels)],
        [array for test in tests for array in (test.digests, test.labels, group_numbers(test))],
        classes=protocol.classes,
    )
    if options.all_splits:
        details["splits"] = [_split_summary(number, trial) for number, trial in enumerate(by_seed[0], 1)]
        dataset["config"] = "mean of 3 splits"
        each = ", ".join(
            f"{100 * s['scores']['top1_accuracy']:.2f} at {s['selected_layer']}" for s in details["splits"]
        )
        job.notes.append(
            "Scores are means over the three splits, each at the layer that its own validation selected "
            f"(top-1 {each}). Sizes, chosen settings, pictures and the saved probe are those of split 1."
        )
    outcomes = {
        "label": first.test.labels,
        "prediction": found.predicted,
        "rank": found.ranks,
        "confidence": found.confidence,
    }
    return job.result(
        encoder=describe_encoder(extractor.encoder),
        dataset=dataset,
        protocol=_describe_protocol(job, protocol, extractor, first, len(seeds), tallies["top1_accuracy"]),
        layers=[_describe_layer(layer, counted, extractor) for layer in extractor.readout.layers],
        selected_layer=first.outcome.selected,
        **_scored(tallies, "scores"),
        spread=describe_spread(
            "draws" if options.shots else "seeds", seeds, [_scores(_tallies(each)) for each in by_seed]
        ),
        details=details,
        tallies=tallies,
        outcomes=outcomes if first.test.groups is None else {**outcomes, "group": first.test.groups},
        probe=_linear_probe(job, extractor, first.outcome),
        sections=classification_sections(first.test.as_dataset(), first.test.labels, found, job.facts.class_names),
    )


def group_numbers(test: Examples) -> np.ndarray:
    return np.unique(test.rows if test.groups is None else test.groups, return_inverse=True)[1].astype(np.int64)


def _tallies(trials: Sequence[Trial], layer: str | None = None) -> dict[str, Tally]:
    """At `layer`, or at each trial's selected one. A group that several splits test is one unit of them all."""
    names = [trial.test.rows if trial.test.groups is None else trial.test.groups for trial in trials]
    every_unit = np.unique(np.concatenate(names))
    units = [np.searchsorted(every_unit, each) for each in names]
    ranks = [trial.outcome.tested[layer or trial.outcome.selected].ranks for trial in trials]
    return {
        key: Tally.mean_of([Tally.of_items(r < k, u, len(every_unit)) for r, u in zip(ranks, units, strict=True)])
        for key, k in TOP_KS.items()
    }


def _scores(tallies: dict[str, Tally]) -> dict[str, float]:
    return {key: tally.score for key, tally in tallies.items()}


def _scored(tallies: dict[str, Tally], name: str) -> dict[str, Any]:
    return {name: _scores(tallies), "intervals": {key: tally.interval() for key, tally in tallies.items()}}


def _describe_layer(layer: str, trials: Sequence[Trial], extractor: Extractor) -> dict[str, Any]:
    validated = [trial.outcome.validated[layer] for trial in trials if trial.outcome.validated[layer]]
    return {
        "name": layer,
        "validation": {key: float(np.mean([each[key] for each in validated])) for key in TOP_KS} if validated else {},
        **_scored(_tallies(trials, layer), "test"),
        "chosen": trials[0].outcome.chosen[layer],
        "pooling": extractor.encoder.pooling_used(layer, extractor.readout.pooling),
        "dimensions": trials[0].test.features(layer).shape[1],
    }


def _describe_protocol(
    job: Job[ProbeOptions], protocol: Protocol, extractor: Extractor, first: Trial, seeds: int, tally: Tally
) -> dict[str, Any]:
    plan, selected, sampling = first.plan, first.outcome.selected, extractor.reader.sampling
    validation = None
    if plan.validation is not None:
        source = "validation split" if plan.fitting is plan.train else "part of train"
        validation = {"source": source, "size": len(plan.validation)}
    units = "items" if first.test.groups is None else "groups"
    return {
        "name": protocol.name,
        "seed": job.options.seed,
        "seeds": seeds,
        "shots": job.options.shots,
        "pooling": extractor.encoder.pooling_used(selected, extractor.readout.pooling),
        "last_blocks": extractor.readout.last_blocks,
        **(asdict(sampling) if sampling else {}),
        **protocol.describe(extractor),
        **first.outcome.chosen[selected],
        "validation": validation,
        "layer_choice": "on validation" if validation else "as the deepest, with no validation",
        "test_crops": 1,
        "interval": "Wilson" if tally.method == "wilson" else f"bootstrap of {BOOTSTRAP_DRAWS} over {units}",
    }


def _split_summary(number: int, trial: Trial) -> dict[str, Any]:
    outcome = trial.outcome
    return {
        "split": number,
        "train_size": len(trial.plan.train),
        "test_size": len(trial.test),
        "selected_layer": outcome.selected,
        "chosen": outcome.chosen[outcome.selected],
        "scores": outcome.predictions.scores,
    }


def _linear_probe(job: Job[ProbeOptions], extractor: Extractor, outcome: Outcome) -> Any:
    if outcome.linear is None:
        return None
    from cmc_eval.probes.linear_probe import LinearProbe
    from cmc_eval.registration import register_models

    register_models()
    readout = extractor.readout
    probe = LinearProbe.from_encoder(
        extractor.encoder,
        job.facts.class_names,
        layers=[outcome.selected],
        pooling=readout.pooling,
        last_blocks=readout.last_blocks,
    )
    probe.heads[0].restore(outcome.linear)
    if sampling := extractor.reader.sampling:
        probe.config.update(asdict(sampling))
    return probe.eval()
