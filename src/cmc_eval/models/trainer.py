"""LinearProbeTrainer: a transformers Trainer that trains only the heads, and proves it."""

import copy
import logging
from dataclasses import replace
from typing import Any

import datasets
import torch
from transformers import Trainer, TrainingArguments

from cmc_eval.data.content import undecoded
from cmc_eval.data.sources.torch_datasets import from_torch, is_torch_dataset
from cmc_eval.errors import InputError
from cmc_eval.models.collator import ProbeCollator
from cmc_eval.models.crop_seeds import EpochCounter, SeededRows
from cmc_eval.models.probe_model import ProbeModel

logger = logging.getLogger(__name__)


class LinearProbeTrainer(Trainer):
    """Takes what `Trainer` takes, and runs on CUDA, MPS or the CPU as it does.

    For a `LinearProbe`, rows may hold `image` or `video` and `label` as they are loaded, or `pixel_values` from a
    transform, and evaluation reports top-1 and top-5. `augment` trains on random resized crops and flips,
    which depend on the seed, the epoch and the row, and not on the number of workers.
    """

    def __init__(
        self, model: ProbeModel, args: TrainingArguments | None = None, *rest: Any, augment: bool = False, **kwargs: Any
    ) -> None:
        if not isinstance(model, ProbeModel):
            raise InputError(f"model: expected a probe, got a {type(model).__name__}. See LinearProbe.from_encoder.")
        args = copy.copy(args) if args else TrainingArguments(output_dir="tmp_trainer")
        args.remove_unused_columns = False  # Trainer would drop `image` before a transform could read it
        args.dataloader_pin_memory &= args.device.type == "cuda"
        if args.n_gpu > 1:  # DataParallel's threads would share the hooks that read the layers
            logger.warning("Training on one GPU. Launch with torchrun or accelerate to use all %d.", args.n_gpu)
            args._n_gpu = 1
        super().__init__(model, args, *rest, **kwargs)
        has_own_collator = bool(rest and rest[0]) or kwargs.get("data_collator") is not None
        self.compute_metrics: Any
        self.train_dataset: Any
        self.eval_dataset: Any
        if not has_own_collator:
            self.train_dataset, self.eval_dataset = _as_stored(self.train_dataset), _as_stored(self.eval_dataset)
            self.data_collator, hook = model.trainer_defaults(self.train_dataset or self.eval_dataset)
            if self.compute_metrics is None and hook is not None:
                self.compute_metrics, self.args.batch_eval_metrics = hook, True
        if augment and not isinstance(self.data_collator, ProbeCollator):
            raise InputError("augment needs the default data_collator. Augment inside your own instead.")
        self.augment = augment
        self._epoch_counter = EpochCounter() if augment else None
        if self._epoch_counter:
            self.add_callback(self._epoch_counter)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        with self.model.encoder.checked_frozen():
            return super().train(*args, **kwargs)

    def get_train_dataloader(self) -> Any:
        if self._epoch_counter is None:
            return super().get_train_dataloader()
        collator: Any = self.data_collator
        rows = self.train_dataset
        self.data_collator = replace(collator, min_area=self.model.encoder.backbone.min_crop_area)
        if rows is not None and not isinstance(rows, torch.utils.data.IterableDataset):
            seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
            self.train_dataset = SeededRows(rows, seed, self._epoch_counter)
        try:
            return super().get_train_dataloader()
        finally:
            self.data_collator = collator
            self.train_dataset = rows

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        heads = self.model.parameter_groups()
        if self.optimizer is not None or all(rate is None for _, rate in heads):
            return super().create_optimizer(*args, **kwargs)
        default_rate = self.args.learning_rate
        decays = [
            self.args.weight_decay if (own := spec.get("weight_decay")) is None else own
            for spec in self.model.config.heads
        ]
        groups = [
            {"params": [parameter], "weight_decay": decay * (parameter.ndim > 1), "lr": rate or default_rate}
            for (head, rate), decay in zip(heads, decays, strict=True)
            for parameter in head.parameters()
        ]
        kind, options = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(self.args, self.model)
        self.optimizer: torch.optim.Optimizer = kind(groups, **options)
        return self.optimizer


def _as_stored(dataset: object) -> Any:
    """Leaves decoding to our readers, unless a transform expects `datasets` to do it."""
    if is_torch_dataset(dataset) and isinstance(dataset[0], tuple):  # type: ignore[index]
        dataset = from_torch(dataset)
    is_plain = isinstance(dataset, datasets.Dataset) and dataset.format["type"] != "custom"
    return undecoded(dataset) if is_plain else dataset
