"""Segmentation: checks the masks, caches the maps, trains and chooses heads, and only then scores the test split."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np

from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError
from cmc_eval.features import processes
from cmc_eval.features.extraction import Readout
from cmc_eval.features.maps import MapExtractor
from cmc_eval.probes.segmentation_config import check_head
from cmc_eval.probes.segmentation_probe import SegmentationProbe
from cmc_eval.probes.validation import SMALL_VALIDATION, TooLittleDataError, split_for_validation
from cmc_eval.registration import register_models
from cmc_eval.results.record import Result
from cmc_eval.tasks.job import Job
from cmc_eval.tasks.leakage import refuse_leakage
from cmc_eval.tasks.options import ProbeOptions
from cmc_eval.tasks.segmentation.frames import CheckedSplit, Frames, mask_classes
from cmc_eval.tasks.segmentation.record import Trial, build_result
from cmc_eval.tasks.segmentation.scoring import count_pixels
from cmc_eval.tasks.segmentation.training import Schedule, train_heads
from cmc_eval.tasks.splits import split_roles

_Division = tuple[np.ndarray, np.ndarray | None]  # the rows of train that fit, and those that validate


def segment(job: Job[ProbeOptions]) -> Result:
    options = job.options
    options.refuse(("protocol", "pooling", "l2", "shots", "frames", "clips", "all_splits"), "to segmentation")
    head = "linear" if options.head is None else options.head
    check_head(head)
    schedule, roles = Schedule.of(head, options), split_roles(job.data, job.facts.name)
    names, rules = mask_classes(job)
    with job.timed("loading"):
        used = filter(None, (roles.train, roles.validation, roles.test))
        splits = {name: CheckedSplit.of(job.data[name], name, rules) for name in used}
    _check_classes(job, splits[roles.train], splits[roles.test], names)
    encoder = _encoder(job)
    refuse_leakage(
        encoder, job.data[roles.test], job.facts, train_dataset=job.data[roles.train], cache_dir=options.cache_dir
    )
    register_models()
    seeds = range(options.seed, options.seed + (options.seeds or 1))
    with job.runtime.hosting(encoder), encoder.checked_frozen():
        new_probe = partial(
            SegmentationProbe.from_encoder,
            encoder,
            names,
            head=head,
            ignore_index=rules.ignore_index,
            learning_rates=schedule.learning_rates,
            **options.given(("layers", "last_blocks", "image_size")),
        )
        probes = [new_probe(seed=seed) for seed in seeds]
        extractor = _extractor(job, probes[0])
        with job.timed("loading"):
            digests = {name: extractor.digests(split.dataset) for name, split in splits.items()}
        _note_copies(job, digests[roles.train], digests[roles.test])
        train = splits[roles.train]
        divisions = [_divide(job, schedule, train, digests[train.name], seed) for seed in seeds if not roles.validation]
        frames = {}
        with job.timed("extraction"):
            for name, split in splits.items():
                maps = extractor.extract_maps(split.dataset, name, digests[name], split.sizes)
                frames[name] = Frames(split, maps, np.arange(len(split.dataset)))
        trials = []
        for number, probe in enumerate(probes):
            fitting, validation = frames[roles.train], frames.get(roles.validation or "")
            if divisions:
                kept, held = divisions[number]
                fitting, validation = fitting.take(kept), None if held is None else fitting.take(held)
            trials.append(_fit_and_test(job, probe, schedule, fitting, validation, frames[roles.test]))
        result = build_result(job, schedule, trials, digests)
    result.probe.to(encoder.device)
    return result


def _encoder(job: Job[ProbeOptions]) -> FrozenEncoder:
    try:
        return job.load_encoder()
    except InputError:
        if job.options.image_size is None:
            raise
    # Some refuse a size that their patches do not divide, which is rounded later. Other faults show again here.
    at_own_size = copy.copy(job)
    at_own_size.options = replace(job.options, image_size=None)
    return at_own_size.load_encoder()


def _extractor(job: Job[ProbeOptions], probe: SegmentationProbe) -> MapExtractor:
    reader = probe.reader(job.facts)
    size = reader.preprocessing.resize
    if not isinstance(size, int):
        job.note(f"The encoder takes one shape only, so every image is squeezed to {size[0]} x {size[1]} pixels.")
    elif job.options.image_size not in (None, size):
        job.note(f"The short side is {size} pixels, not {job.options.image_size}, so that whole patches cover it.")
    return MapExtractor(probe.encoder, Readout(tuple(probe.layers)), reader, job.runtime)


def _check_classes(job: Job[ProbeOptions], train: CheckedSplit, test: CheckedSplit, names: list[str]) -> None:
    trained, tested = train.has_class.any(axis=0), test.has_class.any(axis=0)
    if trained.sum() < 2:
        raise InputError(
            f"The train masks hold one class only, {names[trained.argmax()]!r}. A probe needs two or more."
        )
    if len(untrained := np.flatnonzero(tested & ~trained)):
        listed = ", ".join(repr(names[label]) for label in untrained[:10])
        job.note(
            f"{len(untrained)} classes have test pixels but no training pixels, so those count as wrong: {listed}."
        )


def _note_copies(job: Job[ProbeOptions], train: np.ndarray, test: np.ndarray) -> None:
    known = {digest.tobytes() for digest in train}
    if copied := sum(digest.tobytes() in known for digest in test):
        job.note(f"{copied} of the {len(test)} test images are copies of training images, which raises the score.")


def _divide(
    job: Job[ProbeOptions], schedule: Schedule, train: CheckedSplit, digests: np.ndarray, seed: int
) -> _Division:
    """Copies of one image stay on one side, and images without a labelled pixel never validate."""
    _, first, copy_of = np.unique(digests, axis=0, return_index=True, return_inverse=True)
    every_row, labelled = np.arange(len(digests)), np.flatnonzero(train.has_class.any(axis=1))
    try:
        held = labelled[split_for_validation(np.zeros(len(labelled)), first[copy_of.ravel()][labelled], seed)[1]]
    except TooLittleDataError:
        if len(schedule.learning_rates) > 1:
            raise InputError(
                f"The training set is too small to validate on: {len(labelled)} labelled images. Fix the rate with "
                f"--learning-rates {schedule.learning_rates[1]:g}, which needs no validation, or add data."
            ) from None
        job.note("The training set is too small to validate on, so the last epoch and the deepest layer are kept.")
        return every_row, None
    return np.setdiff1d(every_row, held), held


def _fit_and_test(
    job: Job[ProbeOptions],
    probe: SegmentationProbe,
    schedule: Schedule,
    fitting: Frames,
    validation: Frames | None,
    test: Frames,
) -> Trial:
    if validation is not None and len(validation) < SMALL_VALIDATION:
        job.note(f"Only {len(validation)} images validate, so the choices made on them are noisy.")
    with job.timed("fitting"):
        kept = train_heads(job, probe, schedule, fitting, validation)
    heads = [each.index for each in kept.values()]
    with job.timed("scoring"):
        validated, selected = {}, list(kept)[-1]
        if validation is not None:
            counts = processes.on_main(lambda: count_pixels(probe, validation, heads))
            validated = dict(zip(kept, counts, strict=True))
            selected = max(reversed(validated), key=lambda layer: validated[layer].merit)  # of equals, the deepest
        tested = dict(zip(kept, processes.on_main(lambda: count_pixels(probe, test, heads)), strict=True))
    return Trial(probe, fitting, validation, test, kept, validated, selected, tested)
