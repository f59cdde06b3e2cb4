"""The processes of a `torchrun` or `accelerate launch` job. Alone, each function does the obvious thing."""

import atexit
import functools
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from cmc_eval.errors import InputError

T = TypeVar("T")


def world_size() -> int:
    return distributed.get_world_size() if _is_started() else int(os.environ.get("WORLD_SIZE", "1"))


def rank() -> int:
    if world_size() == 1:
        return 0
    return distributed.get_rank() if _is_started() else int(os.environ.get("RANK", "0"))


def local_rank() -> int:
    return max(int(os.environ.get("LOCAL_RANK", "0")), 0)


def local_size() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def is_main() -> bool:
    return rank() == 0


def join(device: torch.device) -> None:
    """Connect to the other processes, unless the caller already has."""
    if world_size() > 1 and not _is_started():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(lambda: distributed.destroy_process_group() if _is_started() else None)


def wait_for_all() -> None:
    if world_size() > 1:
        distributed.barrier(_patient_group())


def on_main(work: Callable[[], T]) -> T:
    """Do `work` once, and give every process its result, or its complaint about the input."""
    if world_size() == 1:
        return work()
    outcome: list[Any] = [None]
    if is_main():
        try:
            outcome[0] = work()
        except (InputError, OSError) as error:
            outcome[0] = error
    distributed.broadcast_object_list(outcome, src=0, group=_patient_group())
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def _is_started() -> bool:
    return distributed.is_available() and distributed.is_initialized()


@functools.cache
def _patient_group() -> Any:
    # The default group gives up after minutes, and fitting a large set takes hours.
    return distributed.new_group(backend="gloo", timeout=timedelta(days=7))
