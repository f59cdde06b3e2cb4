"""Where a run's features come from: an encoder, or a folder of arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import numpy as np
import torch

from cmc_eval.data.content import as_keys
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.labels import column_values
from cmc_eval.features.extraction import Extractor
from cmc_eval.features.item_tables import PRETRAINED_ON
from cmc_eval.features.precomputed import Precomputed
from cmc_eval.targets.base import Facts


class FromEncoder:
    def __init__(self, extractor: Extractor, described: Facts) -> None:
        self._extractor, self._encoder = extractor, extractor.encoder
        identity = {"weights_fingerprint": extractor.weights, "views": list(self._encoder.views)}
        self.encoder_facts: Facts = {**self._encoder.origin, **identity, **described}
        self.last_blocks = extractor.readout.last_blocks
        self.sampling: Facts = asdict(sampling) if (sampling := extractor.reader.sampling) else {}
        self.machine: Facts = {}

    def pooling(self, layer: str) -> str | None:
        return self._extractor.readout.pooling_at(self._encoder, layer)

    @contextmanager
    def running(self) -> Iterator[torch.device]:
        """Yields the device that the encoder goes back to."""
        home = self._encoder.device
        with self._extractor.runtime.hosting(self._encoder), self._encoder.checked_frozen():
            yield home

    def extract(self, split: Split, rows: np.ndarray) -> None:
        split.extract(self._extractor, rows)

    def was_pretrained_on(self, examples: Examples) -> np.ndarray:
        """For each of the examples. Only our own pre-training records what it saw."""
        if self._encoder.seen_items is None:
            return np.zeros(len(examples), bool)
        return np.isin(as_keys(examples.split.digests[examples.rows]), as_keys(self._encoder.seen_items))


class FromArrays:
    def __init__(self, arrays: Precomputed, layers: tuple[str, ...]) -> None:
        self._arrays, self._layers, made = arrays, layers, arrays.made
        self.encoder_facts: Facts = {
            "id": arrays.name,
            "weights_fingerprint": arrays.fingerprint,
            **made.get("encoder", {}),
            "precomputed": True,
        }
        self.last_blocks, self.sampling = made.get("last_blocks"), made.get("sampling", {})
        self.machine: Facts = {"precision": made.get("precision"), "storage": made.get("storage", "fp32")}

    def pooling(self, layer: str) -> str | None:
        return self._arrays.made.get("poolings", {}).get(layer)

    @contextmanager
    def running(self) -> Iterator[torch.device]:
        yield torch.device("cpu")

    def extract(self, split: Split, rows: np.ndarray) -> None:
        split.extracted = np.unique(rows)
        split.features = {layer: self._arrays.rows(layer, split.dataset, split.extracted) for layer in self._layers}

    def was_pretrained_on(self, examples: Examples) -> np.ndarray:
        """For each of the examples, as `extract` recorded it."""
        return column_values(examples.split.dataset, PRETRAINED_ON).to_numpy()[examples.rows]
