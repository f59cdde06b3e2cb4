"""Heads for masks or depth, trained by AdamW for all layers and learning rates together on stored maps."""

from collections.abc import Sequence
from dataclasses import asdict

import datasets
import numpy as np

from cmc_eval.core.options.groups import Options
from cmc_eval.core.record_parts import Params
from cmc_eval.core.runtime.training import train_with_progress, training_arguments
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.methods.base import TargetType
from cmc_eval.methods.on_maps import MapMethod, StoredMaps, map_candidate
from cmc_eval.methods.schedule import AfterEachEpoch, Schedule
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import TrainingSet
from cmc_eval.models.geometry.depth import DepthProbe
from cmc_eval.models.maps.model import LOSS_PIXELS
from cmc_eval.models.segmentation.model import SegmentationProbe
from cmc_eval.models.trainer import LinearProbeTrainer
from cmc_eval.targets.depth import Depth
from cmc_eval.targets.masks import Masks

_SCHEDULES = {
    "linear": Schedule(epochs=10, learning_rates=[0.001, 0.003, 0.01], train_batch_size=8),
    "decoder": Schedule(epochs=10, learning_rates=[0.001, 0.003], train_batch_size=8),
    "bins": Schedule(epochs=10, learning_rates=[0.001, 0.003, 0.01], train_batch_size=8),
}
_WEIGHT_DECAY = 0.01
_WARMUP = 0.05
_MOST_CALIBRATION_IMAGES = 1000


class TrainedHeads(MapMethod[TargetType]):
    refits = False
    is_collective = True

    def __init__(self, target: TargetType, options: Options) -> None:
        super().__init__(target, options)
        self.name = options.get("head") or self.name
        defaults = _SCHEDULES[self.name].with_middle_rate() if self.shots else _SCHEDULES[self.name]
        self.schedule = defaults.with_options(options)

    @property
    def how_to_skip_validation(self) -> str | None:
        return self.schedule.how_to_skip_validation

    def fit(self, train: TrainingSet, selection: Selection) -> None:
        schedule = self.schedule.for_training_set(train)
        model = self.new_probe(train.require_request().encoder, schedule.learning_rates, train.seed)
        spread_out = np.unique(np.linspace(0, len(train) - 1, _MOST_CALIBRATION_IMAGES).round().astype(int))
        model.calibrate(StoredMaps(train.take(spread_out).features, model.layers))
        items = train.load_items()
        collator, _ = model.trainer_defaults(items)

        def offer_heads(epoch: int) -> None:
            candidates = []
            for index, spec in enumerate(model.config.heads):
                params = {"learning_rate": spec["learning_rate"], "epoch": epoch}
                candidates.append(map_candidate(model.with_one_head(index), params))
            selection.offer(*candidates)  # together, so that each true map is read once

        settings = {
            "num_train_epochs": schedule.epochs,
            "lr_scheduler_type": "cosine",
            "warmup_steps": _WARMUP,
            "weight_decay": _WEIGHT_DECAY,
            "ddp_broadcast_buffers": False,
            "bf16": False,  # only the encoder runs in 16 bits, and its maps are stored
            "fp16": False,
        }
        rows = _TrainingRows(items.select_columns(self.target.column), StoredMaps(train.features, model.layers))
        with training_arguments(train.runtime, train.seed, schedule.train_batch_size, **settings) as args:
            trainer = LinearProbeTrainer(model, args, collator, rows, callbacks=[AfterEachEpoch(offer_heads)])
            train_with_progress(trainer)

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        return {
            **super().describe(train, best),
            **asdict(self.schedule.for_training_set(train)),
            "optimizer": "AdamW",
            "weight_decay": _WEIGHT_DECAY,
            "rate_decay": {"kind": "cosine", "warmup": _WARMUP},
            "loss_pixels_per_image": LOSS_PIXELS,
            "augmentation": "none",
            "fitted_on": len(train),
        }


class SegmentationHeads(TrainedHeads[Masks]):
    name = "linear"

    def new_probe(
        self, encoder: FrozenEncoder, rates: Sequence[float] | None = None, seed: int = 0
    ) -> SegmentationProbe:
        return SegmentationProbe.from_encoder(
            encoder,
            self.target.names,
            head=self.name,
            ignore_index=self.target.ignore_index,
            learning_rates=rates,
            seed=seed,
            **self.input_options,
        )


class DepthBins(TrainedHeads[Depth]):
    name = "bins"

    def new_probe(self, encoder: FrozenEncoder, rates: Sequence[float] | None = None, seed: int = 0) -> DepthProbe:
        return DepthProbe.from_encoder(
            encoder,
            max_depth=self.target.rules.max_depth,
            depth_crop=self.target.crop,
            learning_rates=rates,
            seed=seed,
            **self.input_options,
        )


class _TrainingRows:
    """Each image's true map, with its stored feature maps in place of its pixels."""

    def __init__(self, truth: datasets.Dataset, maps: StoredMaps) -> None:
        self.truth = truth
        self.maps = maps

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, index: int) -> dict[str, object]:
        return {**self.truth[index], "maps": self.maps[index]}
