"""Runs a frozen encoder once over images, videos or texts, for all the layers asked, through the store."""

import itertools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import datasets
import numpy as np
import torch
import xxhash
from tqdm.auto import tqdm

from cmc_eval.core.runtime.machine import Runtime, is_out_of_memory
from cmc_eval.data.content import item_digests, undecoded
from cmc_eval.encoders.backbone import SIZE_ERRORS
from cmc_eval.encoders.fingerprints import json_fingerprint
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.image_text import ImageTextEncoder
from cmc_eval.encoders.readers import FrameSampling, StackReader
from cmc_eval.encoders.rewriting import rewritten
from cmc_eval.errors import InputError, first_line
from cmc_eval.features.batches import split_into_batches, stream_stacks
from cmc_eval.features.filling import BatchFeatures, EncodableItems, StoreFiller
from cmc_eval.features.rows import Rows
from cmc_eval.features.signatures import decoder_versions, read_fixed_items, rounded_signature
from cmc_eval.features.store import Shard, ShardFolder, plan_shards, shard_size
from cmc_eval.files.stored_images import upright_size
from cmc_eval.version import __version__

logger = logging.getLogger(__name__)

TOKENS = "tokens"
_TEXT_LAYER = "text"
_MAPS_PER_SHARD = 8
_TOKEN_ITEMS_PER_SHARD = 32
_TEXTS_PER_BATCH = {"cpu": 16, "cuda": 256}
_OTHER_TEXTS_PER_BATCH = 64
_FIXED_TEXT = "A photo of 2 cafés, by the sea."
_WORTH_REWRITING = 64 * 224 * 224  # pixels


@dataclass(frozen=True)
class Readout:
    """What is taken from the encoder: a vector from each layer, its `TOKENS` or, with no pooling, its whole map."""

    layers: tuple[str, ...]
    pooling: str | None = "default"
    last_blocks: int = 1

    def pooling_at(self, encoder: FrozenEncoder, layer: str) -> str | None:
        """Return what the pooling comes to at one layer."""
        if self.pooling is None or self.pooling == TOKENS:
            return self.pooling
        return encoder.pooling_used(layer, self.pooling)


