"""`cmc`: the CMC paper's augmented SGD, with the heads of all layers and learning rates on one encoder pass."""

import copy
import logging
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from cmc_eval.core.options.groups import Options
from cmc_eval.core.record_parts import Params
from cmc_eval.core.runtime.training import train_with_progress, training_arguments
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.patches import nearest_multiple, whole_patches
from cmc_eval.features.rows import row_blocks
from cmc_eval.findings import report
from cmc_eval.methods.feature_request import FeatureRequest, request_pooled
from cmc_eval.methods.linear import LinearMethod
from cmc_eval.methods.resuming import ResumingTrainer, SavedHead, SavedSelection, last_checkpoint
from cmc_eval.methods.schedule import AfterEachEpoch, Schedule
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import LayerFeatures, TrainingSet
from cmc_eval.models.collator import ProbeCollator
from cmc_eval.models.linear_probe import LinearHead, LinearProbe
from cmc_eval.targets.base import Target

logger = logging.getLogger(__name__)

_SCHEDULE = Schedule(
    epochs=60, learning_rates=[0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0], train_batch_size=256
)
_RESIZE = 256
_CROP = 224
_MOMENTUM = 0.9
_DECAY = 0.2
_DECAY_AT = (30 / 60, 40 / 60, 50 / 60)  # of the whole run


class AugmentedSgd(LinearMethod):
    name = "cmc"
    gives_probabilities = True
    refits = False
    reads_vectors = False
    reads_stored_features = False  # training sees a new crop each time
    is_collective = True
    keeps_checkpoints = True

    def __init__(self, target: Target[np.ndarray], options: Options) -> None:
        super().__init__(target, options)
        self.schedule = _SCHEDULE.with_options(options)

    @property
    def how_to_skip_validation(self) -> str | None:
        return self.schedule.how_to_skip_validation

    def request_features(self, encoder: FrozenEncoder) -> FeatureRequest:
        if encoder.image_size is None:
            encoder = _with_papers_crop(encoder)
        return request_pooled(encoder, self.target.dataset, self.options, self.options.get("pooling", "grid"))

    def fit(self, train: TrainingSet, selection: Selection) -> None:
        request = train.require_request()
        schedule = self.schedule.for_training_set(train)
        model = self.new_probe(request, train.layers, schedule.learning_rates, train.seed)

        def offer_heads(epoch: int) -> None:
            for head, spec in zip(model.heads, model.config.heads, strict=True):
                params = {"learning_rate": spec["learning_rate"], "epoch": epoch}
                selection.offer(_candidate(spec["layer"], params, copy.deepcopy(head)))

        folder = train.checkpoint_dir
        assert folder is not None
        folder.parent.mkdir(parents=True, exist_ok=True)
        settings = {
            "num_train_epochs": schedule.epochs,
            "weight_decay": 0.0,
            "output_dir": str(folder),
            "save_strategy": "epoch",
            "save_total_limit": 2,
        }
        with (
            FileLock(f"{folder}.lock") if train.runtime.processes.is_main else nullcontext(),
            training_arguments(train.runtime, train.seed, schedule.train_batch_size, **settings) as args,
        ):
            checkpoint = _restore_selection(folder, model, selection)
            trainer = _StepDecayTrainer(
                model,
                args,
                train_dataset=train.load_items(),
                data_collator=ProbeCollator(request.reader),
                optimizer_cls_and_kwargs=(torch.optim.SGD, {"momentum": _MOMENTUM}),
                callbacks=[AfterEachEpoch(offer_heads)],
                augment=True,
            )
            trainer.current_selection = lambda: _saved_selection(selection)
            train_with_progress(trainer, checkpoint)

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        decay_epochs = [round(share * self.schedule.epochs, 2) for share in _DECAY_AT]
        return {
            **asdict(self.schedule.for_training_set(train)),
            "momentum": _MOMENTUM,
            "rate_decay": {"factor": _DECAY, "after_epochs": decay_epochs},
            "augmentation": {"min_crop_area": train.require_request().encoder.backbone.min_crop_area, "flip": True},
        }


class _StepDecayTrainer(ResumingTrainer):
    def create_scheduler(self, num_training_steps: int, optimizer: torch.optim.Optimizer | None = None) -> object:
        milestones = [max(round(share * num_training_steps), 1) for share in _DECAY_AT]
        self.lr_scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer or self.optimizer, milestones, _DECAY)
        return self.lr_scheduler


def _with_papers_crop(encoder: FrozenEncoder) -> FrozenEncoder:
    side = nearest_multiple(_CROP, encoder.size_multiple)
    if side != _CROP:
        report(whole_patches(side, _CROP))
    preprocessing = replace(encoder.preprocessing, resize=round(side * _RESIZE / _CROP), crop=(side, side))
    return encoder.with_preprocessing(preprocessing)


def _candidate(layer: str, params: Params, head: LinearHead) -> Candidate:
    @torch.no_grad()
    def predict(features: LayerFeatures) -> np.ndarray:
        blocks = row_blocks(features[layer], head.weight.device)
        return torch.cat([head(block) for _, block in blocks]).cpu().numpy()

    return Candidate(layer, params, predict, model=head.as_fit(), state=head)


def _saved_selection(selection: Selection) -> SavedSelection:
    best = {layer: SavedHead(best.params, best.state.state_dict()) for layer, best in selection.best.items()}
    return SavedSelection(best, sorted(selection.diverged))


def _restore_selection(folder: Path, model: LinearProbe, selection: Selection) -> Path | None:
    """Offer the best heads of an interrupted training again, and return its checkpoint if there is one."""
    interrupted = last_checkpoint(folder)
    if interrupted is None:
        return None
    checkpoint, saved = interrupted
    logger.info("Resuming the training from %s.", checkpoint)
    head_of_layer = {spec["layer"]: head for head, spec in zip(model.heads, model.config.heads, strict=True)}
    for layer, saved_head in saved.best.items():
        head = copy.deepcopy(head_of_layer[layer])
        head.load_state_dict(saved_head.tensors)
        selection.offer(_candidate(layer, saved_head.params, head))
    selection.diverged.update(saved.diverged)
    return checkpoint
