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
from cmc_eval.core.runtime.products import kernels_in_words, processor_features
from cmc_eval.core.runtime.workers import default_workers
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.cache_root import cache_root

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# On a CPU, small batches stay in cache; an accelerator needs large ones to be kept busy.
_BATCH_PIXELS = {"cpu": 8 * 224 * 224, "cuda": 256 * 224 * 224}
_OTHER_BATCH_PIXELS = 64 * 224 * 224
_LARGEST_DEFAULT_BATCH = 1024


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
        """Return the runtime for these options, with defaults that suit the device.

        `auto` precision is bf16 on a CUDA card that has it, and else fp32: some models overflow in fp16. With
        `measures_rank` it is always fp32, because RankMe would count the rounding noise as further directions.
        """
        processes = Processes.current()
        torch_device = _choose_device(device, processes.local_rank)
        is_cuda = torch_device.type == "cuda"
        if precision == "auto":
            has_bf16 = is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
            precision = "bf16" if has_bf16 and not measures_rank else "fp32"
        if workers is None:
            workers = default_workers(processes.local_size) if is_cuda else 0
        return cls(torch_device, precision, cache_root(cache_dir), batch_size, workers, processes)

    def images_per_batch(self, crop: tuple[int, int]) -> int:
        """Return the batch size. The default is a power of two, as a shard's is, so no shard ends in a small batch."""
        if self.batch_size:
            return self.batch_size
        batch_pixels = _BATCH_PIXELS.get(self.device.type, _OTHER_BATCH_PIXELS)
        exponent = round(math.log2(batch_pixels / (crop[0] * crop[1])))
        return min(2 ** max(exponent, 0), _LARGEST_DEFAULT_BATCH)

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self.precision]

    def autocast(self) -> AbstractContextManager[object]:
        if self.precision == "fp32":
            return nullcontext()
        return torch.autocast(self.device.type, self.dtype)

    @contextmanager
    def hosting(self, encoder: torch.nn.Module) -> Iterator[None]:
        """Move the caller's encoder to the device, and back afterwards."""
        original_device = next(encoder.buffers()).device
        encoder.to(self.device)
        try:
            yield
        finally:
            encoder.to(original_device)

    def describe(self) -> dict[str, object]:
        """Return what the record says about the machine."""
        described: dict[str, object] = {
            "type": self.device.type,
            "name": self.device.type,
            "precision": self.precision,
            "storage": self.storage,
            "processes": self.processes.size,
            "threads": torch.get_num_threads(),
        }
        if self.device.type == "cuda":
            described["name"] = torch.cuda.get_device_name(self.device)
        elif self.device.type == "cpu":
            described["name"] = processor_features().get("cpu_name") or "cpu"
            described["kernels"] = kernels_in_words(self.dtype)
        return described


def free_memory(device: torch.device) -> int:
    """Return the free bytes on a CUDA device, with those that PyTorch has reserved and does not use."""
    free_on_device, _total = torch.cuda.mem_get_info(device)
    return free_on_device + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def is_out_of_memory(error: BaseException) -> bool:
    # MPS raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)


def _choose_device(asked: str | Device | None, local_rank: int) -> torch.device:
    is_available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if asked is None or asked == "auto":
        available_kinds = [kind for kind in is_available if is_available[kind]]
        asked = available_kinds[0]
    else:
        # Any other accelerator, such as xpu, is used only when it is named.
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        if accelerator is not None:
            is_available[accelerator.type] = True

    kind, _, number = str(asked).partition(":")
    if kind not in is_available or (number and not number.isdecimal()):
        raise unknown_name("device", str(asked), ["auto", "cuda", "cuda:N", "mps", "cpu"])
    index = int(number) if number else local_rank
    if not is_available[kind] or (kind == "cuda" and index >= torch.cuda.device_count()):
        raise InputError(f"The device {asked} is not available to PyTorch here. Use --device cpu, or leave it out.")
    return torch.device(kind, index) if kind == "cuda" else torch.device(kind)
