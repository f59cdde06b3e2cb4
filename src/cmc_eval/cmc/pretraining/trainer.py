"""The Trainer that pre-trains a `CMCModel`.

Every random draw comes from the seed and the position in the run, never from a global generator. A resumed run
therefore repeats an unbroken one exactly, with any number of loader workers.
"""

import logging
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils.data import Dataset, Sampler
from transformers import PrinterCallback, ProgressCallback, Trainer

from cmc_eval.cmc.pretraining.loss import MemoryBank, Pairs, gather_across_processes, in_batch_loss
from cmc_eval.encoders.families.transformers_loading import quiet_transformers
from cmc_eval.errors import InputError
from cmc_eval.metrics.contrastive import contrastive_accuracy

logger = logging.getLogger(__name__)

_BANK_FILE = "memory_bank.safetensors"


class _EpochPositions(Sampler[int]):
    """The positions of one epoch's crops in `RandomCrops`, shuffled.

    It asks for the epoch, as Accelerate's `set_epoch` misses a sampler that is both sharded and resumed mid-epoch.
    """

    def __init__(self, size: int, seed: int, current_epoch: Callable[[], int]) -> None:
        self.size = size
        self.seed = seed
        self.current_epoch = current_epoch

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[int]:
        epoch = self.current_epoch()
        order = np.random.default_rng([self.seed, epoch, 0, 2]).permutation(self.size)
        return iter((order + epoch * self.size).tolist())


class _ProgressOnStderr(ProgressCallback):
    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **unused: Any) -> None:
        if state.is_world_process_zero and self.training_bar is not None and "train_runtime" not in logs:
            line = ", ".join(f"{name} {value:.4g}" for name, value in logs.items())
            with self.training_bar.external_write_mode():
                logger.info("step %d: %s", state.global_step, line)


class ContrastiveTrainer(Trainer):
    """Contrasts `pairs` of views against the batch of all processes, or against `bank`. Takes `RandomCrops`."""

    def __init__(self, *, pairs: Pairs, temperature: float, bank: MemoryBank | None, **trainer_options: Any) -> None:
        super().__init__(**trainer_options)
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)
        self.add_callback(_ProgressOnStderr)
        self.pairs = pairs
        self.temperature = temperature
        self.bank = bank.to(self.args.device) if bank else None
        self.view_set = self.model.config.view_set()
        self._unlogged_embeddings: list[Tensor] = []

    def _get_train_sampler(self, train_dataset: Dataset | None = None) -> Sampler[int]:
        size = len(self.train_dataset)
        steps_per_epoch = size // (self.args.train_batch_size * self.args.world_size)
        return _EpochPositions(size, self.args.seed, lambda: self.state.global_step // steps_per_epoch)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Tensor], return_outputs: bool = False, **unused: Any
    ) -> Any:
        if "complaint" in inputs:
            raise InputError(inputs["complaint"])
        outputs = model(self.view_set.to_pixel_values(inputs["stacks"]))
        gathered = gather_across_processes(outputs.embeddings)
        if self.bank is None:
            loss = in_batch_loss(gathered, self.pairs, self.temperature)
        else:
            items = inputs["items"]
            loss = self.bank.loss(outputs.embeddings, items, self.pairs, self.temperature, self.state.global_step)
            self.bank.update(gathered, gather_across_processes(items))
        self._unlogged_embeddings.append(gathered.detach())
        return (loss, outputs) if return_outputs else loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        loss = logs.get("loss", logs.get("train_loss"))
        if loss is not None and self._unlogged_embeddings:
            batches = torch.stack(self._unlogged_embeddings).cpu().numpy()
            self._unlogged_embeddings.clear()
            if not (math.isfinite(loss) and np.isfinite(batches).all()):
                raise InputError(
                    f"Pre-training diverged by step {self.state.global_step}. Start again with a lower --learning-rate."
                )
            logs.update(self._diagonal_accuracies(batches))
        super().log(logs, start_time)

    def _diagonal_accuracies(self, batches: np.ndarray) -> dict[str, float]:
        """Return how often an item's two views pick each other out of the batch: overall and, of several, by pair."""
        names = self.view_set.names
        by_pair = {}
        for first, second in self.pairs:
            accuracies = []
            for batch in batches:
                similarities = batch[:, first] @ batch[:, second].T
                accuracies += [contrastive_accuracy(similarities), contrastive_accuracy(similarities.T)]
            by_pair[f"diagonal_accuracy/{names[first]}-{names[second]}"] = np.mean(accuracies)
        logs = {"diagonal_accuracy": np.mean(list(by_pair.values()))}
        if len(by_pair) > 1:
            logs |= by_pair
        return {key: round(float(value), 4) for key, value in logs.items()}

    @quiet_transformers()
    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        super().save_model(output_dir, _internal_call)
        if self.bank is not None and self.args.should_save:
            save_file(self.bank.state_dict(), Path(output_dir or self.args.output_dir) / _BANK_FILE)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        super()._load_from_checkpoint(resume_from_checkpoint, model)
        if self.bank is not None:
            self.bank.load_state_dict(load_file(Path(resume_from_checkpoint) / _BANK_FILE))
