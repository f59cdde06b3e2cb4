"""Runs a text tower over a list of texts, through the cache."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
import xxhash
from tqdm.auto import tqdm

from cmc_eval import __version__
from cmc_eval.encoders.fingerprints import json_fingerprint
from cmc_eval.encoders.image_text import ImageTextEncoder
from cmc_eval.errors import InputError
from cmc_eval.features import processes
from cmc_eval.features.cache import Entry, FeatureArray, Shard, plan_shards
from cmc_eval.features.runtime import Runtime

logger = logging.getLogger(__name__)

_TEXTS_PER_BATCH = {"cpu": 16, "mps": 64, "cuda": 256}


class TextExtractor:
    """Items are known by their token ids, so no change of tokenizer can make the cache stale."""

    def __init__(self, encoder: ImageTextEncoder, runtime: Runtime) -> None:
        self.encoder, self.runtime = encoder, runtime
        recipe = {
            "weights": encoder.weights_fingerprint(),
            "architecture": encoder.backbone.architecture(),
            "text": [encoder.describe_text(), encoder.backbone.tokenizer.pad_token_id],
            "precision": [runtime.precision, runtime.device.type],
            "version": __version__,
        }
        label = {"encoder": encoder.origin["id"], "layer": "text", "precision": runtime.precision}
        self._entry = Entry(runtime.cache_dir, json_fingerprint(recipe), label)

    def extract(self, tokens: Sequence[Sequence[int]]) -> np.ndarray:
        """(N, D) unit vectors. Equal texts are encoded once, so they tie exactly. Every process calls this."""
        distinct = sorted(set(map(tuple, tokens)), key=lambda ids: (len(ids), ids))  # like lengths pad least
        digests = b"".join(xxhash.xxh3_128_digest(np.array(ids, np.int64).tobytes()) for ids in distinct)
        shards = plan_shards(np.frombuffer(digests, np.uint8).reshape(-1, 16))
        if all(map(self._entry.has, shards)):
            logger.info("texts: features read from the cache.")
        self._fill(distinct, shards[processes.rank() :: processes.world_size()])
        processes.wait_for_all()
        self._fill(distinct, shards)  # nothing is left, unless the processes have caches of their own
        rows = {ids: row for row, ids in enumerate(distinct)}
        stored = FeatureArray([self._entry.path(shard) for shard in shards])
        return stored[np.array([rows[tuple(ids)] for ids in tokens])]

    def _fill(self, tokens: Sequence[Sequence[int]], shards: Sequence[Shard]) -> None:
        missing = [shard for shard in shards if not self._entry.has(shard)]
        total = sum(len(shard.items) for shard in missing)
        step = self.runtime.batch_size or _TEXTS_PER_BATCH[self.runtime.device.type]
        with tqdm(desc="Encoding texts", total=total, unit="text", disable=not (total and processes.is_main())) as bar:
            for shard in missing:
                own = tokens[shard.items.start : shard.items.stop]
                with self.runtime.autocast():
                    parts = [self.encoder.embed_tokens(own[at : at + step]) for at in range(0, len(own), step)]
                vectors = torch.cat(parts).cpu().numpy()
                if not np.isfinite(vectors).all():
                    fix = "Check the weights." if self.runtime.precision == "fp32" else "Use --precision fp32."
                    raise InputError(f"The text tower of {self.encoder.origin['id']} gives NaN or infinity. {fix}")
                self._entry.write(shard, vectors)
                bar.update(len(own))
