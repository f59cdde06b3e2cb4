"""Classifies images or videos: plans the fits, extracts what they need, fits, and only then reads the test labels."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError
from cmc_eval.features import processes
from cmc_eval.features.extraction import Extractor, Readout
from cmc_eval.features.reader_choice import reader_for
from cmc_eval.features.reading import FrameSampling
from cmc_eval.probes.predictions import Predictions
from cmc_eval.probes.validation import SMALL_VALIDATION, draw_shots
from cmc_eval.results.record import Result
from cmc_eval.tasks.classification.examples import Examples, pooled_together, require_two_classes
from cmc_eval.tasks.classification.protocols.base import Plan, Protocol
from cmc_eval.tasks.classification.protocols.knn import NearestNeighbours
from cmc_eval.tasks.classification.protocols.logreg import LogisticRegression
from cmc_eval.tasks.classification.record import Outcome, Trial, build_result
from cmc_eval.tasks.job import Job
from cmc_eval.tasks.leakage import refuse_leakage
from cmc_eval.tasks.options import ProbeOptions
from cmc_eval.tasks.splits import split_roles

_FEW_SHOT_DRAWS = 5
_THREE_SPLITS = ("split1", "split2", "split3")


@dataclass(frozen=True)
class _Division:
    """One way to divide the data; the video sets have three."""

    train: Examples
    test: Examples
    validation: Examples | None


def classify(job: Job[ProbeOptions]) -> Result:
    options = job.options
    options.refuse(("num_labels", "ignore_index", "head"), f"to {job.facts.name}, which has labels and no masks")
    protocol, sampling, copies = _protocol(job), _sampling(job), _copies(job)
    encoder = _encoder(job, protocol)
    for data in copies:
        test = data[split_roles(data, job.facts.name).test]
        refuse_leakage(encoder, test, job.facts, train_dataset=data["train"], cache_dir=options.cache_dir)
    pooling = protocol.default_pooling if options.pooling == "default" else options.pooling
    readout = Readout(tuple(encoder.resolve_layers(options.layers)), pooling, options.last_blocks or 1)
    seeds = range(options.seed, options.seed + (options.seeds or (_FEW_SHOT_DRAWS if options.shots else 1)))
    with job.runtime.hosting(encoder), encoder.checked_frozen():
        reader = reader_for(encoder, job.facts, sampling, options.cache_dir)
        extractor = Extractor(encoder, readout, reader, job.runtime)
        with job.timed("loading"):
            divisions = _divisions(job, copies, extractor)
        work = [(plan, each.test) for each in divisions for plan in _plans(job, protocol, each, seeds)]
        with job.timed("extraction"):
            for plan, test in work:
                for examples in (*protocol.needs_features(plan), test):
                    examples.pool.extract(extractor)
        trials = []
        with job.timed("fitting"):
            for plan, test in work:
                run = partial(_fit_and_test, protocol, plan, test, extractor)
                trials.append(Trial(plan, test, run() if protocol.is_collective else processes.on_main(run)))
    return build_result(job, protocol, extractor, trials, [each.train for each in divisions])


def _protocol(job: Job[ProbeOptions]) -> Protocol:
    if job.options.protocol == "cmc":
        from cmc_eval.tasks.classification.protocols.cmc import AugmentedSgd  # imports Trainer, which takes seconds

        return AugmentedSgd(job)
    return NearestNeighbours(job) if job.options.protocol == "knn" else LogisticRegression(job)


def _sampling(job: Job[ProbeOptions]) -> FrameSampling | None:
    if job.facts.task == "video":
        return FrameSampling(**job.options.given(("frames", "clips")))
    job.options.refuse(("frames", "clips", "all_splits"), f"to {job.facts.name}, which holds no video")
    return None


def _copies(job: Job[ProbeOptions]) -> list[Any]:
    copies = [job.data]
    if job.options.all_splits:
        if job.dataset_source not in ("ucf101", "hmdb51"):
            raise InputError("--all-splits runs the three official splits of --dataset ucf101 or hmdb51. Name one.")
        job.options.refuse(["config"], "with --all-splits")
        copies += [job.load_data(config=config) for config in _THREE_SPLITS[1:]]
    for data in copies:
        split_roles(data, job.facts.name)
        require_two_classes(data, job.facts.class_names)
    return copies


def _encoder(job: Job[ProbeOptions], protocol: Protocol) -> FrozenEncoder:
    encoder = job.load_encoder(FrozenEncoder)
    if protocol.name == "cmc" and encoder.image_size is None:
        return encoder.with_preprocessing(replace(encoder.preprocessing, resize=256, crop=(224, 224)))
    return encoder


def _divisions(job: Job[ProbeOptions], copies: list[Any], extractor: Extractor) -> list[_Division]:
    divisions = []
    for data in copies:
        roles = split_roles(data, job.facts.name)
        train, test = (Examples.of_split(data[name], name, extractor) for name in (roles.train, roles.test))
        validation = (
            Examples.of_split(data[roles.validation], roles.validation, extractor) if roles.validation else None
        )
        divisions.append(_Division(train, test, validation))
        _note_oddities(job, train, test)
    if len(divisions) == 1:
        return divisions
    parts = pooled_together("all splits", [part for each in divisions for part in (each.train, each.test)])
    return [_Division(train, test, None) for train, test in zip(parts[::2], parts[1::2], strict=True)]


def _note_oddities(job: Job[ProbeOptions], train: Examples, test: Examples) -> None:
    if len(untrained := np.setdiff1d(test.labels, train.labels)):
        names = ", ".join(repr(job.facts.class_names[label]) for label in untrained[:10])
        job.note(f"{len(untrained)} classes have test items but no training items, so those count as wrong: {names}.")
    width = train.digests.shape[1]
    if copied := np.isin(test.digests.view(f"S{width}"), train.digests.view(f"S{width}")).sum():
        job.note(f"{copied} of the {len(test)} test items are exact copies of training items, which raises the score.")
    if train.groups is not None and test.groups is not None and len(both := np.intersect1d(train.groups, test.groups)):
        job.note(f"{len(both)} groups, such as {str(both[0])!r}, have items in both train and test.")


def _plans(job: Job[ProbeOptions], protocol: Protocol, division: _Division, seeds: range) -> list[Plan]:
    trains = [division.train] * len(seeds)
    if shots := job.options.shots:
        draws = [draw_shots(division.train.labels, shots, seed, job.facts.class_names) for seed in seeds]
        trains = [division.train.take(rows) for rows in draws]
        if not job.options.all_splits:  # whose pool is encoded whole
            trains = pooled_together("shots", trains)
    plans = [protocol.plan(train, division.validation, seed) for train, seed in zip(trains, seeds, strict=True)]
    if (held := plans[0].validation) is not None and len(held) < SMALL_VALIDATION:
        job.note(f"Only {len(held)} items validate, so the choices made on them are noisy.")
    return plans


def _fit_and_test(protocol: Protocol, plan: Plan, test: Examples, extractor: Extractor) -> Outcome:
    fits = protocol.fit(plan, extractor)
    merits = {layer: fit.validation.merit if fit.validation else () for layer, fit in fits.items()}
    selected = max(reversed(merits), key=merits.__getitem__)  # of equals, the deepest
    known, linear = np.unique(plan.train.labels), fits[selected].linear
    return Outcome(
        selected,
        validated={layer: fit.validation.scores if fit.validation else {} for layer, fit in fits.items()},
        chosen={layer: fit.chosen for layer, fit in fits.items()},
        tested={
            layer: Predictions.of(fit.logits(test.features(layer)), test.labels, known) for layer, fit in fits.items()
        },
        linear=linear.cpu() if linear else None,
    )