class Extractor:
    """Encodes each distinct item once, however often it is asked for. The encoder must be on the runtime's device.

    In a distributed job every process makes the same calls, and each encodes its share.
    """

    def __init__(self, encoder: FrozenEncoder, readout: Readout, reader: StackReader, runtime: Runtime) -> None:
        self.encoder = encoder
        self.readout = readout
        self.reader = reader
        self.runtime = runtime
        self.sampling = reader.sampling or FrameSampling(frames=1)
        self.weights = encoder.weights_fingerprint()
        self._filler = StoreFiller(encoder, self.weights, runtime)
        self._faster_encoder: FrozenEncoder | None = None  # until one has been sought

        # An input is what the encoder takes at once: an image or, for a video model, a clip.
        self._frames_per_input = encoder.backbone.frames
        images_per_batch = runtime.images_per_batch(reader.preprocessing.crop)
        self._inputs_per_pass = max(images_per_batch // self._frames_per_input, 1)
        self._items_per_batch = max(self._inputs_per_pass * self._frames_per_input // self.sampling.count, 1)

        self._architecture = encoder.backbone.architecture()
        self._poolings = None
        if readout.pooling is not None:
            self._poolings = [readout.pooling_at(encoder, layer) for layer in encoder.layer_names]

    @property
    def items_encoded(self) -> int:
        """How many items this process has encoded for the store."""
        return self._filler.items_encoded

    @property
    def keys(self) -> list[str]:
        """The cache's key for each layer. In a distributed job, every process must ask for them."""
        return [folder.key for folder in self._layer_folders.values()]

    def text_key(self, tower: ImageTextEncoder) -> str:
        """Return the cache's key for texts. In a distributed job, every process must ask for it."""
        return self._text_folder(tower).key

    def extract(
        self, dataset: datasets.Dataset, name: str, rows: np.ndarray | None = None, digests: np.ndarray | None = None
    ) -> dict[str, Rows]:
        """Return each layer's features of `rows`: one per image, or per clip of a video.

        `digests` is (N, bytes): the content of all that the reader reads from each row of the dataset.
        """
        dataset = undecoded(dataset)
        if rows is None:
            rows = np.arange(len(dataset))
        if digests is None:
            cache_dir = self.runtime.cache_dir
            digests = np.hstack([item_digests(dataset, column, cache_dir=cache_dir) for column in self.reader.columns])

        if self.readout.pooling is None:
            plan = partial(self._plan_map_shards, dataset=dataset, digests=digests)
        elif self.readout.pooling == TOKENS:
            plan = partial(plan_shards, digests=digests, size=_TOKEN_ITEMS_PER_SHARD)
        else:
            plan = partial(plan_shards, digests=digests, size=shard_size(len(rows)))

        def encode(batches: Sequence[np.ndarray], layers: Sequence[list[str]]) -> Iterator[BatchFeatures]:
            self._seek_faster_encoder(sum(len(batch) for batch in batches))
            return self._encode_rows(dataset, name, batches, layers)

        items = EncodableItems(name, digests, self._items_per_batch, plan, encode)
        stored = self._filler.fill(self._layer_folders, items, rows)
        return {layer: stored[layer].rows(self.sampling.clips) for layer in stored}

    def extract_unstored(self, dataset: datasets.Dataset, name: str) -> dict[str, np.ndarray]:
        """Return each layer's vectors of a whole undecoded dataset, encoded in memory and by this process alone."""
        layers = list(self.readout.layers)
        batches = split_into_batches(np.arange(len(dataset)), self._items_per_batch)
        stream = self._encode_rows(dataset, name, batches, [layers] * len(batches))
        encoded = list(tqdm(stream, f"Encoding {name}", len(batches), unit="batch", delay=5, leave=False))
        return {layer: torch.cat([batch[layer] for batch in encoded]).cpu().numpy() for layer in layers}

    def extract_texts(self, tower: ImageTextEncoder, tokens: Sequence[Sequence[int]]) -> np.ndarray:
        """Return (N, D) unit vectors. Texts are known by their token ids, so equal ones tie exactly."""
        texts = [tuple(ids) for ids in tokens]
        distinct_texts = sorted(set(texts), key=lambda ids: (len(ids), ids))  # like lengths pad least
        digests = _text_digests(distinct_texts)

        def encode(batches: Sequence[np.ndarray], _layers: object) -> Iterator[BatchFeatures]:
            for batch in batches:
                with self.runtime.autocast():
                    vectors = tower.embed_tokens([distinct_texts[row] for row in batch])
                yield {_TEXT_LAYER: vectors}

        batch_size = self.runtime.batch_size or _TEXTS_PER_BATCH.get(self.runtime.device.type, _OTHER_TEXTS_PER_BATCH)
        plan = partial(plan_shards, digests=digests, size=shard_size(len(distinct_texts)))
        items = EncodableItems("texts", digests, batch_size, plan, encode)
        stored = self._filler.fill({_TEXT_LAYER: self._text_folder(tower)}, items, np.arange(len(distinct_texts)))
        row_of_text = {ids: row for row, ids in enumerate(distinct_texts)}
        return stored[_TEXT_LAYER].rows()[np.array([row_of_text[ids] for ids in texts])]

    # Where features are stored.

    @cached_property
    def _layer_folders(self) -> dict[str, ShardFolder]:
        encoder = self.encoder
        fixed_stacks = read_fixed_items(self.reader)
        with torch.inference_mode():
            one_input = fixed_stacks[0][: self._frames_per_input].to(encoder.device)
            fixed_features = self._read_out(encoder, encoder.backbone.to_pixel_values(one_input), self.readout.layers)
        stack_signatures = [rounded_signature(stack) for stack in fixed_stacks]
        reading = [self.reader.describe(), decoder_versions(self.reader), stack_signatures]
        recipe = [encoder.views, reading, self._poolings, self.readout.last_blocks]

        height, width = self.reader.preprocessing.crop
        label = {"pooling": self.readout.pooling or "none", "size": f"{height}x{width}"}
        folders = {}
        for layer in self.readout.layers:
            folders[layer] = self._shard_folder(layer, [*recipe, rounded_signature(fixed_features[layer])], label)
        return folders

    def _text_folder(self, tower: ImageTextEncoder) -> ShardFolder:
        tokens, _ = tower.tokenize([_FIXED_TEXT])
        recipe = [tower.describe_text(), rounded_signature(tower.embed_tokens(tokens))]
        return self._shard_folder(_TEXT_LAYER, recipe, label={})

    def _shard_folder(self, layer: str, recipe: Sequence[object], label: Mapping[str, str]) -> ShardFolder:
        """Return the folder whose key holds all that decides a feature, besides the item's content."""
        runtime = self.runtime
        machine = [runtime.precision, runtime.storage, runtime.is_eager, runtime.device.type]
        versions = [__version__, torch.__version__]
        local_key = json_fingerprint([self.weights, self._architecture, layer, recipe, machine, versions])
        key = runtime.processes.on_main(lambda: local_key)  # two devices may round a signature apart
        label = {"encoder": self.encoder.origin["id"], "layer": layer, "precision": runtime.precision, **label}
        return ShardFolder(runtime.cache_dir, key, label)

    def _plan_map_shards(self, rows: np.ndarray, *, dataset: datasets.Dataset, digests: np.ndarray) -> list[Shard]:
        """Return shards of a few neighbouring images each, which reach the encoder at one size."""
        images = dataset.select_columns("image")

        def input_size(row: int) -> tuple[int, int]:
            width, height = upright_size(images[row]["image"])
            return self.reader.preprocessing.test_window(height, width).size

        shards = []
        for _, rows_of_one_size in itertools.groupby(rows.tolist(), input_size):
            shards += plan_shards(np.array(list(rows_of_one_size)), digests, _MAPS_PER_SHARD)
        return shards

    # How they are computed.

    def _seek_faster_encoder(self, items: int) -> None:
        if self._faster_encoder is not None or self.runtime.is_eager:
            return
        pixels = items * self.sampling.count * math.prod(self.reader.preprocessing.crop)
        # In 16 bits, always: there the two round visibly apart, and a small split must match a large one.
        if pixels >= _WORTH_REWRITING or self.runtime.precision != "fp32":
            read_out = partial(self._read_out, layers=self.readout.layers)
            deepest_pooling = self.readout.pooling_at(self.encoder, self.readout.layers[-1])
            reads_class_token = deepest_pooling == "cls"
            self._faster_encoder = rewritten(self.encoder, read_out, self.runtime, reads_class_token=reads_class_token)

    def _encode_rows(
        self, dataset: datasets.Dataset, name: str, batches: Sequence[np.ndarray], layers: Sequence[list[str]]
    ) -> Iterator[BatchFeatures]:
        """Yield the features of each batch of row numbers. `layers` holds those that are wanted of each batch."""
        stream = stream_stacks(dataset, self.reader, batches, self.runtime)
        for batch_layers in layers:
            try:
                stacks = next(stream)
            except InputError as error:
                raise InputError(f"In {name}: {error}") from error
            yield self._encode_batch(stacks, batch_layers)

    @torch.inference_mode()
    def _encode_batch(self, stacks: torch.Tensor, layers: Sequence[str]) -> BatchFeatures:
        """Return a batch's features, with each clip's frames averaged, or their tokens joined."""
        passes = self._largest_passes(stacks, layers)
        inputs_per_clip = self.sampling.frames // self._frames_per_input
        features = {}
        for layer in layers:
            by_input = torch.cat([outputs[layer] for outputs in passes])
            by_clip = by_input.unflatten(0, (-1, inputs_per_clip))
            features[layer] = by_clip.flatten(1, 2) if self.readout.pooling == TOKENS else by_clip.mean(1)
        return features

    def _largest_passes(self, stacks: torch.Tensor, layers: Sequence[str]) -> list[BatchFeatures]:
        """Return the features of `stacks`, from passes as large as the device's memory allows."""
        while True:
            stacks_per_pass = self._inputs_per_pass * self._frames_per_input
            try:
                return [self._pass(part, layers) for part in stacks.split(stacks_per_pass)]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                inputs_tried = min(self._inputs_per_pass, len(stacks) // self._frames_per_input)
                self._inputs_per_pass = inputs_tried // 2
                if self._inputs_per_pass == 0:
                    raise InputError("The device runs out of memory on one image. Lower --image-size.") from error
                logger.warning("Out of memory; going on with %d images at a time.", self._inputs_per_pass)

    def _pass(self, stacks: torch.Tensor, layers: Sequence[str]) -> BatchFeatures:
        pixel_values = self.encoder.backbone.to_pixel_values(stacks)
        with self.runtime.autocast():
            return self._read_out(self._faster_encoder or self.encoder, pixel_values, layers)

    def _read_out(self, encoder: FrozenEncoder, pixel_values: torch.Tensor, layers: Sequence[str]) -> BatchFeatures:
        if self.readout.pooling == TOKENS:
            return encoder.tokens(pixel_values, layers)
        if self.readout.pooling is not None:
            return encoder(pixel_values, layers, pooling=self.readout.pooling, last_blocks=self.readout.last_blocks)
        # Maps are made of whole images, whose shapes the encoder has not been tried on.
        try:
            return encoder.feature_maps(pixel_values, layers)
        except SIZE_ERRORS as error:
            if is_out_of_memory(error) or isinstance(error, InputError):
                raise
            height, width = pixel_values.shape[2:]
            raise InputError(
                f"{self.encoder.origin['id']} cannot take {height} x {width} images "
                f"({first_line(error)}). Choose another --image-size, or give all images one shape."
            ) from error


def _text_digests(texts: Sequence[Sequence[int]]) -> np.ndarray:
    """Return (N, 16) bytes: a digest of each text's token ids."""
    digests = [xxhash.xxh3_128_digest(np.array(ids, np.int64).tobytes()) for ids in texts]
    return np.frombuffer(b"".join(digests), np.uint8).reshape(-1, 16)
