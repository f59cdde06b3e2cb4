"""Where and how a run computes. One value, made at the entry point and passed down."""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch

from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.cache_root import cache_root
from cmc_eval.options.groups import Device, PathLike
from cmc_eval.runtime.processes import Processes

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# On a CPU, small batches stay in cache; an accelerator needs large ones to be kept busy.
_BATCH_PIXELS = {"cpu": 8 * 224 * 224, "mps": 64 * 224 * 224, "cuda": 256 * 224 * 224}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    cache_dir: Path
    batch_size: int | None
    workers: int  # decoding processes; with none, threads decode between forward passes
    processes: Processes

    @classmethod
    def choose(
        cls,
        device: str | Device | None = None,
        precision: str = "auto",
        cache_dir: PathLike | None = None,
        batch_size: int | None = None,
        workers: int | None = None,
    ) -> Self:
        processes = Processes.current()
        chosen = _choose_device(device, processes.local_rank)
        if precision == "auto":
            precision = "fp32"
            if chosen.type == "cuda":
                precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        if workers is None:
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
            workers = min(max(cores // processes.local_size - 1, 1), 24) if chosen.type == "cuda" else 0
        return cls(chosen, precision, cache_root(cache_dir), batch_size, workers, processes)

    def images_per_batch(self, crop: tuple[int, int]) -> int:
        """By default a power of two, as a shard's size is, so that no shard ends in a small batch."""
        fitting = _BATCH_PIXELS[self.device.type] / (crop[0] * crop[1])
        return self.batch_size or 2 ** min(max(round(math.log2(fitting)), 0), 10)

    def autocast(self) -> AbstractContextManager[object]:
        return nullcontext() if self.precision == "fp32" else torch.autocast(self.device.type, _DTYPES[self.precision])

    @contextmanager
    def hosting(self, encoder: torch.nn.Module) -> Iterator[None]:
        """Move the caller's encoder to the device, and back afterwards."""
        home = next(encoder.buffers()).device
        encoder.to(self.device)
        try:
            yield
        finally:
            encoder.to(home)

    def describe(self) -> dict[str, object]:
        return {
            "type": self.device.type,
            "name": torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type,
            "precision": self.precision,
            "processes": self.processes.size,
            "threads": torch.get_num_threads(),
        }


def _choose_device(asked: str | Device | None, local_rank: int) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if asked is None or asked == "auto":
        asked = next(kind for kind, is_there in available.items() if is_there)
    kind, _, number = str(asked).partition(":")
    if kind not in available or (number and not number.isdecimal()):
        raise unknown_name("device", str(asked), ["auto", "cuda", "cuda:N", "mps", "cpu"])
    index = int(number) if number else local_rank
    if not available[kind] or (kind == "cuda" and index >= torch.cuda.device_count()):
        raise InputError(f"The device {asked} is not available to PyTorch here. Use --device cpu, or leave it out.")
    return torch.device(kind, index) if kind == "cuda" else torch.device(kind)
