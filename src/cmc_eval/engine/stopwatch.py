"""The seconds that a run spends in each of its steps."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._seconds: dict[str, float] = {}

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        """Add the block's seconds to `step`, less those of steps that are timed inside it."""
        started = time.perf_counter()
        counted_before = sum(self._seconds.values())
        yield
        inner = sum(self._seconds.values()) - counted_before
        self._seconds[step] = self._seconds.get(step, 0.0) + time.perf_counter() - started - inner

    def read(self) -> dict[str, float]:
        """Return the record's `timings`."""
        seconds = self._seconds | {"total": time.perf_counter() - self._started}
        return {f"{step}_seconds": round(value, 2) for step, value in seconds.items()}
