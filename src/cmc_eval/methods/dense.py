"""Segmentation heads, trained for all layers and learning rates together on stored maps."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property

import numpy as np
import torch

from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError
from cmc_eval.features.extraction import Extractor, Readout
from cmc_eval.job import Job
from cmc_eval.methods.base import Ballot, Candidate, Method, Plan
from cmc_eval.methods.sgd import AfterEachEpoch, Schedule
from cmc_eval.probes.registration import register_models
from cmc_eval.probes.segmentation.inputs import SegmentationCollator
from cmc_eval.probes.segmentation.model import LOSS_PIXELS, SegmentationProbe
from cmc_eval.probes.trainer import LinearProbeTrainer
from cmc_eval.runtime.training import train_with_progress, training_arguments
from cmc_eval.splits.examples import Examples
from cmc_eval.targets.base import Facts
from cmc_eval.targets.masks import Masks

_SCHEDULES = {"linear": Schedule(10, [0.001, 0.003, 0.01], 8), "decoder": Schedule(10, [0.001, 0.003], 8)}
_WEIGHT_DECAY = 0.01
_WARMUP = 0.05
_MOST_CALIBRATION_IMAGES = 1000


class DenseHeads(Method[Masks]):
    is_collective = True

    def __init__(self, job: Job, target: Masks) -> None:
        super().__init__(job, target)
        self.name = job.options.get("head") or "linear"
        schedule = _SCHEDULES[self.name]
        if "shots" in job.options:
            schedule = replace(schedule, learning_rates=[schedule.middle_rate])
        self.schedule = schedule.given(job.options)
        self.fix = self.schedule.fix

    @cached_property
    def encoder(self) -> FrozenEncoder:
        try:
            return super().encoder
        except InputError:
            if "image_size" not in self.options:
                raise
        # Some refuse a size that their patches do not divide, which is rounded later. Other faults show again here.
        return self.job.load_encoder(FrozenEncoder, None)

    @cached_property
    def layers(self) -> tuple[str, ...]:
        return tuple(spec["layers"][-1] for spec in self._layout.config.heads)

    @cached_property
    def extractor(self) -> Extractor:
        reader = self._layout.reader(self.job.facts)
        size, asked = reader.preprocessing.resize, self.options.get("image_size")
        if not isinstance(size, int):
            self.job.note(
                f"The encoder takes one shape only, so every image is squeezed to {size[0]} x {size[1]} pixels."
            )
        elif asked not in (None, size):
            self.job.note(f"The short side is {size} pixels, not {asked}, so that whole patches cover it.")
        return Extractor(self.encoder, Readout(tuple(self._layout.layers), pooling=None), reader, self.job.runtime)

    def needs(self, plan: Plan) -> list[Examples]:
        return [plan.fitting]

    def propose(self, plan: Plan, ballot: Ballot) -> None:
        schedule = self.schedule.of(plan)
        model = self._new_probe(schedule.learning_rates, plan.seed)
        spread_out = np.unique(np.linspace(0, len(plan.fitting) - 1, _MOST_CALIBRATION_IMAGES).round().astype(int))
        model.calibrate(_Maps(plan.fitting.take(spread_out), model.layers))
        collator = SegmentationCollator(model.reader(self.job.facts), model.label_rules)
        offer = AfterEachEpoch(
            lambda epoch: ballot.offer(*(_candidate(model.with_one_head(at), epoch) for at in range(len(model.heads))))
        )
        settings = {
            "num_train_epochs": schedule.epochs,
            "lr_scheduler_type": "cosine",
            "warmup_steps": _WARMUP,
            "weight_decay": _WEIGHT_DECAY,
            "ddp_broadcast_buffers": False,
            "bf16": False,  # only the encoder runs in 16 bits, and its maps are stored
            "fp16": False,
        }
        with training_arguments(self.job.runtime, plan.seed, schedule.train_batch_size, **settings) as args:
            rows = _TrainingRows(plan.fitting, model.layers)
            train_with_progress(LinearProbeTrainer(model, args, collator, rows, callbacks=[offer]))

    def probe(self, selected: Candidate) -> SegmentationProbe:
        assert isinstance(selected.head, SegmentationProbe)
        return selected.head

    def describe(self, plan: Plan, selected: Candidate) -> Facts:
        probe = self.probe(selected)
        return {
            "last_blocks": max(len(spec["layers"]) for spec in self._layout.config.heads),
            "reads": probe.config.heads[0]["layers"],
            "head_parameters": sum(parameter.numel() for parameter in probe.heads.parameters()),
            **asdict(self.schedule.of(plan)),
            "optimizer": "AdamW",
            "weight_decay": _WEIGHT_DECAY,
            "rate_decay": {"kind": "cosine", "warmup": _WARMUP},
            "loss_pixels_per_image": LOSS_PIXELS,
            "augmentation": "none",
            "fitted_on": len(plan.fitting),
        }

    def describe_layer(self, best: Candidate, test: Examples) -> Facts:
        config = self.probe(best).config
        return {"reads": config.heads[0]["layers"], "dimensions": sum(config.channels.values())}

    def describe_encoder(self) -> Facts:
        return {"preprocessing": self._layout.config.whole_image | {"crop": None}}

    @cached_property
    def _layout(self) -> SegmentationProbe:
        """An untrained probe, which tells what the heads read."""
        return self._new_probe(None, 0)

    def _new_probe(self, rates: Sequence[float] | None, seed: int) -> SegmentationProbe:
        register_models()
        return SegmentationProbe.from_encoder(
            self.encoder,
            self.target.names,
            head=self.name,
            layers=self.options.get("layers", "last"),
            last_blocks=self.options.get("last_blocks"),
            ignore_index=self.target.ignore_index,
            image_size=self.options.get("image_size"),
            learning_rates=rates,
            seed=seed,
        )


def _candidate(probe: SegmentationProbe, epoch: int) -> Candidate:
    @torch.no_grad()
    def predict(examples: Examples) -> Iterator[torch.Tensor]:
        for maps in _Maps(examples, probe.layers):
            yield probe.head_logits({layer: grid[None].to(probe.device) for layer, grid in maps.items()}, [0])[0][0]

    [spec] = probe.config.heads
    return Candidate(spec["layers"][-1], {"learning_rate": spec["learning_rate"], "epoch": epoch}, predict, probe)


class _Maps:
    """Each example's (C, H, W) maps by layer, read when they are asked for."""

    def __init__(self, examples: Examples, layers: Sequence[str]) -> None:
        self.count, self.stored = len(examples), {layer: examples.features(layer) for layer in layers}

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {layer: torch.from_numpy(rows[index : index + 1][0]) for layer, rows in self.stored.items()}

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        return map(self.__getitem__, range(self.count))


class _TrainingRows:
    def __init__(self, examples: Examples, layers: Sequence[str]) -> None:
        self.masks, self.maps = examples.as_dataset().select_columns("mask"), _Maps(examples, layers)

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, index: int) -> dict[str, object]:
        return {**self.masks[index], "maps": self.maps[index]}
