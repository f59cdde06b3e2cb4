"""Heads for masks or depth, trained by AdamW for all layers and learning rates together on stored maps."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from cmc_eval.core.runtime.training import train_with_progress, training_arguments
from cmc_eval.data.examples import Examples
from cmc_eval.job import Job
from cmc_eval.methods.base import Ballot, Candidate, Plan, TargetType
from cmc_eval.methods.on_maps import MapMethod, StoredMaps, map_candidate
from cmc_eval.methods.sgd import AfterEachEpoch, Schedule
from cmc_eval.models.geometry.depth import DepthProbe
from cmc_eval.models.maps.model import LOSS_PIXELS
from cmc_eval.models.segmentation.model import SegmentationProbe
from cmc_eval.models.trainer import LinearProbeTrainer
from cmc_eval.targets.base import Facts
from cmc_eval.targets.depth import Depth
from cmc_eval.targets.masks import Masks

_SCHEDULES = {
    "linear": Schedule(10, [0.001, 0.003, 0.01], 8),
    "decoder": Schedule(10, [0.001, 0.003], 8),
    "bins": Schedule(10, [0.001, 0.003, 0.01], 8),
}
_WEIGHT_DECAY = 0.01
_WARMUP = 0.05
_MOST_CALIBRATION_IMAGES = 1000


class TrainedHeads(MapMethod[TargetType]):
    is_collective = True

    def __init__(self, job: Job, target: TargetType) -> None:
        super().__init__(job, target)
        self.name = job.options.get("head") or self.name
        schedule = _SCHEDULES[self.name]
        if "shots" in job.options:
            schedule = replace(schedule, learning_rates=[schedule.middle_rate])
        self.schedule = schedule.given(job.options)

    @property
    def fix(self) -> str | None:
        return self.schedule.fix

    def fitted_on(self, plan: Plan) -> Examples:
        return plan.fitting

    def needs(self, plan: Plan) -> list[Examples]:
        return [plan.fitting]

    def propose(self, plan: Plan, ballot: Ballot) -> None:
        schedule = self.schedule.of(plan)
        model = self.new_probe(schedule.learning_rates, plan.seed)
        spread_out = np.unique(np.linspace(0, len(plan.fitting) - 1, _MOST_CALIBRATION_IMAGES).round().astype(int))
        model.calibrate(StoredMaps(plan.fitting.take(spread_out), model.layers))
        collator, _ = model.trainer_defaults(self.job.data[0]["train"])

        def offer(epoch: int) -> None:
            rates = (spec["learning_rate"] for spec in model.config.heads)
            ballot.offer(
                *(
                    map_candidate(model.with_one_head(at), {"learning_rate": rate, "epoch": epoch})
                    for at, rate in enumerate(rates)
                )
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
            rows = _TrainingRows(plan.fitting, self.target.column, model.layers)
            train_with_progress(LinearProbeTrainer(model, args, collator, rows, callbacks=[AfterEachEpoch(offer)]))

    def describe(self, plan: Plan, selected: Candidate) -> Facts:
        return {
            **super().describe(plan, selected),
            **asdict(self.schedule.of(plan)),
            "optimizer": "AdamW",
            "weight_decay": _WEIGHT_DECAY,
            "rate_decay": {"kind": "cosine", "warmup": _WARMUP},
            "loss_pixels_per_image": LOSS_PIXELS,
            "augmentation": "none",
            "fitted_on": len(plan.fitting),
        }


class DenseHeads(TrainedHeads[Masks]):
    name = "linear"

    def new_probe(self, rates: Sequence[float] | None = None, seed: int = 0) -> SegmentationProbe:
        own: dict[str, Any] = {
            "head": self.name,
            "ignore_index": self.target.ignore_index,
            "learning_rates": rates,
            "seed": seed,
        }
        return SegmentationProbe.from_encoder(self.encoder, self.target.names, **own, **self.reading)


class DepthBins(TrainedHeads[Depth]):
    name = "bins"

    def new_probe(self, rates: Sequence[float] | None = None, seed: int = 0) -> DepthProbe:
        own: dict[str, Any] = {
            "max_depth": self.target.rules.max_depth,
            "depth_crop": self.target.crop,
            "learning_rates": rates,
        }
        return DepthProbe.from_encoder(self.encoder, seed=seed, **own, **self.reading)


class _TrainingRows:
    def __init__(self, examples: Examples, column: str, layers: Sequence[str]) -> None:
        self.truths, self.maps = examples.as_dataset().select_columns(column), StoredMaps(examples, layers)

    def __len__(self) -> int:
        return len(self.truths)

    def __getitem__(self, index: int) -> dict[str, object]:
        return {**self.truths[index], "maps": self.maps[index]}
