"""TrainingSet: all that a method is given to fit on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import datasets
import numpy as np

from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.features.rows import Rows
from cmc_eval.methods.feature_request import FeatureRequest

LayerFeatures = Mapping[str, Rows]  # by layer. `rows[:]` reads them all, and `rows[start:stop]` a block


@dataclass(frozen=True)
class TrainingSet:
    """The items that a method may learn from. No validation or test item is among them.

    Attributes:
        layers: The layers to offer candidates for, shallow to deep.
        features: By layer, a row for each image, or for each clip of a video.
        truth: An entry for each row of the features.
        item_rows: Each item's row number in its split.
        seed: Seeds all that is random in the fit.
        has_validation: Whether validation will choose among the candidates. If not, a layer's last one is kept.
        runtime: The device, the precision and the processes.
        request: What the method asked of the encoder. It is None for precomputed features.
        load_items: Gives the items' rows of the dataset, undecoded, for a method that reads pixels or masks.
        text_features: The embeddings of the texts that the method or the target asked for.
        checkpoint_dir: For a method that `keeps_checkpoints`, a folder that is the same when the fit is the same.
    """

    layers: tuple[str, ...]
    features: LayerFeatures
    truth: np.ndarray
    item_rows: np.ndarray
    seed: int
    has_validation: bool
    runtime: Runtime
    request: FeatureRequest | None
    load_items: Callable[[], datasets.Dataset]
    text_features: np.ndarray | None = None
    checkpoint_dir: Path | None = None

    def __len__(self) -> int:
        return len(self.item_rows)

    def take(self, items: np.ndarray) -> Self:
        """Return the training set of the items with these indices."""
        clips = len(self.truth) // len(self)
        rows = (items[:, None] * clips + np.arange(clips)).ravel()
        return replace(
            self,
            features={layer: Rows(features, rows) for layer, features in self.features.items()},
            truth=self.truth[rows],
            item_rows=self.item_rows[items],
            load_items=lambda: self.load_items().select(items),
        )

    def require_request(self) -> FeatureRequest:
        """Return `request`, for a method that cannot run on precomputed features."""
        assert self.request is not None, "the engine gives precomputed features only to methods that read vectors"
        return self.request
