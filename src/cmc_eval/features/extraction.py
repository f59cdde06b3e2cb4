"""Runs a frozen encoder once over images, videos or texts, for all the layers asked, through the store."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import datasets
import numpy as np
import torch
import xxhash
from tqdm.auto import tqdm

from cmc_eval.core.runtime.machine import Runtime, is_out_of_memory
from cmc_eval.data.content import as_keys, item_digests, undecoded
from cmc_eval.encoders.backbone import SIZE_ERRORS
from cmc_eval.encoders.fingerprints import json_fingerprint
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.repeatability import require_repeatable
from cmc_eval.encoders.rewriting import rewritten
from cmc_eval.errors import InputError, first_line
from cmc_eval.features.batches import stream_stacks
from cmc_eval.features.reading import FrameSampling, StackReader
from cmc_eval.features.room import Room
from cmc_eval.features.rows import Rows
from cmc_eval.features.signatures import decoder_versions, read_fixed_items, rounded_signature
from cmc_eval.features.store import Entry, Located, Shard, plan_shards, shard_size
from cmc_eval.files.images import upright_size
from cmc_eval.version import __version__

if TYPE_CHECKING:
    from cmc_eval.encoders.image_text import ImageTextEncoder

logger = logging.getLogger(__name__)

TOKENS = "tokens"
_MAPS_PER_SHARD = 8
_TOKEN_ITEMS_PER_SHARD = 32
_TEXTS_PER_BATCH = {"cpu": 16, "cuda": 256}
_FIXED_TEXT = "A photo of 2 cafés, by the sea."
_WORTH_REWRITING = 64 * 224 * 224  # pixels
_Batch = dict[str, torch.Tensor]
# From batches of row numbers, and the layers wanted of each, to their features.
_Encoding = Callable[[Sequence[np.ndarray], Sequence[list[str]]], Iterator[_Batch]]


@dataclass(frozen=True)
class Readout:
    """What is taken from the encoder: a vector from each layer, its `TOKENS` or, with no pooling, its whole map."""

    layers: tuple[str, ...]
    pooling: str | None = "default"
    last_blocks: int = 1

    def pooling_at(self, encoder: FrozenEncoder, layer: str) -> str | None:
        return self.pooling if self.pooling in (None, TOKENS) else encoder.pooling_used(layer, str(self.pooling))


class Extractor:
    """Encodes each distinct item once, however often it is asked for. The encoder must be on the runtime's device.

    In a distributed job every process makes the same calls, and each encodes its share.
    """

    def __init__(self, encoder: FrozenEncoder, readout: Readout, reader: StackReader, runtime: Runtime) -> None:
        self.encoder, self.readout, self.reader, self.runtime = encoder, readout, reader, runtime
        self.sampling = reader.sampling or FrameSampling(frames=1)
        self.weights, self.items_encoded = encoder.weights_fingerprint(), 0
        self._network: FrozenEncoder | None = None  # the one that runs, once a faster one has been sought
        self._frames = encoder.backbone.frames
        self._pass_limit = max(
            runtime.images_per_batch(reader.preprocessing.crop) // self._frames, 1
        )  # images or clips
        self._step = max(self._pass_limit * self._frames // self.sampling.count, 1)  # items in a batch
        self._architecture = encoder.backbone.architecture()
        self._poolings = readout.pooling and [readout.pooling_at(encoder, layer) for layer in encoder.layer_names]

    def extract(
        self, dataset: datasets.Dataset, name: str, rows: np.ndarray | None = None, digests: np.ndarray | None = None
    ) -> dict[str, Rows]:
        """By layer, the features of `rows`: one per image, or per clip of a video.

        `digests` is (N, bytes): the content of all that the reader reads from each row of the dataset.
        """
        dataset, cache = undecoded(dataset), self.runtime.cache_dir
        rows = np.arange(len(dataset)) if rows is None else rows
        if digests is None:
            digests = np.hstack([item_digests(dataset, column, cache_dir=cache) for column in self.reader.columns])
        size = _TOKEN_ITEMS_PER_SHARD if self.readout.pooling == TOKENS else shard_size(len(rows))
        plan = partial(plan_shards, size=size) if self.readout.pooling else partial(self._shards_of_one_size, dataset)

        def encoding(batches: Sequence[np.ndarray], layers: Sequence[list[str]]) -> Iterator[_Batch]:
            self._rewrite_for(sum(map(len, batches)))
            return self._encode_stacks(dataset, name, batches, layers)

        found = self._stored(self._entries, name, rows, digests, plan, self._step, encoding)
        return {layer: located.rows(self.sampling.clips) for layer, located in found.items()}

    def extract_unstored(self, dataset: datasets.Dataset, name: str) -> dict[str, np.ndarray]:
        """All vectors of an undecoded dataset, in memory and by this process alone."""
        layers, batches = self.readout.layers, _in_steps(np.arange(len(dataset)), self._step)
        stream = self._encode_stacks(dataset, name, batches, [list(layers)] * len(batches))
        parts = list(tqdm(stream, f"Encoding {name}", len(batches), unit="batch", delay=5, leave=False))
        return {layer: torch.cat([part[layer] for part in parts]).cpu().numpy() for layer in layers}

    def extract_texts(self, tower: "ImageTextEncoder", tokens: Sequence[Sequence[int]]) -> np.ndarray:
        """(N, D) unit vectors. Texts are known by their token ids, so equal ones tie exactly."""
        distinct = sorted(set(map(tuple, tokens)), key=lambda ids: (len(ids), ids))  # like lengths pad least
        digests = b"".join(xxhash.xxh3_128_digest(np.array(ids, np.int64).tobytes()) for ids in distinct)
        rows, plan = np.arange(len(distinct)), partial(plan_shards, size=shard_size(len(distinct)))
        entry = self._text_entry(tower)

        def encoding(batches: Sequence[np.ndarray], _: object) -> Iterator[_Batch]:
            for rows in batches:
                with self.runtime.autocast():
                    vectors = tower.embed_tokens([distinct[row] for row in rows])
                yield {"text": vectors}

        step = self.runtime.batch_size or _TEXTS_PER_BATCH.get(self.runtime.device.type, 64)
        table = np.frombuffer(digests, np.uint8).reshape(-1, 16)
        found = self._stored({"text": entry}, "texts", rows, table, plan, step, encoding)
        places = {ids: place for place, ids in enumerate(distinct)}
        return found["text"].rows()[np.array([places[tuple(ids)] for ids in tokens])]

    def _rewrite_for(self, items: int) -> None:
        """In 16 bits, always: there the two round visibly apart, and a small split must match a large one."""
        pixels = items * self.sampling.count * math.prod(self.reader.preprocessing.crop)
        is_worth_it = pixels >= _WORTH_REWRITING or self.runtime.precision != "fp32"
        if self._network is None and is_worth_it and not self.runtime.is_eager:
            self._network = rewritten(self.encoder, partial(self._encode, layers=self.readout.layers), self.runtime)

    def _encode(self, encoder: FrozenEncoder, pixel_values: torch.Tensor, layers: Sequence[str]) -> _Batch:
        try:
            if self.readout.pooling is None:
                return encoder.feature_maps(pixel_values, layers)
            if self.readout.pooling == TOKENS:
                return encoder.tokens(pixel_values, layers)
            return encoder(pixel_values, layers, pooling=self.readout.pooling, last_blocks=self.readout.last_blocks)
        except SIZE_ERRORS as error:
            if self.readout.pooling or is_out_of_memory(error) or isinstance(error, InputError):
                raise
            raise InputError(
                f"{self.encoder.origin['id']} cannot take {pixel_values.shape[2]} x {pixel_values.shape[3]} images "
                f"({first_line(error)}). Choose another --image-size, or give all images one shape."
            ) from error

    @property
    def keys(self) -> list[str]:
        """The cache's key for each layer. In a distributed job, every process must ask for them."""
        return [entry.folder.name for entry in self._entries.values()]

    def text_key(self, tower: "ImageTextEncoder") -> str:
        """The cache's key for texts. In a distributed job, every process must ask for it."""
        return self._text_entry(tower).folder.name

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        encoder, reader, readout = self.encoder, self.reader, self.readout
        stacks = read_fixed_items(reader)
        with torch.inference_mode():
            pixel_values = encoder.backbone.to_pixel_values(stacks[0][: self._frames].to(encoder.device))
            outputs = self._encode(encoder, pixel_values, readout.layers)
        reading = [reader.describe(), decoder_versions(reader), [rounded_signature(stack) for stack in stacks]]
        recipe = [encoder.views, reading, self._poolings, readout.last_blocks]
        label = {"pooling": readout.pooling or "none", "size": "{}x{}".format(*reader.preprocessing.crop)}
        return {
            layer: self._entry(layer, [*recipe, rounded_signature(outputs[layer])], label) for layer in readout.layers
        }

    def _text_entry(self, tower: "ImageTextEncoder") -> Entry:
        tokens, _ = tower.tokenize([_FIXED_TEXT])
        return self._entry("text", [tower.describe_text(), rounded_signature(tower.embed_tokens(tokens))], {})

    def _entry(self, layer: str, recipe: Sequence[object], label: Mapping[str, str]) -> Entry:
        """Its key holds all that decides a feature, besides the item's content."""
        machine = [self.runtime.precision, self.runtime.storage, self.runtime.is_eager, self.runtime.device.type]
        versions = [__version__, torch.__version__]
        own_key = json_fingerprint([self.weights, self._architecture, layer, recipe, machine, versions])
        key = self.runtime.processes.on_main(lambda: own_key)  # two devices may round a signature apart
        named = {"encoder": self.encoder.origin["id"], "layer": layer, "precision": self.runtime.precision}
        return Entry(self.runtime.cache_dir, key, {**named, **label})

    def _shards_of_one_size(self, dataset: datasets.Dataset, rows: np.ndarray, digests: np.ndarray) -> list[Shard]:
        """A few neighbouring images each, which reach the encoder at one size."""
        images, window = dataset.select_columns("image"), self.reader.preprocessing.test_window
        runs = itertools.groupby(rows.tolist(), lambda row: window(*upright_size(images[row]["image"])[::-1]).size)
        return [shard for _, run in runs for shard in plan_shards(np.array([*run]), digests, _MAPS_PER_SHARD)]

    def _stored(
        self,
        entries: Mapping[str, Entry],
        name: str,
        rows: np.ndarray,
        digests: np.ndarray,
        plan: Callable[[np.ndarray, np.ndarray], list[Shard]],
        step: int,
        encoding: _Encoding,
    ) -> dict[str, Located]:
        """Where each layer holds `rows`, once those that it lacked have been encoded."""
        firsts = np.sort(np.unique(as_keys(digests[rows]), return_index=True)[1])

        def located() -> dict[str, Located]:
            return {layer: entry.locate(digests[rows]) for layer, entry in entries.items()}

        def lacking(found: Mapping[str, Located]) -> list[tuple[Shard, list[str]]]:
            absent = np.stack([own.places[firsts] < 0 for own in found.values()], axis=1)
            return [
                (shard, list(itertools.compress(found, layers)))
                for layers in np.unique(absent[absent.any(axis=1)], axis=0)
                for shard in plan(rows[firsts[(absent == layers).all(axis=1)]], digests)
            ]

        processes = self.runtime.processes
        # One process plans, as the others would see its first shards and plan otherwise.
        if missing := processes.on_main(lambda: lacking(located()))[processes.rank :: processes.size]:
            self._fill(entries, name, dict(missing), step, encoding)
        else:
            logger.info("%s: features read from the cache.", name)
        processes.wait_for_all()
        if missing := lacking(found := located()):
            logger.warning(
                "Not all of %s is in %s, as seen from here. Encoding the rest.", name, self.runtime.cache_dir
            )
            self._fill(entries, name, dict(missing), step, encoding)
            if lacking(found := located()):
                raise InputError(f"Features are being removed from {self.runtime.cache_dir} during the run. Run again.")
        return found

    def _fill(
        self, entries: Mapping[str, Entry], name: str, missing: dict[Shard, list[str]], step: int, encoding: _Encoding
    ) -> None:
        batches = {shard: _in_steps(shard.rows, step) for shard in missing}
        total = sum(len(shard.rows) for shard in missing)
        progress = tqdm(desc=f"Encoding {name}", total=total, unit="item", disable=not self.runtime.processes.is_main)
        try:
            if not self.items_encoded:
                require_repeatable(self.encoder)
            wanted = [missing[shard] for shard in missing for _ in batches[shard]]
            stream = encoding([rows for each in batches.values() for rows in each], wanted)
            # Another thread waits for each shard and writes it, so this one never waits for the device.
            with progress, ThreadPoolExecutor(1) as writer:
                writing: list[Future[None]] = []
                room = Room(self.runtime, name, missing)
                for shard in missing:
                    parts = []
                    for rows in batches[shard]:
                        # Only CUDA may be read from a second thread.
                        parts.append({at: own if own.is_cuda else own.cpu() for at, own in next(stream).items()})
                        progress.update(len(rows))
                        room.check(len(rows), {layer: values.numel() for layer, values in parts[-1].items()})
                    while writing:
                        writing.pop().result()
                    writing.append(writer.submit(self._write, entries, shard, parts, name))
                writing.pop().result()
            self.items_encoded += total
        finally:
            if self.encoder.weights_fingerprint() != self.weights:  # the shards are then not what their key says
                for shard, layers in missing.items():
                    for layer in layers:
                        entries[layer].path(shard).unlink(missing_ok=True)
                self.encoder.require_weights(self.weights)

    def _write(self, entries: Mapping[str, Entry], shard: Shard, parts: list[_Batch], name: str) -> None:
        for layer in parts[0]:
            values = torch.cat([part[layer] for part in parts]).cpu().numpy()
            if not (finite := np.isfinite(values).reshape(len(shard.rows), -1).all(axis=1)).all():
                fix = "Check the weights." if self.runtime.precision == "fp32" else "Use --precision fp32."
                row = shard.rows[finite.argmin()]
                raise InputError(f"Layer {layer} gives NaN or infinity for row {row} of {name}. {fix}")
            entries[layer].write(shard, _in_16_bits(values, layer) if self.runtime.storage == "fp16" else values)

    def _encode_stacks(
        self, dataset: datasets.Dataset, name: str, batches: Sequence[np.ndarray], layers: Sequence[list[str]]
    ) -> Iterator[_Batch]:
        stream = stream_stacks(dataset, self.reader, batches, self.runtime)
        for wanted in layers:
            try:
                stacks = next(stream)
            except InputError as error:
                raise InputError(f"In {name}: {error}") from error
            yield self._encode_batch(stacks, wanted)

    @torch.inference_mode()
    def _encode_batch(self, stacks: torch.Tensor, layers: Sequence[str]) -> _Batch:
        """In passes as large as the device allows, with each clip's frames averaged, or their tokens joined."""
        while True:
            try:
                passes = [self._pass(part, layers) for part in stacks.split(self._pass_limit * self._frames)]
                break
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self._pass_limit = min(self._pass_limit, len(stacks) // self._frames) // 2
                if not self._pass_limit:
                    raise InputError("The device runs out of memory on one image. Lower --image-size.") from error
                logger.warning("Out of memory; going on with %d images at a time.", self._pass_limit)
        averaged = self.sampling.frames // self._frames
        frames = {layer: torch.cat([found[layer] for found in passes]) for layer in layers}
        clips = {layer: values.unflatten(0, (-1, averaged)) for layer, values in frames.items()}
        return {
            layer: own.flatten(1, 2) if self.readout.pooling == TOKENS else own.mean(1) for layer, own in clips.items()
        }

    def _pass(self, stacks: torch.Tensor, layers: Sequence[str]) -> _Batch:
        pixel_values = self.encoder.backbone.to_pixel_values(stacks)
        with self.runtime.autocast():
            return self._encode(self._network or self.encoder, pixel_values, layers)


def _in_16_bits(values: np.ndarray, layer: str) -> np.ndarray:
    exact = torch.from_numpy(values)
    errors = (exact.half().float() - exact).flatten(1).norm(dim=1)
    if not (errors <= 1e-3 * exact.flatten(1).norm(dim=1)).all():
        raise InputError(f"Layer {layer} gives values too large or too small for 16 bits. Use --storage fp32.")
    return exact.half().numpy()


def _in_steps(rows: np.ndarray, step: int) -> list[np.ndarray]:
    return np.split(rows, range(step, len(rows), step))
