"""Method: an estimator. It is given features and the truth that it may fit on, and offers candidates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from cmc_eval.core.options.groups import Options
from cmc_eval.core.record_parts import Params
from cmc_eval.data.draws import draw_shots
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError
from cmc_eval.methods.feature_request import FeatureRequest, request_pooled
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import TrainingSet
from cmc_eval.targets.base import Target, ValidationScore

if TYPE_CHECKING:
    from cmc_eval.models.probe_model import ProbeModel

TargetType = TypeVar("TargetType", bound=Target[Any])


class Method(ABC, Generic[TargetType]):
    """How a predictor is fitted. A subclass sets `name` and `kinds`, and has `fit`.

    By default it reads one vector for each item from each layer, and so also runs on precomputed features.
    """

    name: str
    kinds: ClassVar[tuple[str, ...]] = ("class",)  # of the targets that it can fit
    gives_probabilities = False  # whether a softmax, or for tags a sigmoid, makes probabilities of its predictions
    tag_threshold: ClassVar[float] = 0.0  # the output above which it predicts a tag
    tunes_penalty: bool = False  # whether its candidates differ in how far their outputs are shrunk
    takes_unknown_tags: ClassVar[bool] = False  # whether it leaves out the cells that are NaN in the truth of tags
    refits: ClassVar[bool] = True  # whether the best candidate is fitted again with the validation items added

    trains: ClassVar[bool] = True  # otherwise it needs no train split
    reads_vectors: ClassVar[bool] = True  # and so can take precomputed features
    reads_bags: ClassVar[bool] = False  # with `--bags`, each row is then a bag's (items, D) array and not its mean
    reads_stored_features: ClassVar[bool] = True  # otherwise it encodes its training items itself
    is_collective: ClassVar[bool] = False  # whether every process takes part in a fit, and not the main one alone
    keeps_checkpoints: ClassVar[bool] = False  # see `TrainingSet.checkpoint_dir`
    is_published_protocol: ClassVar[bool] = False  # so that a given split is used as it is, overlap and all
    encoder_class: ClassVar[type[FrozenEncoder]] = FrozenEncoder

    def __init__(self, target: TargetType, options: Options) -> None:
        self.target = target
        self.options = options

    # Fitting

    @abstractmethod
    def fit(self, train: TrainingSet, selection: Selection) -> None:
        """Fit on `train`, and offer `selection` at least one candidate for each of `train.layers`."""

    def refit(self, train: TrainingSet, best: Candidate) -> Candidate:
        """Return `best` fitted again, on a training set that now holds the validation items too.

        This fits all the layer's candidates again, and keeps the one with the same `params`.
        """

        def has_same_params(candidates: Sequence[Candidate]) -> list[ValidationScore]:
            return [ValidationScore(float(candidate.params == best.params)) for candidate in candidates]

        selection = Selection(has_same_params)
        self.fit(replace(train, layers=(best.layer,)), selection)
        refitted = selection.best.get(best.layer)
        if refitted is None or refitted.params != best.params:
            raise InputError(
                f"On all the training items, {self.name} offers no candidate with the selected {best.params}. "
                "Give it a method refit(train, best), or set refits = False."
            )
        return refitted

    @property
    def how_to_skip_validation(self) -> str | None:
        """The advice with which too little data is refused. With None, it runs untuned and gets a caveat."""
        return None

    @property
    def shots(self) -> int | None:
        """The items per class of a few-shot run."""
        return self.options.get("shots")

    def draw_shots(
        self, class_members: Sequence[tuple[str, np.ndarray]], groups: np.ndarray, seeds: range
    ) -> list[np.ndarray]:
        """Return, for each seed, the indices of the training items that a few-shot run learns from."""
        return [draw_shots(class_members, groups, self.shots or 0, seed) for seed in seeds]

    # Features

    def request_features(self, encoder: FrozenEncoder) -> FeatureRequest:
        return request_pooled(encoder, self.target.dataset, self.options, self.options.get("pooling", "default"))

    def texts(self) -> Sequence[str]:
        """Return the texts whose embeddings it needs, as `TrainingSet.text_features`."""
        return ()

    # The record and the saved probe

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        """Return its settings, for the record's `protocol`. `train` is what `fit` was given."""
        return {}

    def describe_layer(self, best: Candidate) -> Params:
        """Return additions to the record's entry for the candidate's layer."""
        return {}

    def details(self) -> Params:
        """Return additions to the record's `details`."""
        return {}

    def item_weights(self, best: Candidate, bag: np.ndarray) -> np.ndarray | None:
        """For a method that `reads_bags`: return each item's share in the answer, given a bag's (items, D) features."""
        return None

    def build_probe(self, request: FeatureRequest, best: Candidate) -> "ProbeModel | None":
        """Return the transformers model that the run saves, if there is one."""
        return None


AnyMethod = Method[Target[Any]]
