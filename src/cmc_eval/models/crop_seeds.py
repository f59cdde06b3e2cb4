"""Seeds for random crops that follow from the run's seed, the epoch and the row, whichever process reads the row."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import Dataset
from transformers import TrainerCallback, TrainerState, TrainingArguments

from cmc_eval.models.collator import CROP_SEED


class EpochCounter(TrainerCallback):
    def __init__(self) -> None:
        self.epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # workers that outlive an epoch read it too

    def on_epoch_begin(self, args: TrainingArguments, state: TrainerState, control: object, **unused: object) -> None:
        self.epoch.fill_(int(state.epoch or 0))


class SeededRows(Dataset[Mapping[str, Any]]):
    """Each row of `rows`, with the seed of its crop under `CROP_SEED`."""

    def __init__(self, rows: Any, seed: int, counter: EpochCounter) -> None:
        self.rows = rows
        self.seed = seed
        self.epoch = counter.epoch

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Mapping[str, Any]]:
        if hasattr(self.rows, "__getitems__"):
            rows = self.rows.__getitems__(indices)
        else:
            rows = [self.rows[index] for index in indices]
        epoch = int(self.epoch)
        return [{**row, CROP_SEED: (self.seed, epoch, int(index))} for row, index in zip(rows, indices, strict=True)]
