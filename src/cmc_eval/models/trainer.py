"""LinearProbeTrainer: a transformers Trainer that trains only the heads, and proves it."""

import copy
import logging
from dataclasses import replace
from typing import Any

import datasets
import torch
from transformers import Trainer, TrainingArguments

from cmc_eval.data.content import undecoded
from cmc_eval.data.facts import describe
from cmc_eval.data.pixel_ranges import with_pixel_reading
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
        if args.device.type != "cuda":
            args.dataloader_pin_memory = False
        if args.n_gpu > 1:  # DataParallel's threads would share the hooks that read the layers
            logger.warning("Training on one GPU. Launch with torchrun or accelerate to use all %d.", args.n_gpu)
            args._n_gpu = 1
        super().__init__(model, args, *rest, **kwargs)
        self.compute_metrics: Any
        self.train_dataset: Any
        self.eval_dataset: Any
        users_collator = rest[0] if rest else kwargs.get("data_collator")
        if users_collator is None:
            self.train_dataset = _as_stored(self.train_dataset)
            self.eval_dataset = _as_stored(self.eval_dataset)
            if isinstance(self.train_dataset, datasets.Dataset) and "image" in self.train_dataset.features:
                model.read_as(describe(with_pixel_reading(datasets.DatasetDict(train=self.train_dataset), {})))
            self.data_collator, default_metrics = model.trainer_defaults(self.train_dataset or self.eval_dataset)
            if self.compute_metrics is None and default_metrics is not None:
                self.compute_metrics = default_metrics
                self.args.batch_eval_metrics = True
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
        has_rates_by_head = any(head["learning_rate"] is not None for head in self.model.config.heads)
        if self.optimizer is not None or not has_rates_by_head:
            return super().create_optimizer(*args, **kwargs)
        stated = self.optimizer_cls_and_kwargs
        optimizer_class, options = stated or self.get_optimizer_cls_and_kwargs(self.args, self.model)
        self.optimizer: torch.optim.Optimizer = optimizer_class(self._parameter_groups(), **options)
        return self.optimizer

    def _parameter_groups(self) -> list[dict[str, Any]]:
        """Return a group for each parameter, with its head's learning rate and weight decay. Biases do not decay."""
        groups = []
        for head, head_config in zip(self.model.heads, self.model.config.heads, strict=True):
            learning_rate = head_config["learning_rate"] or self.args.learning_rate
            head_decay = head_config.get("weight_decay")
            if head_decay is None:
                head_decay = self.args.weight_decay
            for parameter in head.parameters():
                weight_decay = head_decay if parameter.ndim > 1 else 0.0
                groups.append({"params": [parameter], "weight_decay": weight_decay, "lr": learning_rate})
        return groups


def _as_stored(dataset: object) -> Any:
    """Return the dataset with decoding left to our readers, unless a transform expects `datasets` to do it."""
    if is_torch_dataset(dataset) and isinstance(dataset[0], tuple):  # type: ignore[index]
        dataset = from_torch(dataset)
    if isinstance(dataset, datasets.Dataset) and dataset.format["type"] != "custom":
        return undecoded(dataset)
    return dataset
