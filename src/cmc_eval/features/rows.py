"""Features that are read a few rows at a time, wherever they lie."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch
from tqdm.auto import tqdm

_BLOCK_VALUES = 1 << 22


class Features(Protocol):
    """An array, a tensor, a memory map or stored shards."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray | torch.Tensor: ...


class Rows:
    """Some rows of other features, read only when they are sliced."""

    def __init__(self, source: Features, indices: np.ndarray) -> None:
        self.source, self.indices = source, indices
        self.shape = (len(indices), *source.shape[1:])

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        found = self.source[self.indices[rows]]
        return found.detach().float().cpu().numpy() if isinstance(found, torch.Tensor) else found


def row_blocks(
    features: Features, device: torch.device, values: int = _BLOCK_VALUES
) -> Iterator[tuple[slice, torch.Tensor]]:
    """Float32 copies of consecutive rows."""
    step = max(values // features.shape[1], 1)
    starts = range(0, features.shape[0], step)
    for start in tqdm(starts, "Reading features", unit="block", delay=5, leave=False) if len(starts) > 1 else starts:
        rows = slice(start, min(start + step, features.shape[0]))
        block = features[rows]
        if isinstance(block, torch.Tensor):
            yield rows, block.detach().to(device, torch.float32, copy=True)
        else:
            with np.errstate(over="ignore"):  # infinity is refused by whoever reads it
                block = np.require(block, np.float32, ["C", "O", "W"])
            yield rows, torch.from_numpy(block).to(device)
