"""Runs a frozen encoder over a dataset once, for all the layers asked, through the cache."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np
import torch
from tqdm.auto import tqdm

from cmc_eval import __version__
from cmc_eval.encoders.fingerprints import json_fingerprint
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError
from cmc_eval.features import processes
from cmc_eval.features.batches import stream_stacks
from cmc_eval.features.cache import Entry, FeatureArray, Shard, plan_shards
from cmc_eval.features.reading import FrameSampling, StackReader
from cmc_eval.features.runtime import Runtime
from cmc_eval.loaders.content import item_digests, undecoded

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Readout:
    """Which vectors are taken from the encoder."""

    layers: tuple[str, ...]
    pooling: str = "default"
    last_blocks: int = 1


class Extractor:
    """Gives one row per image, or per clip of a video. The encoder must be on the runtime's device."""

    def __init__(self, encoder: FrozenEncoder, readout: Readout, reader: StackReader, runtime: Runtime) -> None:
        self.encoder, self.readout, self.reader, self.runtime = encoder, readout, reader, runtime
        self.sampling = reader.sampling or FrameSampling(frames=1)
        self.items_encoded = 0
        self._pass_limit = runtime.images_per_batch(reader.preprocessing.crop)
        self._is_checked = False
        self._weights = encoder.weights_fingerprint()
        recipe = self.recipe()
        self._entries = {
            layer: Entry(runtime.cache_dir, json_fingerprint([recipe, layer]), self._label(layer))
            for layer in readout.layers
        }

    def recipe(self) -> dict[str, Any]:
        """All that decides a feature, besides its layer and its item's content."""
        return {
            "weights": self._weights,
            "architecture": self.encoder.backbone.architecture(),
            "views": self.encoder.views,
            "preprocessing": self.encoder.preprocessing.to_dict(),
            "reader": self.reader.describe(),
            "pooling": self.encoder.resolve_pooling(self.readout.pooling),
            "last_blocks": self.readout.last_blocks,
            "precision": [self.runtime.precision, self.runtime.device.type],
            "version": __version__,
        }

    def encode(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, torch.Tensor]:
        return self.encoder(pixel_values, layers, pooling=self.readout.pooling, last_blocks=self.readout.last_blocks)

    def digests(self, dataset: datasets.Dataset) -> np.ndarray:
        """(N, bytes): the content of all that is read from each row."""
        return np.hstack(
            [item_digests(dataset, name, cache_dir=self.runtime.cache_dir) for name in self.reader.columns]
        )

    def extract(
        self, dataset: datasets.Dataset, name: str, digests: np.ndarray | None = None
    ) -> dict[str, FeatureArray]:
        """Features by layer. In a distributed job every process calls this, and each encodes its share."""
        dataset = undecoded(dataset)
        shards = plan_shards(self.digests(dataset) if digests is None else digests)
        self.store(dataset, name, shards)
        return {layer: FeatureArray([entry.path(shard) for shard in shards]) for layer, entry in self._entries.items()}

    def store(self, dataset: datasets.Dataset, name: str, shards: Sequence[Shard]) -> None:
        """See to it that the cache holds these shards of an undecoded dataset."""
        self._fill(dataset, name, shards[processes.rank() :: processes.world_size()])
        if processes.world_size() > 1:
            processes.wait_for_all()
            if self._missing(shards):
                logger.warning("The processes do not share %s, so each encodes everything.", self.runtime.cache_dir)
                self._fill(dataset, name, shards)

    def _label(self, layer: str) -> dict[str, Any]:
        height, width = self.reader.preprocessing.crop
        return {
            "encoder": self.encoder.origin["id"],
            "layer": layer,
            "pooling": self.readout.pooling,
            "size": f"{height}x{width}",
            "precision": self.runtime.precision,
        }

    def _missing(self, shards: Sequence[Shard]) -> dict[Shard, list[str]]:
        lacking = {shard: [layer for layer, entry in self._entries.items() if not entry.has(shard)] for shard in shards}
        return {shard: layers for shard, layers in lacking.items() if layers}

    def _fill(self, dataset: datasets.Dataset, name: str, shards: Sequence[Shard]) -> None:
        missing = self._missing(shards)
        if not missing:
            logger.info("%s: features read from the cache.", name)
            return
        try:
            self._check_repeatable()
            self._encode_shards(dataset, name, missing)
        finally:
            self._require_frozen(missing)

    def _require_frozen(self, written: dict[Shard, list[str]]) -> None:
        try:
            self.encoder.require_weights(self._weights)
        except InputError:  # the shards are then not what their key says
            for shard, layers in written.items():
                for layer in layers:
                    self._entries[layer].path(shard).unlink(missing_ok=True)
            raise

    def _encode_shards(self, dataset: datasets.Dataset, name: str, missing: dict[Shard, list[str]]) -> None:
        step = max(self.runtime.images_per_batch(self.reader.preprocessing.crop) // self.sampling.count, 1)
        batches = {shard: [shard.items[at : at + step] for at in range(0, len(shard.items), step)] for shard in missing}
        stream = stream_stacks(dataset, self.reader, [rows for each in batches.values() for rows in each], self.runtime)
        total = sum(len(shard.items) for shard in missing)
        progress = tqdm(desc=f"Encoding {name}", total=total, unit="item", disable=not processes.is_main())
        # Another thread waits for each shard and writes it, so this one never waits for the device.
        with progress, ThreadPoolExecutor(1) as writer:
            writing: Future[None] | None = None
            for shard, layers in missing.items():
                parts = []
                for rows in batches[shard]:
                    parts.append(self._encode_batch(_next_batch(stream, name), layers))
                    progress.update(len(rows))
                if writing:
                    writing.result()
                writing = writer.submit(self._write, shard, parts, name)
            if writing:
                writing.result()
        self.items_encoded += total

    @torch.inference_mode()
    def _encode_batch(self, stacks: torch.Tensor, layers: Sequence[str]) -> dict[str, torch.Tensor]:
        while True:
            try:
                passes = [self._pass(part, layers) for part in stacks.split(self._pass_limit)]
                break
            except torch.OutOfMemoryError as error:
                if min(self._pass_limit, len(stacks)) == 1:
                    raise InputError(
                        "The device runs out of memory on one image. Use a smaller --image-size."
                    ) from error
                self._pass_limit = min(self._pass_limit, len(stacks)) // 2
                logger.warning("Out of memory; going on with %d images at a time.", self._pass_limit)
        frames = {layer: torch.cat([found[layer] for found in passes]) for layer in layers}
        return {layer: values.unflatten(0, (-1, self.sampling.frames)).mean(1) for layer, values in frames.items()}

    def _pass(self, stacks: torch.Tensor, layers: Sequence[str]) -> dict[str, torch.Tensor]:
        pixel_values = self.encoder.backbone.to_pixel_values(stacks)
        with self.runtime.autocast():
            return self.encode(pixel_values, layers)

    def _write(self, shard: Shard, parts: list[dict[str, torch.Tensor]], name: str) -> None:
        for layer in parts[0]:
            values = torch.cat([part[layer] for part in parts]).cpu().numpy()
            finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
            if not finite.all():
                fix = "Check the weights." if self.runtime.precision == "fp32" else "Use --precision fp32."
                row = shard.items[int(finite.argmin()) // self.sampling.clips]
                raise InputError(f"Layer {layer} gives NaN or infinity for row {row} of {name}. {fix}")
            self._entries[layer].write(shard, values)

    def _check_repeatable(self) -> None:
        if not self._is_checked:
            require_repeatable(self.encoder)
            self._is_checked = True


def require_repeatable(encoder: FrozenEncoder) -> None:
    """An image's features must depend on nothing else: not on chance, earlier calls or the rest of its batch."""
    first = encoder.example_input(2)
    second = torch.cat([first[:1], first[1:] * 0.5 + 1])
    once, again = encoder(first, "all", pooling="mean"), encoder(second, "all", pooling="mean")
    for layer, values in once.items():
        if (values[0] - again[layer][0]).norm() > 1e-3 * values[0].norm():
            raise InputError(
                f"Layer {layer} of {encoder.origin['id']} gives the same image different features in eval mode. "
                "Turn off its random steps, and give its BatchNorm layers running statistics."
            )


def _next_batch(stream: Iterator[torch.Tensor], name: str) -> torch.Tensor:
    try:
        return next(stream)
    except InputError as error:
        raise InputError(f"In {name}: {error}") from error
