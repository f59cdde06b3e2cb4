"""What a protocol is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmc_eval.features.extraction import Extractor
from cmc_eval.probes.logreg import LinearFit
from cmc_eval.probes.predictions import Predictions
from cmc_eval.probes.validation import split_for_validation
from cmc_eval.tasks.classification.examples import Examples
from cmc_eval.tasks.job import Job
from cmc_eval.tasks.options import ProbeOptions


@dataclass(frozen=True)
class Plan:
    """One fit. Choices are made by fitting on `fitting` and scoring `validation`; with neither, none is made."""

    train: Examples
    seed: int
    fitting: Examples | None = None
    validation: Examples | None = None


@dataclass(frozen=True)
class LayerFit:
    logits: Callable[[Any], np.ndarray]  # from features, a column for every class
    validation: Predictions | None
    chosen: dict[str, Any]
    linear: LinearFit | None = None


class Protocol(ABC):
    name: str
    default_pooling = "default"
    # Whether every process takes part in `fit`; otherwise the main one does it alone.
    is_collective = False

    def __init__(self, job: Job[ProbeOptions]) -> None:
        job.options.refuse_misfits(self.name)
        self.job, self.options = job, job.options
        self.classes = len(job.facts.class_names)

    def plan(self, train: Examples, validation: Examples | None, seed: int) -> Plan:
        if self.options.shots:
            return Plan(train, seed)
        if validation is not None:
            return Plan(train, seed, train, validation)
        fix = "Fix the L2 strength with --l2" if self.name == "logreg" else "Use --protocol logreg with --l2"
        kept, held = split_for_validation(train.labels, train.groups, seed, fix)
        return Plan(train, seed, train.take(kept), train.take(held))

    def needs_features(self, plan: Plan) -> list[Examples]:
        return [plan.train] if plan.validation is None else [plan.train, plan.validation]

    @abstractmethod
    def fit(self, plan: Plan, extractor: Extractor) -> dict[str, LayerFit]:
        """A classifier for each of the extractor's layers."""

    @abstractmethod
    def describe(self, extractor: Extractor) -> dict[str, Any]:
        """Its settings, for the record."""
