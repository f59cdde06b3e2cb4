"""The processes of a `torchrun` or `accelerate launch` job. Alone, each method does the obvious thing."""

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
_MEETINGS = itertools.count()


@dataclass(frozen=True)
class Processes:
    size: int = 1
    rank: int = 0
    local_size: int = 1  # on this machine
    local_rank: int = 0

    @classmethod
    def current(cls) -> Self:
        def stated(name: str, least: int) -> int:
            return max(int(os.environ.get(name, least)), least)

        size = distributed.get_world_size() if _is_started() else stated("WORLD_SIZE", 1)
        rank = distributed.get_rank() if _is_started() else stated("RANK", 0) * (size > 1)
        return cls(size, rank, stated("LOCAL_WORLD_SIZE", 1), stated("LOCAL_RANK", 0))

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
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(lambda: distributed.destroy_process_group() if _is_started() else None)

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
        """The others wait for the main one, however long. It never waits, so it may call alone."""
        if self.size > 1 and _is_started():
            store = cast(distributed.ProcessGroup, distributed.group.WORLD).get_group_store()
            key = f"cmc-eval/caught-up/{next(_MEETINGS)}"
            if self.is_main:
                store.set(key, "yes")
            else:
                store.wait([key], _PATIENCE)

    @contextmanager
    def main_first(self) -> Iterator[None]:
        """The others enter the block when the main one has left it, and so find what it has put in the cache."""
        if not self.is_main:
            self.wait_for_all()
        try:
            yield
        finally:
            if self.is_main:
                self.wait_for_all()


def _is_started() -> bool:
    return distributed.is_available() and distributed.is_initialized()


@functools.cache
def _patient_group() -> distributed.ProcessGroup:
    return cast(distributed.ProcessGroup, distributed.new_group(backend="gloo", timeout=_PATIENCE))
