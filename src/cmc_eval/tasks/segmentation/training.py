"""Trains the heads of all layers and learning rates together on cached maps; validation keeps each layer's best."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from transformers import TrainerCallback

from cmc_eval.errors import InputError
from cmc_eval.features import processes
from cmc_eval.probes.segmentation_inputs import SegmentationCollator
from cmc_eval.probes.segmentation_probe import LOSS_PIXELS, SegmentationProbe
from cmc_eval.probes.trainer import LinearProbeTrainer
from cmc_eval.tasks.job import Job
from cmc_eval.tasks.options import ProbeOptions
from cmc_eval.tasks.segmentation.frames import Frames
from cmc_eval.tasks.segmentation.scoring import Merit, sampled_merits
from cmc_eval.tasks.trainer_setup import train_with_progress, training_arguments

_LEARNING_RATES = {"linear": (0.001, 0.003, 0.01), "decoder": (0.001, 0.003)}
_EPOCHS = 10
_BATCH_SIZE = 8
_WEIGHT_DECAY = 0.01
_WARMUP = 0.05
_MOST_CALIBRATION_IMAGES = 1000


@dataclass(frozen=True)
class Schedule:
    head: str
    epochs: int
    learning_rates: list[float]
    train_batch_size: int

    @classmethod
    def of(cls, head: str, options: ProbeOptions) -> Self:
        rates = list(options.learning_rates or _LEARNING_RATES[head])
        return cls(head, options.epochs or _EPOCHS, rates, options.train_batch_size or _BATCH_SIZE)

    def describe(self) -> dict[str, Any]:
        return {
            "epochs": self.epochs,
            "learning_rates": self.learning_rates,
            "train_batch_size": self.train_batch_size,
            "optimizer": "AdamW",
            "weight_decay": _WEIGHT_DECAY,
            "rate_decay": {"kind": "cosine", "warmup": _WARMUP},
            "loss_pixels_per_image": LOSS_PIXELS,
            "augmentation": "none",
        }


@dataclass(frozen=True)
class KeptHead:
    index: int
    chosen: dict[str, Any]


def train_heads(
    job: Job[ProbeOptions], model: SegmentationProbe, schedule: Schedule, fitting: Frames, validation: Frames | None
) -> dict[str, KeptHead]:
    """By layer, the head to keep, which is left at its best epoch. Without validation a layer has one, at its last."""
    spread_out = np.unique(np.linspace(0, len(fitting) - 1, _MOST_CALIBRATION_IMAGES).round().astype(int))
    model.calibrate(frame["maps"] for frame in fitting.take(spread_out))
    best = None if validation is None else _KeepBestHeads(model, validation)
    settings = {
        "num_train_epochs": schedule.epochs,
        "lr_scheduler_type": "cosine",
        "warmup_steps": _WARMUP,
        "weight_decay": _WEIGHT_DECAY,
        "max_grad_norm": 0.0,  # a shared norm would tie each head's steps to the others'
        "ddp_broadcast_buffers": False,
        "bf16": False,  # only the encoder runs in 16 bits, and its maps are cached
        "fp16": False,
    }
    with training_arguments(job.runtime, model.config.seed, schedule.train_batch_size, **settings) as args:
        collator = SegmentationCollator(model.reader(job.facts), model.label_rules)
        callbacks = [best] if best else []
        train_with_progress(
            LinearProbeTrainer(model, args, train_dataset=fitting, data_collator=collator, callbacks=callbacks)
        )
    model.eval()
    layers = [spec["layers"][-1] for spec in model.config.heads]
    if best is None:
        chosen = {"learning_rate": schedule.learning_rates[0], "epoch": schedule.epochs}
        return {layer: KeptHead(index, chosen) for index, layer in enumerate(layers)}
    if lost := [layer for layer in layers if layer not in best.kept]:
        raise InputError(f"Every head of layer {lost[0]} diverged. Give smaller --learning-rates.")
    if best.diverged:
        job.note(f"These heads diverged and dropped out: {', '.join(sorted(best.diverged))}.")
    for layer, kept in best.kept.items():
        model.heads[kept.index].load_state_dict(best.weights[layer])
    return {layer: best.kept[layer] for layer in layers}


class _KeepBestHeads(TrainerCallback):
    def __init__(self, model: SegmentationProbe, validation: Frames) -> None:
        self.model, self.validation = model, validation
        self.kept: dict[str, KeptHead] = {}
        self.merits: dict[str, Merit] = {}
        self.weights: dict[str, dict[str, Any]] = {}
        self.diverged: set[str] = set()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        merits = processes.on_main(lambda: sampled_merits(self.model, self.validation))
        for index, (spec, merit) in enumerate(zip(self.model.config.heads, merits, strict=True)):
            layer, rate = spec["layers"][-1], spec["learning_rate"]
            if merit is None:
                self.diverged.add(f"{layer} at rate {rate:g}")
            elif layer not in self.merits or merit > self.merits[layer]:
                self.merits[layer] = merit
                self.kept[layer] = KeptHead(index, {"learning_rate": rate, "epoch": round(state.epoch)})
                self.weights[layer] = copy.deepcopy(self.model.heads[index].state_dict())
