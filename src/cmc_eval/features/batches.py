"""Feeds a device with batches of stacks, so that it waits as little as possible."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.errors import InputError
from cmc_eval.features.reading import StackReader

# On a CPU, decoding and the forward pass take turns on all cores; longer turns waste less on handing over.
_BATCHES_PER_TURN = 8


def stream_stacks(
    dataset: datasets.Dataset, reader: StackReader, batches: Sequence[np.ndarray], runtime: Runtime
) -> Iterator[torch.Tensor]:
    """For each batch of row numbers of an undecoded dataset, their stacks as (rows x T, C, H, W) on the device."""
    source = _Batches(dataset.select_columns(list(reader.columns)), reader, batches)
    on_host = _from_workers(source, runtime) if runtime.workers else _from_threads(source)
    if runtime.device.type == "cuda":
        return _copied_ahead(on_host, runtime.device)
    return (stacks.to(runtime.device) for stacks in on_host)


class _Batches(Dataset[torch.Tensor | str]):
    def __init__(self, dataset: datasets.Dataset, reader: StackReader, batches: Sequence[np.ndarray]) -> None:
        self.dataset, self.reader, self.batches = dataset, reader, batches

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> torch.Tensor | str:
        """A complaint is returned as text, because a DataLoader would bury it in a traceback."""
        rows = self.batches[index]
        columns = self.dataset[rows]
        stacks = []
        for row, cells in zip(rows, zip(*columns.values(), strict=True), strict=True):
            try:
                stacks.append(self.reader.read(dict(zip(columns, cells, strict=True))).permute(0, 2, 3, 1).numpy())
            except InputError as error:
                return f"Row {row}: {error}"
        return torch.from_numpy(np.concatenate(stacks))


def _unpacked(batch: torch.Tensor | str) -> torch.Tensor:
    if isinstance(batch, str):
        raise InputError(batch)
    return batch.permute(0, 3, 1, 2)


def _from_threads(source: _Batches) -> Iterator[torch.Tensor]:
    threads = torch.get_num_threads()
    turn = threads * max(_BATCHES_PER_TURN // threads, 1)
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(source), turn):
            yield from map(_unpacked, list(pool.map(source.__getitem__, range(start, min(start + turn, len(source))))))


def _from_workers(source: _Batches, runtime: Runtime) -> Iterator[torch.Tensor]:
    loader = DataLoader(
        source,
        batch_size=None,
        num_workers=min(runtime.workers, len(source)),
        pin_memory=runtime.device.type == "cuda",
        generator=torch.Generator(),  # leaves the caller's random state alone
    )
    yield from map(_unpacked, loader)


def _copied_ahead(on_host: Iterator[torch.Tensor], device: torch.device) -> Iterator[torch.Tensor]:
    """Copies go on their own stream: the host runs ahead of the device, so they overlap the last batch's work."""
    copying = torch.cuda.Stream(device)
    for stacks in on_host:
        with torch.cuda.stream(copying):
            copied = stacks.to(device, non_blocking=True)
        computing = torch.cuda.current_stream(device)
        computing.wait_stream(copying)
        copied.record_stream(computing)
        yield copied
