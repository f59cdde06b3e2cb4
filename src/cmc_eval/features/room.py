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

_SAMPLE = 32  # maps differ in size with their images' shapes
_BYTES_WORTH_SAYING, _SECONDS_WORTH_SAYING = 1e9, 120
_SECONDS_TO_JUDGE = 5  # batches are decoded ahead, so the first few say little of the pace


class Room:
    """`missing` is this process's share."""

    def __init__(self, runtime: Runtime, name: str, missing: Mapping[Shard, list[str]]) -> None:
        self._runtime, self._name = runtime, name
        self._wanted, self._seen, self._values = Counter[str](), Counter[str](), Counter[str]()
        for shard, layers in missing.items():
            self._wanted.update(dict.fromkeys(layers, len(shard.rows) * runtime.processes.size))
        self._total, self._items = sum(len(shard.rows) for shard in missing), 0
        self._first: tuple[float, int] | None = None  # when the first batch was done, and its items
        self._needed: float | None = None
        self._has_spoken = False

    def check(self, items: int, sizes: Mapping[str, int]) -> None:
        """Takes each batch's number of items, and its number of values by layer."""
        self._items += items
        self._first = self._first or (time.monotonic(), items)
        if self._needed is None:
            self._seen.update(dict.fromkeys(sizes, items))
            self._values.update(sizes)
            if self._items >= _SAMPLE:
                self._needed = self._bytes_that_fit()
        elif not self._has_spoken and (seconds := time.monotonic() - self._first[0]) >= _SECONDS_TO_JUDGE:
            self._has_spoken, left = True, seconds * (self._total - self._items) / (self._items - self._first[1])
            if self._needed > _BYTES_WORTH_SAYING or left > _SECONDS_WORTH_SAYING:
                said = (self._name, shown_size(self._needed), self._runtime.cache_dir, max(round(left / 60), 1))
                logger.info("The features of %s will take about %s in %s, and %d min more.", *said)

    def _bytes_that_fit(self) -> float:
        cache, is_half = self._runtime.cache_dir, self._runtime.storage == "fp16"
        values = sum(self._values[layer] * self._wanted[layer] / seen for layer, seen in self._seen.items())
        needed = values * (2 if is_half else 4)
        free = free_bytes(cache)
        if free < needed:
            raise InputError(
                f"The features of {self._name} need about {shown_size(needed)}, "
                f"and {cache} has {shown_size(free)} free. "
                f"{'Ask' if is_half else 'Halve that with --storage fp16, ask'} for fewer layers or a smaller "
                "--image-size, free some space (`cmc-eval cache`), or give another --cache-dir."
            )
        return needed
