"""The disk and the time that a split's features will take, judged from the first few."""

import logging
import time
from collections import Counter
from collections.abc import Mapping

from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.errors import InputError
from cmc_eval.features.store import Shard
from cmc_eval.files.disk import free_bytes, shown_size

logger = logging.getLogger(__name__)

_ITEMS_TO_JUDGE_SIZE = 32  # maps differ in size with their images' shapes
_SECONDS_TO_JUDGE_PACE = 5  # batches are decoded ahead, so the first few say little of the pace
_BYTES_WORTH_SAYING = 1e9
_SECONDS_WORTH_SAYING = 120


class ExtractionForecast:
    """Stops an extraction that the disk cannot hold, and tells the user what a long one will take.

    `missing` is this process's share of the shards, each with the layers that lack it.
    """

    def __init__(self, runtime: Runtime, split_name: str, missing: Mapping[Shard, list[str]]) -> None:
        self._runtime = runtime
        self._split_name = split_name
        self._total_items = sum(len(shard.rows) for shard in missing)
        self._items_done = 0

        # Each by layer.
        self._items_to_store = Counter[str]()  # by all processes
        self._sampled_items = Counter[str]()
        self._sampled_values = Counter[str]()
        for shard, layers in missing.items():
            for layer in layers:
                self._items_to_store[layer] += len(shard.rows) * runtime.processes.size
        self._needed_bytes: float | None = None

        # The pace is measured from the end of the first batch.
        self._first_batch_time = 0.0
        self._first_batch_items = 0
        self._has_judged_pace = False

    def add_batch(self, items: int, values_by_layer: Mapping[str, int]) -> None:
        """Count a batch that has been encoded: its number of items, and its number of values for each layer."""
        if self._items_done == 0:
            self._first_batch_time = time.monotonic()
            self._first_batch_items = items
        self._items_done += items
        if self._needed_bytes is None:
            for layer, values in values_by_layer.items():
                self._sampled_items[layer] += items
                self._sampled_values[layer] += values
            if self._items_done >= _ITEMS_TO_JUDGE_SIZE:
                self._needed_bytes = self._estimate_bytes()
                self._require_free_space(self._needed_bytes)
        elif not self._has_judged_pace:
            self._judge_pace(self._needed_bytes)

    def _estimate_bytes(self) -> float:
        values = 0.0
        for layer, sampled_items in self._sampled_items.items():
            values += self._sampled_values[layer] * self._items_to_store[layer] / sampled_items
        bytes_per_value = 2 if self._runtime.storage == "fp16" else 4
        return values * bytes_per_value

    def _require_free_space(self, needed_bytes: float) -> None:
        cache_dir = self._runtime.cache_dir
        available_bytes = free_bytes(cache_dir)
        if available_bytes < needed_bytes:
            first_fix = "Ask" if self._runtime.storage == "fp16" else "Halve that with --storage fp16, ask"
            raise InputError(
                f"The features of {self._split_name} need about {shown_size(needed_bytes)}, "
                f"and {cache_dir} has {shown_size(available_bytes)} free. {first_fix} for fewer layers or a smaller "
                "--image-size, free some space (`cmc-eval cache`), or give another --cache-dir."
            )

    def _judge_pace(self, needed_bytes: float) -> None:
        seconds = time.monotonic() - self._first_batch_time
        if seconds < _SECONDS_TO_JUDGE_PACE:
            return
        self._has_judged_pace = True
        items_left = self._total_items - self._items_done
        seconds_left = seconds * items_left / (self._items_done - self._first_batch_items)
        if needed_bytes > _BYTES_WORTH_SAYING or seconds_left > _SECONDS_WORTH_SAYING:
            logger.info(
                "The features of %s will take about %s in %s, and %d min more.",
                self._split_name,
                shown_size(needed_bytes),
                self._runtime.cache_dir,
                max(round(seconds_left / 60), 1),
            )
