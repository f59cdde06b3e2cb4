"""Features that are read a few rows at a time, wherever they lie."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
import torch
from numpy.typing import DTypeLike
from tqdm.auto import tqdm

BLOCK_VALUES = 1 << 22


class Features(Protocol):
    """An array, a tensor, a memory map or stored shards."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray | torch.Tensor: ...


class Rows:
    """Some rows of other features, read only when they are sliced."""

    def __init__(self, source: Features, indices: np.ndarray) -> None:
        self.source = source
        self.indices = indices
        self.shape = (len(indices), *source.shape[1:])

    def __len__(self) -> int:
        return len(self.indices)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        """Let NumPy and scikit-learn take the rows as they are, which reads them all."""
        return np.asarray(self[:], dtype)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        values = self.source[self.indices[rows]]
        if isinstance(values, torch.Tensor):
            return values.detach().float().cpu().numpy()
        return values


def row_blocks(
    features: Features, device: torch.device, values: int = BLOCK_VALUES
) -> Iterator[tuple[slice, torch.Tensor]]:
    """Yield blocks of consecutive rows, of about `values` numbers: each one's slice, and a float32 copy of it."""
    row_count = features.shape[0]
    rows_per_block = max(values // features.shape[1], 1)
    starts: Iterable[int] = range(0, row_count, rows_per_block)
    if row_count > rows_per_block:
        starts = tqdm(starts, "Reading features", unit="block", delay=5, leave=False)
    for start in starts:
        rows = slice(start, min(start + rows_per_block, row_count))
        block = features[rows]
        if isinstance(block, torch.Tensor):
            yield rows, block.detach().to(device, torch.float32, copy=True)
        else:
            with np.errstate(over="ignore"):  # infinity is refused by whoever reads it
                block = np.require(block, np.float32, ["C", "O", "W"])
            yield rows, torch.from_numpy(block).to(device)
