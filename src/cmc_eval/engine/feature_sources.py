"""Where a run's features come from: an encoder, or a folder of arrays. Only the engine holds one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import numpy as np
import torch

from cmc_eval.core.record_parts import EncoderRecord, Params
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.data.bags import BagSplit
from cmc_eval.data.content import as_keys
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.labels import column_values
from cmc_eval.data.sources.item_tables import PRETRAINED_ON
from cmc_eval.encoders.image_text import ImageTextEncoder
from cmc_eval.features.bag_features import WholeBags, mean_features
from cmc_eval.features.extraction import Extractor
from cmc_eval.features.precomputed import Precomputed
from cmc_eval.features.rows import Rows
from cmc_eval.findings import caveat, report
from cmc_eval.methods.feature_request import FeatureRequest


class FeatureSource(ABC):
    layers: tuple[str, ...]  # those that validation chooses among, shallow to deep
    request: FeatureRequest | None = None
    text_features: np.ndarray | None = None
    # For the record.
    encoder_record: EncoderRecord
    number_formats: Params  # the `precision` that the features were computed in, and that of their `storage`
    frame_sampling: Params
    last_blocks: int | None

    def __init__(self) -> None:
        self._extracted: dict[Split, tuple[np.ndarray, dict[str, Rows]]] = {}

    @abstractmethod
    def pooling(self, layer: str) -> str | None:
        """Return how that layer's features were pooled, where that is known."""

    @abstractmethod
    def was_pretrained_on(self, examples: Examples) -> np.ndarray:
        """Return whether the encoder is known to have been pre-trained on each of the examples."""

    @abstractmethod
    def _features_of_rows(self, split: Split, rows: np.ndarray) -> dict[str, Rows]: ...

    @contextmanager
    def running(self) -> Iterator[torch.device]:
        """Keep the encoder on the run's device. Yields the device that it goes back to."""
        yield torch.device("cpu")

    def extract(self, split: Split, rows: np.ndarray, *, whole_bags: bool = False) -> None:
        """Make these rows' features ready. Call it once for a split, with all the rows that will be asked for.

        A bag's feature is the mean of its items', unless `whole_bags` asks for them all.
        """
        rows = np.unique(rows)
        if not isinstance(split, BagSplit):
            self._extracted[split] = (rows, self._features_of_rows(split, rows))
            return

        items = split.items_of(rows)
        self.extract(items.split, items.rows)
        split.input_digests = split.digests_of_bags(items.split.input_digests)
        bags = [self.features(split.items.take(split.members[row])) for row in rows]
        by_layer = {}
        for layer in self.layers:
            of_layer = [bag[layer] for bag in bags]
            by_layer[layer] = Rows(WholeBags(of_layer) if whole_bags else mean_features(of_layer), np.arange(len(rows)))
        self._extracted[split] = (rows, by_layer)

    def features(self, examples: Examples) -> dict[str, Rows]:
        """Return, by layer, a row for each image or for each clip of a video."""
        rows, by_layer = self._extracted[examples.split]
        places = np.searchsorted(rows, examples.rows)
        assert np.array_equal(rows[places], examples.rows), "these rows were not extracted"
        clips = len(next(iter(by_layer.values()))) // len(rows)
        indices = (places[:, None] * clips + np.arange(clips)).ravel()
        return {layer: Rows(features, indices) for layer, features in by_layer.items()}


class EncoderFeatures(FeatureSource):
    request: FeatureRequest

    def __init__(self, request: FeatureRequest, runtime: Runtime) -> None:
        super().__init__()
        encoder = request.encoder
        self.request = request
        self.extractor = Extractor(encoder, request.readout, request.reader, runtime)
        self.layers = request.layers
        identity = {"weights_fingerprint": self.extractor.weights, "views": list(encoder.views)}
        self.encoder_record = cast(EncoderRecord, encoder.origin | identity | request.description)
        self.number_formats = {"precision": runtime.precision, "storage": runtime.storage}
        self.frame_sampling = request.frame_sampling
        self.last_blocks = request.readout.last_blocks

    def pooling(self, layer: str) -> str | None:
        return self.request.readout.pooling_at(self.request.encoder, layer)

    def was_pretrained_on(self, examples: Examples) -> np.ndarray:
        seen_items = self.request.encoder.seen_items  # only our own pre-training records them
        if seen_items is None:
            return np.zeros(len(examples), bool)
        return np.isin(as_keys(examples.split.digests[examples.rows]), as_keys(seen_items))

    @contextmanager
    def running(self) -> Iterator[torch.device]:
        encoder = self.request.encoder
        original_device = encoder.device
        with self.extractor.runtime.hosting(encoder), encoder.checked_frozen():
            yield original_device

    def extract_texts(self, texts: Sequence[str], description: str) -> None:
        """Make `text_features` ready, from an image-text model's other tower."""
        encoder = cast(ImageTextEncoder, self.request.encoder)
        tokens, cut_count = encoder.tokenize(texts)
        if cut_count:
            message = (
                f"{cut_count} of the {len(texts)} {description} are cut to the model's {encoder.max_length} tokens."
            )
            report(caveat("texts_cut", message))
        self.text_features = self.extractor.extract_texts(encoder, tokens)

    def _features_of_rows(self, split: Split, rows: np.ndarray) -> dict[str, Rows]:
        other_views = [split.digests_of(column) for column in self.request.reader.columns[1:]]
        split.input_digests = np.hstack([split.digests, *other_views])
        return self.extractor.extract(split.dataset, split.name, rows, split.input_digests)


class UnstoredFeatures(EncoderFeatures):
    """Kept in memory alone, for weights that change at every step and would only fill the cache."""

    def _features_of_rows(self, split: Split, rows: np.ndarray) -> dict[str, Rows]:
        by_layer = self.extractor.extract_unstored(split.dataset.select(rows), split.name)
        return {layer: Rows(features, np.arange(len(features))) for layer, features in by_layer.items()}


class PrecomputedFeatures(FeatureSource):
    def __init__(self, arrays: Precomputed, layers: str | Sequence[str]) -> None:
        super().__init__()
        made = arrays.made
        self.arrays = arrays
        self.layers = tuple(arrays.resolve_layers(layers))
        identity = {"id": arrays.name, "weights_fingerprint": arrays.fingerprint}
        self.encoder_record = cast(EncoderRecord, identity | made.get("encoder", {}) | {"precomputed": True})
        self.number_formats = {"precision": made.get("precision"), "storage": made.get("storage", "fp32")}
        self.frame_sampling = made.get("sampling", {})
        self.last_blocks = made.get("last_blocks")

    def pooling(self, layer: str) -> str | None:
        return self.arrays.made.get("poolings", {}).get(layer)

    def was_pretrained_on(self, examples: Examples) -> np.ndarray:
        return column_values(examples.split.dataset, PRETRAINED_ON).to_numpy()[examples.rows]

    def _features_of_rows(self, split: Split, rows: np.ndarray) -> dict[str, Rows]:
        return {layer: self.arrays.rows(layer, split.dataset, rows) for layer in self.layers}
