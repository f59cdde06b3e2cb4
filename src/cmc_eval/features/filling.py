"""Finds which items the store lacks, has them encoded, and writes their shards."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from tqdm.auto import tqdm

from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.data.content import as_keys
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.repeatability import require_repeatable
from cmc_eval.errors import InputError
from cmc_eval.features.batches import split_into_batches
from cmc_eval.features.forecast import ExtractionForecast
from cmc_eval.features.store import Shard, ShardFolder, StoredItems

logger = logging.getLogger(__name__)

BatchFeatures = dict[str, torch.Tensor]  # by layer
MissingShards = dict[Shard, list[str]]  # each with the layers that lack it


@dataclass(frozen=True)
class EncodableItems:
    """A split's images or videos, or a set of texts: how each is known, and how they are encoded."""

    name: str  # for messages
    digests: np.ndarray  # (N, bytes): the content of every row
    batch_size: int
    plan_shards: Callable[[np.ndarray], list[Shard]]  # divides some rows among shards
    # From batches of row numbers, and the layers wanted of each, to their features.
    encode: Callable[[Sequence[np.ndarray], Sequence[list[str]]], Iterator[BatchFeatures]]


class StoreFiller:
    """Writes one encoder's features. In a distributed job every process makes the same calls, and fills its share."""

    def __init__(self, encoder: FrozenEncoder, weights_fingerprint: str, runtime: Runtime) -> None:
        self.encoder = encoder
        self.weights_fingerprint = weights_fingerprint
        self.runtime = runtime
        self.items_encoded = 0

    def fill(
        self, folders: Mapping[str, ShardFolder], items: EncodableItems, rows: np.ndarray
    ) -> dict[str, StoredItems]:
        """Return where each layer's folder holds `rows`, once those that it lacked have been encoded."""
        processes = self.runtime.processes
        digests = items.digests[rows]

        # One process plans, as the others would see its first shards and plan otherwise.
        planned = processes.on_main(lambda: _missing_shards(_locate(folders, digests), items, rows))
        share = list(planned.items())[processes.rank :: processes.size]
        if share:
            self._encode_shards(folders, items, dict(share))
        else:
            logger.info("%s: features read from the cache.", items.name)
        processes.wait_for_all()

        stored = _locate(folders, digests)
        missing = _missing_shards(stored, items, rows)
        if missing:
            cache_dir = self.runtime.cache_dir
            logger.warning("Not all of %s is in %s, as seen from here. Encoding the rest.", items.name, cache_dir)
            self._encode_shards(folders, items, missing)
            stored = _locate(folders, digests)
            if _missing_shards(stored, items, rows):
                raise InputError(f"Features are being removed from {cache_dir} during the run. Run again.")
        return stored

    def _encode_shards(self, folders: Mapping[str, ShardFolder], items: EncodableItems, missing: MissingShards) -> None:
        try:
            if self.items_encoded == 0:
                require_repeatable(self.encoder)
            self._encode_and_write(folders, items, missing)
        finally:
            if self.encoder.weights_fingerprint() != self.weights_fingerprint:
                # The shards are then not what their key says.
                for shard, layers in missing.items():
                    for layer in layers:
                        folders[layer].shard_path(shard).unlink(missing_ok=True)
                self.encoder.require_weights(self.weights_fingerprint)

    def _encode_and_write(
        self, folders: Mapping[str, ShardFolder], items: EncodableItems, missing: MissingShards
    ) -> None:
        batches_of_shard = {shard: split_into_batches(shard.rows, items.batch_size) for shard in missing}
        all_batches = []
        layers_of_batches = []
        for shard, layers in missing.items():
            for batch in batches_of_shard[shard]:
                all_batches.append(batch)
                layers_of_batches.append(layers)
        total = sum(len(shard.rows) for shard in missing)
        is_main = self.runtime.processes.is_main
        progress = tqdm(desc=f"Encoding {items.name}", total=total, unit="item", disable=not is_main)

        # Another thread waits for each shard and writes it, so this one never waits for the device.
        with progress, ThreadPoolExecutor(1) as writer:
            encoded_batches = items.encode(all_batches, layers_of_batches)
            forecast = ExtractionForecast(self.runtime, items.name, missing)
            last_write: Future[None] | None = None
            for shard, batches in batches_of_shard.items():
                shard_features = []
                for batch in batches:
                    features = _readable_from_any_thread(next(encoded_batches))
                    shard_features.append(features)
                    progress.update(len(batch))
                    forecast.add_batch(len(batch), {layer: values.numel() for layer, values in features.items()})
                if last_write is not None:
                    last_write.result()
                last_write = writer.submit(self._write, folders, shard, shard_features, items.name)
            if last_write is not None:
                last_write.result()
        self.items_encoded += total

    def _write(self, folders: Mapping[str, ShardFolder], shard: Shard, batches: list[BatchFeatures], name: str) -> None:
        for layer in batches[0]:
            values = torch.cat([batch[layer] for batch in batches]).cpu().numpy()
            is_finite = np.isfinite(values).reshape(len(shard.rows), -1).all(axis=1)
            if not is_finite.all():
                row = shard.rows[is_finite.argmin()]
                fix = "Check the weights." if self.runtime.precision == "fp32" else "Use --precision fp32."
                raise InputError(f"Layer {layer} gives NaN or infinity for row {row} of {name}. {fix}")
            if self.runtime.storage == "fp16":
                values = _in_16_bits(values, layer)
            folders[layer].write(shard, values)


def _locate(folders: Mapping[str, ShardFolder], digests: np.ndarray) -> dict[str, StoredItems]:
    return {layer: folder.locate(digests) for layer, folder in folders.items()}


def _missing_shards(stored: Mapping[str, StoredItems], items: EncodableItems, rows: np.ndarray) -> MissingShards:
    """Return shards for the distinct items among `rows` that some layer lacks. A shard's items lack the same layers."""
    _, first_occurrences = np.unique(as_keys(items.digests[rows]), return_index=True)
    distinct = np.sort(first_occurrences)
    layers = list(stored)
    is_absent = np.stack([stored[layer].positions[distinct] < 0 for layer in layers], axis=1)  # (items, layers)

    missing = {}
    for pattern in np.unique(is_absent[is_absent.any(axis=1)], axis=0):
        absent_layers = [layers[index] for index in np.flatnonzero(pattern)]
        has_pattern = (is_absent == pattern).all(axis=1)
        for shard in items.plan_shards(rows[distinct[has_pattern]]):
            missing[shard] = absent_layers
    return missing


def _readable_from_any_thread(features: BatchFeatures) -> BatchFeatures:
    # Of all accelerators, only CUDA may be read from a second thread.
    return {layer: values if values.is_cuda else values.cpu() for layer, values in features.items()}


def _in_16_bits(values: np.ndarray, layer: str) -> np.ndarray:
    exact = torch.from_numpy(values)
    errors = (exact.half().float() - exact).flatten(1).norm(dim=1)
    if not (errors <= 1e-3 * exact.flatten(1).norm(dim=1)).all():
        raise InputError(f"Layer {layer} gives values too large or too small for 16 bits. Use --storage fp32.")
    return exact.half().numpy()
