"""Feeds a device with batches of stacks, so that it waits as little as possible."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.encoders.readers import StackReader
from cmc_eval.errors import InputError

# On a CPU, decoding and the forward pass take turns on all cores; longer turns waste less on handing over.
_BATCHES_PER_TURN = 8


def split_into_batches(rows: np.ndarray, batch_size: int) -> list[np.ndarray]:
    return np.split(rows, range(batch_size, len(rows), batch_size))


def stream_stacks(
    dataset: datasets.Dataset, reader: StackReader, batches: Sequence[np.ndarray], runtime: Runtime
) -> Iterator[torch.Tensor]:
    """Yield, for each batch of row numbers of an undecoded dataset, its stacks as (rows x T, C, H, W) on the device."""
    source = _DecodedBatches(dataset.select_columns(list(reader.columns)), reader, batches)
    on_host = _from_workers(source, runtime) if runtime.workers else _from_threads(source)
    if runtime.device.type == "cuda":
        return _copied_ahead(on_host, runtime.device)
    return (stacks.to(runtime.device) for stacks in on_host)


class _DecodedBatches(Dataset[torch.Tensor | str]):
    def __init__(self, dataset: datasets.Dataset, reader: StackReader, batches: Sequence[np.ndarray]) -> None:
        self.dataset = dataset
        self.reader = reader
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> torch.Tensor | str:
        """Return a batch as (rows x T, H, W, C), or a complaint as text: a DataLoader would bury it in a traceback."""
        rows = self.batches[index]
        columns = self.dataset[rows]
        stacks = []
        for position, row in enumerate(rows):
            cells = {name: column[position] for name, column in columns.items()}
            try:
                row_stacks = self.reader.read(cells)
            except InputError as error:
                return f"Row {row}: {error}"
            stacks.append(row_stacks.permute(0, 2, 3, 1).numpy())
        return torch.from_numpy(np.concatenate(stacks))


def _unpacked(batch: torch.Tensor | str) -> torch.Tensor:
    """Return a decoded batch with its channels first, or raise its complaint."""
    if isinstance(batch, str):
        raise InputError(batch)
    return batch.permute(0, 3, 1, 2)


def _from_threads(source: _DecodedBatches) -> Iterator[torch.Tensor]:
    threads = torch.get_num_threads()
    batches_per_turn = threads * max(_BATCHES_PER_TURN // threads, 1)
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(source), batches_per_turn):
            indices = range(start, min(start + batches_per_turn, len(source)))
            decoded_batches = list(pool.map(source.__getitem__, indices))
            for batch in decoded_batches:
                yield _unpacked(batch)


def _from_workers(source: _DecodedBatches, runtime: Runtime) -> Iterator[torch.Tensor]:
    loader = DataLoader(
        source,
        batch_size=None,
        num_workers=min(runtime.workers, len(source)),
        pin_memory=runtime.device.type == "cuda",
        generator=torch.Generator(),  # leaves the caller's random state alone
    )
    for batch in loader:
        yield _unpacked(batch)


def _copied_ahead(on_host: Iterator[torch.Tensor], device: torch.device) -> Iterator[torch.Tensor]:
    """Yield the batches on the device. Copies go on their own stream, so that they overlap the last batch's work."""
    copying = torch.cuda.Stream(device)
    for stacks in on_host:
        with torch.cuda.stream(copying):
            copied = stacks.to(device, non_blocking=True)
        computing = torch.cuda.current_stream(device)
        computing.wait_stream(copying)
        copied.record_stream(computing)
        yield copied
