"""The processes of a `torchrun` or `accelerate launch` job. In a single process, no method waits or sends.

`accelerate.PartialState` cannot stand in for this. It is one global that connects the processes and fixes their device
when it is first read, and every `TrainingArguments` resets it. It waits on the default group, which gives up after
minutes, and it leaves the others waiting if the main process raises.
"""

import atexit
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Self, TypeVar, cast

import torch
from torch import distributed

from cmc_eval.errors import InputError

T = TypeVar("T")
_PATIENCE = timedelta(days=7)  # the default group gives up after minutes, and fitting a large set takes hours
_CATCH_UP_NUMBERS = itertools.count()


@dataclass(frozen=True)
class Processes:
    size: int = 1
    rank: int = 0
    local_size: int = 1  # on this machine
    local_rank: int = 0

    @classmethod
    def current(cls) -> Self:
        """Return this process's place in the job: from a process group that is running, else from the launcher."""
        if _is_started():
            size = distributed.get_world_size()
            rank = distributed.get_rank()
        else:
            size = _from_environment("WORLD_SIZE", least=1)
            rank = _from_environment("RANK", least=0) if size > 1 else 0
        local_size = _from_environment("LOCAL_WORLD_SIZE", least=1)
        local_rank = _from_environment("LOCAL_RANK", least=0)
        return cls(size, rank, local_size, local_rank)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def is_connected(self) -> bool:
        return self.size == 1 or _is_started()

    def join(self, device: torch.device) -> None:
        """Connect to the other processes, unless the caller already has."""
        if self.size > 1 and not _is_started():
            if device.type == "cuda":
                torch.cuda.set_device(device)
            distributed.init_process_group(_backend_for(device))
            atexit.register(_disconnect)

    def wait_for_all(self) -> None:
        if self.size > 1:
            distributed.barrier(_patient_group())

    def on_main(self, work: Callable[[], T]) -> T:
        """Do `work` once, and give every process its result, or its complaint about the input."""
        if self.size == 1:
            return work()
        outcome: list[object] = [None]
        if self.is_main:
            try:
                outcome[0] = work()
            except (InputError, OSError) as error:
                outcome[0] = error
        distributed.broadcast_object_list(outcome, src=0, group=_patient_group())
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return cast(T, outcome[0])

    def let_main_catch_up(self) -> None:
        """Make the others wait for the main process, however long. That one never waits, so it may call alone."""
        if self.size > 1 and _is_started():
            store = cast(distributed.ProcessGroup, distributed.group.WORLD).get_group_store()
            key = f"cmc-eval/caught-up/{next(_CATCH_UP_NUMBERS)}"
            if self.is_main:
                store.set(key, "yes")
            else:
                store.wait([key], _PATIENCE)

    @contextmanager
    def main_first(self) -> Iterator[None]:
        """Let the others into the block once the main process has left it, so they find what it has cached."""
        if not self.is_main:
            self.wait_for_all()
        try:
            yield
        finally:
            if self.is_main:
                self.wait_for_all()


def _backend_for(device: torch.device) -> str:
    """Return torch's choice for the device, or Gloo where the build lacks that, as on Windows it lacks NCCL."""
    backend = distributed.get_default_backend_for_device(device)
    return backend if distributed.is_backend_available(backend) else "gloo"


def _is_started() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _disconnect() -> None:
    if _is_started():
        distributed.destroy_process_group()


def _from_environment(name: str, least: int) -> int:
    return max(int(os.environ.get(name, least)), least)


@functools.cache
def _patient_group() -> distributed.ProcessGroup:
    return cast(distributed.ProcessGroup, distributed.new_group(backend="gloo", timeout=_PATIENCE))
