"""Zero-shot classification: each item goes to the class whose prompts it is nearest to."""

from dataclasses import asdict

import numpy as np

from cmc_eval.encoders.image_text import EMBEDDING
from cmc_eval.errors import InputError
from cmc_eval.features.reading import FrameSampling
from cmc_eval.probes.predictions import TOP_KS, Predictions
from cmc_eval.results.record import Result
from cmc_eval.results.tally import BOOTSTRAP_DRAWS, Tally
from cmc_eval.tasks.classification.examples import Examples
from cmc_eval.tasks.classification.record import group_numbers
from cmc_eval.tasks.classification.report import classification_sections
from cmc_eval.tasks.job import Job
from cmc_eval.tasks.retrieval.prompts import prompts_for, read_class_names, read_templates
from cmc_eval.tasks.retrieval.setup import (
    RetrieveOptions,
    embed_texts,
    embedding_result,
    hosted_towers,
    logit_scale,
    scored_split,
)


def classify_zero_shot(job: Job[RetrieveOptions]) -> Result:
    split, sampling = scored_split(job), _sampling(job)
    names, templates = _names(job), read_templates(job.options.templates)
    with hosted_towers(job, sampling) as extractor:
        with job.timed("loading"):
            test = Examples.of_split(job.data[split], split, extractor)
        with job.timed("extraction"):
            prompts = embed_texts(job, extractor, prompts_for(names, templates), "prompts")
            test.pool.extract(extractor)
    # Classes with equal prompts share a column, so that they tie exactly.
    classes, columns = np.unique(prompts.reshape(len(names), len(templates), -1).mean(1), axis=0, return_inverse=True)
    columns = columns.ravel()
    if len(classes) < len(names):
        first, second = np.flatnonzero(columns == np.bincount(columns).argmax())[:2]
        job.note(
            f"The text tower cannot tell some classes apart, such as {job.facts.class_names[first]!r} and "
            f"{job.facts.class_names[second]!r}, so the first always wins. Give distinct --class-names."
        )
    cosines = _unit(test.features(EMBEDDING)[:]) @ _unit(classes).T
    found = Predictions.of(logit_scale(extractor) * cosines[:, columns], test.labels)
    units = group_numbers(test)
    tallies = {key: Tally.of_items(found.ranks < k, units) for key, k in TOP_KS.items()}
    is_wilson = tallies["top1_accuracy"].method == "wilson"
    outcomes = {"label": test.labels, "prediction": found.predicted, "rank": found.ranks}
    return embedding_result(
        job,
        extractor,
        tallies,
        {
            "name": "zero-shot",
            "split": split,
            "templates": templates,
            **(asdict(sampling) if sampling else {}),
            "interval": "Wilson" if is_wilson else f"bootstrap of {BOOTSTRAP_DRAWS} over groups",
        },
        dataset=job.describe_dataset([], [test.digests, test.labels, units], classes=len(names)),
        details={"class_names": list(job.facts.class_names), "prompt_names": names, "tied": int(found.tied.sum())},
        outcomes=outcomes | {"confidence": found.confidence} | ({} if test.groups is None else {"group": test.groups}),
        sections=classification_sections(test.as_dataset(), test.labels, found, job.facts.class_names),
    )


def _sampling(job: Job[RetrieveOptions]) -> FrameSampling | None:
    if job.facts.task == "video":
        return FrameSampling(**job.options.given(["frames"]))
    job.options.refuse(["frames"], f"to {job.facts.name}, which holds no video")
    return None


def _names(job: Job[RetrieveOptions]) -> list[str]:
    if len(job.facts.class_names) < 2:
        raise InputError(f"{job.facts.name} has one class only. Zero-shot classification needs two or more.")
    names = read_class_names(job.options.class_names, job.facts.class_names)
    if job.options.class_names is None and all(name.isdecimal() for name in names):
        job.note("The classes are named by numbers. Unless those are what the images show, give --class-names.")
    return names


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
