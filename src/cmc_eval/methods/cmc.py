"""`cmc`: the paper's augmented SGD, with the heads of all layers and learning rates on one encoder pass."""

import copy
import logging
import shutil
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import xxhash
from filelock import FileLock

from cmc_eval.core.runtime.training import train_with_progress, training_arguments
from cmc_eval.data.examples import Examples
from cmc_eval.encoders.fingerprints import json_fingerprint
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.patches import nearest_multiple, whole_patches
from cmc_eval.features.rows import row_blocks
from cmc_eval.findings import report
from cmc_eval.job import Job
from cmc_eval.methods.base import Ballot, Candidate, Plan
from cmc_eval.methods.logreg import LinearMethod
from cmc_eval.methods.resuming import ResumingTrainer, Standing, last_standing
from cmc_eval.methods.sgd import AfterEachEpoch, Schedule
from cmc_eval.models.collator import ProbeCollator
from cmc_eval.models.linear_probe import LinearHead, LinearProbe
from cmc_eval.targets.base import Facts
from cmc_eval.targets.classes import Classes

logger = logging.getLogger(__name__)

_SCHEDULE = Schedule(60, [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0], 256)
_RESIZE, _CROP = 256, 224
_MOMENTUM = 0.9
_DECAY = 0.2
_DECAY_AT = (30 / 60, 40 / 60, 50 / 60)  # of the whole run


class AugmentedSgd(LinearMethod):
    name = "cmc"
    default_pooling = "grid"
    is_collective = True
    reads_vectors = False

    def __init__(self, job: Job, target: Classes) -> None:
        super().__init__(job, target)
        self.schedule = _SCHEDULE.given(job.options)
        self._kept: list[Path] = []

    @property
    def fix(self) -> str | None:
        return self.schedule.fix

    @cached_property
    def encoder(self) -> FrozenEncoder:
        encoder = super().encoder
        if encoder.image_size is not None:
            return encoder
        side = nearest_multiple(_CROP, encoder.size_multiple)
        if side != _CROP:
            report(whole_patches(side, _CROP))
        steps = replace(encoder.preprocessing, resize=round(side * _RESIZE / _CROP), crop=(side, side))
        return encoder.with_preprocessing(steps)

    def fitted_on(self, plan: Plan) -> Examples:
        return plan.fitting

    def needs(self, plan: Plan) -> list[Examples]:
        return []  # training sees a new crop each time

    def propose(self, plan: Plan, ballot: Ballot) -> None:
        schedule = self.schedule.of(plan)
        model = self.new_probe(self.layers, schedule.learning_rates, plan.seed)

        def offer(epoch: int) -> None:
            for head, spec in zip(model.heads, model.config.heads, strict=True):
                chosen = {"learning_rate": spec["learning_rate"], "epoch": epoch}
                ballot.offer(_candidate(spec["layer"], chosen, copy.deepcopy(head)))

        def standing() -> Standing:
            best = {
                layer: (each.chosen, {key: getattr(each.head, key) for key in model.heads[0].state_dict()})
                for layer, each in ballot.best.items()
            }
            return best, sorted(ballot.diverged)

        self._kept.append(folder := self._checkpoint_folder(plan))
        settings = {"num_train_epochs": schedule.epochs, "weight_decay": 0.0, "output_dir": str(folder)}
        settings |= {"save_strategy": "epoch", "save_total_limit": 2}
        with (
            FileLock(f"{folder}.lock") if self.job.runtime.processes.is_main else nullcontext(),
            training_arguments(self.job.runtime, plan.seed, schedule.train_batch_size, **settings) as args,
        ):
            checkpoint = self._resumed(folder, model, ballot)
            trainer = _StepDecayTrainer(
                model,
                args,
                train_dataset=plan.fitting.as_dataset(),
                data_collator=ProbeCollator(self.extractor.reader),
                optimizer_cls_and_kwargs=(torch.optim.SGD, {"momentum": _MOMENTUM}),
                callbacks=[AfterEachEpoch(offer)],
                augment=True,
            )
            trainer.standing = standing
            train_with_progress(trainer, checkpoint)

    def finish(self) -> None:
        for folder in self._kept:
            shutil.rmtree(folder, ignore_errors=True)

    def _checkpoint_folder(self, plan: Plan) -> Path:
        """Named by all that decides the training and the ballot."""
        parts = [
            array
            for each in filter(None, (plan.fitting, plan.validation))
            for array in self.target.identity(each, False)
        ]
        data = xxhash.xxh3_128_hexdigest(b"".join(array.tobytes() for array in parts))
        settings = [asdict(self.schedule.of(plan)), plan.seed, self.target.deciding.key, len(self.target.names)]
        key = json_fingerprint([self.extractor.keys, data, settings, self.job.runtime.processes.size])
        (parent := self.job.runtime.cache_dir / "training").mkdir(parents=True, exist_ok=True)
        return parent / key

    def _resumed(self, folder: Path, model: LinearProbe, ballot: Ballot) -> Path | None:
        if (found := last_standing(folder)) is None:
            return None
        checkpoint, (best, diverged) = found
        logger.info("Resuming the training from %s.", checkpoint)
        heads = {spec["layer"]: head for head, spec in zip(model.heads, model.config.heads, strict=True)}
        for layer, (chosen, tensors) in best.items():
            head = copy.deepcopy(heads[layer])
            head.load_state_dict(tensors)
            ballot.offer(_candidate(layer, chosen, head))
        ballot.diverged.update(diverged)
        return checkpoint

    def describe(self, plan: Plan, selected: Candidate) -> Facts:
        decays = [round(share * self.schedule.epochs, 2) for share in _DECAY_AT]
        return {
            **super().describe(plan, selected),
            **asdict(self.schedule.of(plan)),
            "momentum": _MOMENTUM,
            "rate_decay": {"factor": _DECAY, "after_epochs": decays},
            "augmentation": {"min_crop_area": self.encoder.backbone.min_crop_area, "flip": True},
        }


def _candidate(layer: str, chosen: Facts, head: LinearHead) -> Candidate:
    @torch.no_grad()
    def predict(examples: Examples) -> np.ndarray:
        blocks = row_blocks(examples.features(layer), head.weight.device)
        return torch.cat([head(block) for _, block in blocks]).cpu().numpy()

    return Candidate(layer, chosen, predict, head.as_fit())


class _StepDecayTrainer(ResumingTrainer):
    def create_scheduler(self, num_training_steps: int, optimizer: torch.optim.Optimizer | None = None) -> object:
        milestones = [max(round(share * num_training_steps), 1) for share in _DECAY_AT]
        self.lr_scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer or self.optimizer, milestones, _DECAY)
        return self.lr_scheduler
