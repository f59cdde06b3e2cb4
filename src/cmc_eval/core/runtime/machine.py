"""Where and how a run computes. One value, made at the entry point and passed down."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch

from cmc_eval.core.options.groups import Device, PathLike
from cmc_eval.core.runtime.processes import Processes
from cmc_eval.core.runtime.workers import default_workers
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.cache_root import cache_root

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# On a CPU, small batches stay in cache; an accelerator needs large ones to be kept busy.
_BATCH_PIXELS = {"cpu": 8 * 224 * 224, "cuda": 256 * 224 * 224}
_OTHER_BATCH_PIXELS = 64 * 224 * 224


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    cache_dir: Path
    batch_size: int | None
    workers: int  # decoding processes; with none, threads decode between forward passes
    processes: Processes
    storage: str = "fp32"  # of features in the cache
    is_eager: bool = False  # whether the encoder runs as it was loaded, with no rewriting

    @classmethod
    def choose(
        cls,
        device: str | Device | None = None,
        precision: str = "auto",
        cache_dir: PathLike | None = None,
        batch_size: int | None = None,
        workers: int | None = None,
        *,
        measures_rank: bool = False,
    ) -> Self:
        """`auto` precision is bf16 on a CUDA card that has it, and else fp32: some models overflow in fp16.

        With `measures_rank` it is always fp32, because RankMe would count the rounding noise as further directions.
        """
        processes = Processes.current()
        chosen = _choose_device(device, processes.local_rank)
        if precision == "auto":
            has_bf16 = chosen.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
            precision = "bf16" if has_bf16 and not measures_rank else "fp32"
        if workers is None:
            workers = default_workers(processes.local_size) if chosen.type == "cuda" else 0
        return cls(chosen, precision, cache_root(cache_dir), batch_size, workers, processes)

    def images_per_batch(self, crop: tuple[int, int]) -> int:
        """By default a power of two, as a shard's size is, so that no shard ends in a small batch."""
        fitting = _BATCH_PIXELS.get(self.device.type, _OTHER_BATCH_PIXELS) / (crop[0] * crop[1])
        return self.batch_size or 2 ** min(max(round(math.log2(fitting)), 0), 10)

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self.precision]

    def autocast(self) -> AbstractContextManager[object]:
        return nullcontext() if self.precision == "fp32" else torch.autocast(self.device.type, self.dtype)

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
            "storage": self.storage,
            "processes": self.processes.size,
            "threads": torch.get_num_threads(),
        }


def free_memory(device: torch.device) -> int:
    """Bytes on a CUDA device, with those that PyTorch keeps for itself and does not use."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def is_out_of_memory(error: BaseException) -> bool:
    """MPS raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)


def _choose_device(asked: str | Device | None, local_rank: int) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if asked is None or asked == "auto":
        asked = next(kind for kind, is_there in available.items() if is_there)
    elif other := torch.accelerator.current_accelerator(check_available=True):
        available[other.type] = True  # such as xpu, and only by name
    kind, _, number = str(asked).partition(":")
    if kind not in available or (number and not number.isdecimal()):
        raise unknown_name("device", str(asked), ["auto", "cuda", "cuda:N", "mps", "cpu"])
    index = int(number) if number else local_rank
    if not available[kind] or (kind == "cuda" and index >= torch.cuda.device_count()):
        raise InputError(f"The device {asked} is not available to PyTorch here. Use --device cpu, or leave it out.")
    return torch.device(kind, index) if kind == "cuda" else torch.device(kind)
