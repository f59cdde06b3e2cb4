"""Method: how a predictor is fitted. It offers candidates, and a Ballot keeps those that validation likes best."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from cmc_eval.core.runtime.processes import Processes
from cmc_eval.data.draws import draw_shots
from cmc_eval.data.examples import Examples
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.features.extraction import Extractor, Readout
from cmc_eval.features.reader_choice import reader_for
from cmc_eval.job import Job
from cmc_eval.methods.supply import FromArrays, FromEncoder
from cmc_eval.targets.base import Facts, Merit, Target

if TYPE_CHECKING:
    from cmc_eval.models.probe_model import ProbeModel

TargetType = TypeVar("TargetType", bound=Target[Any])


@dataclass(frozen=True)
class Plan:
    """One fit. Candidates learn from `fitting` and are judged on `validation`; with none, nothing is chosen."""

    train: Examples
    seed: int
    fitting: Examples
    validation: Examples | None = None


@dataclass(frozen=True)
class Candidate:
    layer: str
    chosen: Facts  # the settings that tell it from its rivals
    predict: Callable[[Examples], object]  # gives what the target judges
    head: object = None  # what `Method.probe` needs of it

    def __getstate__(self) -> dict[str, object]:
        """Other processes are told what was chosen, and never asked to predict."""
        return vars(self) | {"predict": None}


class Ballot:
    """Keeps each layer's best candidate on validation: the first of equals, or with no validation the last."""

    def __init__(self, target: Target[Any], plan: Plan, processes: Processes) -> None:
        self._target, self._plan, self._processes = target, plan, processes
        self._merits: dict[str, Merit] = {}
        self.best: dict[str, Candidate] = {}
        self.diverged: set[str] = set()

    def judge(self, *candidates: Candidate) -> Sequence[Merit | None]:
        """Their merits on validation, with no part in the choice."""
        held = self._plan.validation
        assert held is not None

        def judged() -> list[Merit | None]:
            predictions = [candidate.predict(held.without_truth()) for candidate in candidates]
            return self._target.merits(held, predictions, self._plan.fitting)

        return self._processes.on_main(judged)

    def offer(self, *candidates: Candidate) -> Sequence[Merit | None]:
        if self._plan.validation is None:
            self.best |= {candidate.layer: candidate for candidate in candidates}
            return [None] * len(candidates)
        merits = self.judge(*candidates)
        for candidate, merit in zip(candidates, merits, strict=True):
            if merit is None:
                rate = candidate.chosen.get("learning_rate")
                self.diverged.add(candidate.layer + (f" at rate {rate:g}" if rate else ""))
            elif candidate.layer not in self.best or merit > self._merits[candidate.layer]:
                self.best[candidate.layer], self._merits[candidate.layer] = candidate, merit
        return merits


class Method(ABC, Generic[TargetType]):
    """By default it reads one vector per item from each of the layers asked."""

    name: str
    trains = True  # otherwise it needs no train split
    is_collective = False  # whether every process takes part in a fit; otherwise the main one does it alone
    reads_vectors = True  # and so can take precomputed features
    default_pooling = "default"

    def __init__(self, job: Job, target: TargetType) -> None:
        self.job, self.options, self.target = job, job.options, target

    @property
    def fix(self) -> str | None:
        """How the user can spare it validation. None: with the options given it has nothing to choose but the layer."""
        return None

    @abstractmethod
    def propose(self, plan: Plan, ballot: Ballot) -> None:
        """Fit on `plan.fitting`, and offer at least one candidate for each of `self.layers`."""

    @property
    def shots(self) -> int | None:
        """The items per class of a few-shot run."""
        return self.options.get("shots")

    def draws(self, train: Examples, seeds: range) -> list[np.ndarray]:
        """For each of `seeds`, which of the examples a few-shot run trains on."""
        members, units = self.target.members(train), train.units
        return [draw_shots(members, units, self.shots or 0, seed) for seed in seeds]

    def finish(self) -> None:
        """The run has been saved, so what was kept to resume it can go."""

    def refit(self, plan: Plan, best: Candidate) -> Candidate:
        """What is scored on test, given a layer's best candidate."""
        return best

    def fitted_on(self, plan: Plan) -> Examples:
        """The examples that the scored predictor has learnt from."""
        return plan.train

    def needs(self, plan: Plan) -> list[Examples]:
        """The examples whose features it reads, besides those that validate."""
        return [plan.train]

    def describe(self, plan: Plan, selected: Candidate) -> Facts:
        """Its settings, for the record's `protocol`."""
        return {"pooling": self.supply.pooling(selected.layer), "last_blocks": self.supply.last_blocks}

    def describe_layer(self, best: Candidate, test: Examples) -> Facts:
        return {"pooling": self.supply.pooling(best.layer), "dimensions": test.features(best.layer).shape[1]}

    def describe_encoder(self) -> Facts:
        return {"preprocessing": self.encoder.preprocessing.to_dict()}

    def details(self) -> Facts:
        return {}

    def probe(self, selected: Candidate) -> "ProbeModel | None":
        """The model that the run saves."""
        return None

    @cached_property
    def encoder(self) -> FrozenEncoder:
        return self.job.load_encoder(FrozenEncoder, self.options.get("image_size"))

    @cached_property
    def extractor(self) -> Extractor:
        options, job = self.options, self.job
        readout = Readout(self.layers, options.get("pooling", self.default_pooling), options.get("last_blocks") or 1)
        reader = reader_for(
            self.encoder, job.facts, options.get("frames"), options.get("clips") or 1, job.runtime.cache_dir
        )
        return Extractor(self.encoder, readout, reader, job.runtime)

    @cached_property
    def layers(self) -> tuple[str, ...]:
        """Those that it chooses among, shallow to deep."""
        return tuple((self.job.arrays or self.encoder).resolve_layers(self.options.get("layers", "last")))

    @cached_property
    def supply(self) -> FromEncoder | FromArrays:
        if self.job.arrays and self.reads_vectors:
            return FromArrays(self.job.arrays, self.layers)
        return FromEncoder(self.extractor, self.describe_encoder())


AnyMethod = Method[Target[Any]]
