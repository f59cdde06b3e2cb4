"""`cmc`: the paper's augmented SGD, with the heads of all layers and learning rates on one encoder pass."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback

from cmc_eval.errors import InputError
from cmc_eval.features.extraction import Extractor
from cmc_eval.probes.collator import ProbeCollator
from cmc_eval.probes.design import row_blocks
from cmc_eval.probes.linear_probe import LinearProbe
from cmc_eval.probes.predictions import Predictions
from cmc_eval.probes.trainer import LinearProbeTrainer
from cmc_eval.tasks.classification.examples import Examples, pooled_together
from cmc_eval.tasks.classification.protocols.base import LayerFit, Plan, Protocol
from cmc_eval.tasks.job import Job
from cmc_eval.tasks.options import ProbeOptions
from cmc_eval.tasks.trainer_setup import train_with_progress, training_arguments

_LEARNING_RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_MOMENTUM = 0.9
_DECAY = 0.2
_DECAY_AT = (30 / 60, 40 / 60, 50 / 60)  # of the whole run


class AugmentedSgd(Protocol):
    name = "cmc"
    default_pooling = "grid"
    is_collective = True

    def __init__(self, job: Job[ProbeOptions]) -> None:
        super().__init__(job)
        self.epochs = job.options.epochs or 60
        self.rates = list(job.options.learning_rates or _LEARNING_RATES)
        self.batch_size = job.options.train_batch_size or 256

    def plan(self, train: Examples, validation: Examples | None, seed: int) -> Plan:
        plan = super().plan(train, validation, seed)
        assert plan.validation is not None
        # Only these are cached: training sees a new crop each time.
        return replace(plan, validation=validation or pooled_together("validation", [plan.validation])[0])

    def needs_features(self, plan: Plan) -> list[Examples]:
        assert plan.validation is not None
        return [plan.validation]

    def fit(self, plan: Plan, extractor: Extractor) -> dict[str, LayerFit]:
        assert plan.fitting is not None and plan.validation is not None
        readout = extractor.readout
        model = LinearProbe.from_encoder(
            extractor.encoder,
            self.job.facts.class_names,
            layers=readout.layers,
            learning_rates=self.rates,
            pooling=readout.pooling,
            last_blocks=readout.last_blocks,
            seed=plan.seed,
        )
        model.config.clips = extractor.sampling.clips
        best = _KeepBestHeads(model, plan.validation, np.unique(plan.fitting.labels))
        settings = {"num_train_epochs": self.epochs, "max_grad_norm": 0.0, "weight_decay": 0.0}
        with training_arguments(self.job.runtime, plan.seed, self.batch_size, **settings) as args:
            trainer = _StepDecayTrainer(
                model,
                args,
                train_dataset=plan.fitting.as_dataset(),
                data_collator=ProbeCollator(extractor.reader),
                optimizer_cls_and_kwargs=(torch.optim.SGD, {"momentum": _MOMENTUM}),
                callbacks=[best],
                augment=True,
            )
            train_with_progress(trainer)
        if lost := [layer for layer in readout.layers if layer not in best.fits]:
            raise InputError(f"Every head of layer {lost[0]} diverged. Give smaller --learning-rates.")
        if best.diverged:
            self.job.note(f"These heads diverged and dropped out: {', '.join(sorted(best.diverged))}.")
        return {layer: best.fits[layer] for layer in readout.layers}

    def describe(self, extractor: Extractor) -> dict[str, Any]:
        return {
            "epochs": self.epochs,
            "learning_rates": self.rates,
            "train_batch_size": self.batch_size,
            "momentum": _MOMENTUM,
            "rate_decay": {"factor": _DECAY, "after_epochs": [round(share * self.epochs, 2) for share in _DECAY_AT]},
            "augmentation": {"min_crop_area": extractor.encoder.backbone.min_crop_area, "flip": True},
        }


class _StepDecayTrainer(LinearProbeTrainer):
    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        milestones = [max(round(share * num_training_steps), 1) for share in _DECAY_AT]
        self.lr_scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer or self.optimizer, milestones, _DECAY)
        return self.lr_scheduler


class _KeepBestHeads(TrainerCallback):
    """After each epoch, scores every head on the cached validation features and keeps each layer's best so far."""

    def __init__(self, model: LinearProbe, validation: Examples, known: np.ndarray) -> None:
        self.model, self.validation, self.known = model, validation, known
        self.fits: dict[str, LayerFit] = {}
        self.diverged: set[str] = set()

    @torch.no_grad()
    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for head, spec in zip(self.model.heads, self.model.config.heads, strict=True):
            layer, rate = spec["layer"], spec["learning_rate"]
            blocks = row_blocks(self.validation.features(layer), head.weight.device)
            logits = torch.cat([head(block) for _, block in blocks]).cpu().numpy()
            if not np.isfinite(logits).all():
                self.diverged.add(f"{layer} at rate {rate:g}")
                continue
            found = Predictions.of(logits, self.validation.labels, self.known)
            best = self.fits[layer].validation if layer in self.fits else None
            if best is None or found.merit > best.merit:
                fit = head.snapshot()
                chosen = {"learning_rate": rate, "epoch": round(state.epoch)}
                self.fits[layer] = LayerFit(fit.decision_function, found, chosen, fit)
