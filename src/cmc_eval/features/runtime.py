"""Where and how a run computes: device, precision, batch size and cache folder."""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.features.processes import local_rank, local_size
from cmc_eval.files.cache_root import cache_root

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# On a CPU, small batches stay in cache; an accelerator needs large ones to be kept busy.
_BATCH_PIXELS = {"cpu": 8 * 224 * 224, "mps": 64 * 224 * 224, "cuda": 256 * 224 * 224}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    cache_dir: Path
    batch_size: int | None = None
    workers: int = 0  # decoding processes; with none, threads decode between forward passes

    @classmethod
    def choose(
        cls,
        device: str | torch.device | None = None,
        precision: str = "auto",
        cache_dir: str | os.PathLike[str] | None = None,
        batch_size: int | None = None,
        workers: int | None = None,
    ) -> Self:
        chosen = _choose_device(device)
        if precision == "auto":
            precision = "fp32"
            if chosen.type == "cuda":
                precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        if precision not in _DTYPES:
            raise unknown_name("precision", precision, ["auto", *_DTYPES])
        if batch_size is not None and batch_size < 1:
            raise InputError(f"--batch-size must be at least 1, got {batch_size}.")
        if workers is not None and workers < 0:
            raise InputError(f"--workers must be 0 or more, got {workers}.")
        if workers is None:
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
            workers = min(max(cores // local_size() - 1, 1), 24) if chosen.type == "cuda" else 0
        return cls(chosen, precision, cache_root(cache_dir), batch_size, workers)

    def images_per_batch(self, crop: tuple[int, int]) -> int:
        """By default a power of two, as a shard's size is, so that no shard ends in a small batch."""
        fitting = _BATCH_PIXELS[self.device.type] / (crop[0] * crop[1])
        return self.batch_size or 2 ** min(max(round(math.log2(fitting)), 0), 10)

    def autocast(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.precision == "fp32" else torch.autocast(self.device.type, _DTYPES[self.precision])

    @contextmanager
    def hosting(self, encoder: FrozenEncoder) -> Iterator[None]:
        """Move the caller's encoder to the device, and back afterwards."""
        home = encoder.device
        encoder.to(self.device)
        try:
            yield
        finally:
            encoder.to(home)

    def describe(self) -> dict[str, str]:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        return {"type": self.device.type, "name": name, "precision": self.precision}


def _choose_device(asked: str | torch.device | None) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if asked is None or asked == "auto":
        asked = next(kind for kind, is_there in available.items() if is_there)
    kind, _, number = str(asked).partition(":")
    if kind not in available or (number and not number.isdecimal()):
        raise unknown_name("device", str(asked), ["auto", "cuda", "cuda:N", "mps", "cpu"])
    index = int(number) if number else local_rank()
    if not available[kind] or (kind == "cuda" and index >= torch.cuda.device_count()):
        raise InputError(f"The device {asked} is not available to PyTorch here. Use --device cpu, or leave it out.")
    return torch.device(kind, index) if kind == "cuda" else torch.device(kind)
