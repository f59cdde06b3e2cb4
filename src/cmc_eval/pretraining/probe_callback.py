"""A TrainerCallback that shows, during anyone's pre-training, how good the features have become."""

from collections.abc import Callable

import datasets
import numpy as np
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from cmc_eval.encoders.cmc.backbone import CMCBackbone
from cmc_eval.encoders.cmc.model import CMCModel
from cmc_eval.encoders.frozen import FrozenEncoder, Layers
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.features.extraction import Extractor, Readout
from cmc_eval.features.reader_choice import reader_for
from cmc_eval.loaders.facts import describe
from cmc_eval.loaders.labels import column_values, is_unlabeled
from cmc_eval.loaders.load import DatasetSource, as_dataset
from cmc_eval.loaders.source import CacheDir
from cmc_eval.methods.knn import UNTUNED_COUNT, find_neighbours
from cmc_eval.methods.logistic import check_strengths, fit_linear_probe
from cmc_eval.runtime.machine import Runtime
from cmc_eval.runtime.training import random_state_kept
from cmc_eval.splits.draws import split_for_validation
from cmc_eval.splits.examples import Examples, Split

_PROTOCOLS = ("knn", "logreg")


class ProbeCallback(TrainerCallback):
    """Logs `probe/<layer>/top1_accuracy` every `every` steps: `trainer.add_callback(ProbeCallback(trainer, ...))`.

    The probe reads a frozen copy of the model, and is scored on a held-out fifth of the train split, so that choosing
    a checkpoint by it leaves the test split untouched. The run continues exactly as it would have without it.

    Args:
        trainer: Its `log` takes the scores to every integration.
        dataset: Labelled images or videos: a `DatasetDict`, or what `load_dataset` takes.
        encoder: Makes the `FrozenEncoder` from the model in training, such as
            `lambda model: FrozenEncoder.from_module(model.backbone, image_size=96)`. A `CMCModel` needs none.
        protocol: `knn`, with 20 neighbours, or `logreg`, with the strength `l2`.
        max_items: A larger train split is sampled down to this, once, from `seed`.
    """

    def __init__(
        self,
        trainer: Trainer,
        dataset: DatasetSource,
        *,
        every: int = 500,
        encoder: Callable[..., FrozenEncoder] | None = None,
        protocol: str = "knn",
        layers: Layers = "last",
        l2: float = 0.01,
        max_items: int = 10_000,
        seed: int = 0,
        cache_dir: CacheDir = None,
    ) -> None:
        if protocol not in _PROTOCOLS:
            raise unknown_name("protocol", protocol, _PROTOCOLS)
        if min(every, max_items) < 1:
            raise InputError(f"every and max_items must be at least 1, got {every} and {max_items}.")
        if encoder is None and not isinstance(trainer.model, CMCModel):
            raise InputError(
                "Say how images reach your model's features, as in "
                "encoder=lambda model: FrozenEncoder.from_module(model.backbone, image_size=224)."
            )
        self._trainer, self._every, self._freeze = trainer, every, encoder or _frozen_copy
        self._protocol, self._layers, self._l2 = protocol, layers, check_strengths(l2)
        self._runtime = Runtime.choose(trainer.args.device, cache_dir=cache_dir, workers=0)
        with random_state_kept(self._runtime.device):
            data = as_dataset(dataset, {"cache_dir": cache_dir})
            self._facts, sample = describe(data), _labelled_sample(data, max_items, seed)
            self._split = Split("train", sample, self._runtime.cache_dir)
            self._labels = column_values(sample, "label").to_numpy()
            units = Examples(self._split, np.arange(len(sample)), self._labels).units
            self._fitting, self._held = split_for_validation(self._labels, units, seed, "Train without the probe")

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **unused: object
    ) -> None:
        """Find a wrong layer or encoder now, not after hours."""
        with random_state_kept(self._runtime.device):
            self._encoder().resolve_layers(self._layers)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **unused: object
    ) -> None:
        if state.global_step % self._every or not state.is_world_process_zero:
            return
        with random_state_kept(self._runtime.device):
            scores = {f"probe/{layer}/top1_accuracy": self._top1(found) for layer, found in self._features().items()}
            # Logging clears this flag, and the step's loss would go unlogged while other processes wait for it.
            should_log = control.should_log
            self._trainer.log(scores)
            control.should_log = should_log

    def _encoder(self) -> FrozenEncoder:
        encoder = self._freeze(self._trainer.model)
        if not isinstance(encoder, FrozenEncoder):
            raise InputError(f"encoder must return a FrozenEncoder, got a {type(encoder).__name__}.")
        return encoder.to(self._runtime.device)

    def _features(self) -> dict[str, np.ndarray]:
        """Kept in memory: weights that change at every step would only fill the cache."""
        encoder, runtime = self._encoder(), self._runtime
        reader = reader_for(encoder, self._facts, cache_dir=runtime.cache_dir)
        readout = Readout(tuple(encoder.resolve_layers(self._layers)))
        return Extractor(encoder, readout, reader, runtime).extract_unstored(self._split.dataset, "train")

    def _top1(self, features: np.ndarray) -> float:
        if not np.isfinite(features).all():
            return float("nan")  # whether a diverged run stops is for its owner to decide
        train, labels, device = features[self._fitting], self._labels[self._fitting], self._runtime.device
        held, truth = features[self._held], self._labels[self._held]
        if self._protocol == "logreg":
            return float((fit_linear_probe(train, labels, l2=self._l2, device=device).predict(held) == truth).mean())
        neighbours = find_neighbours(train, labels, len(self._facts.class_names), held, UNTUNED_COUNT, device)
        return float((neighbours.log_votes(UNTUNED_COUNT).argmax(1) == truth).mean())


def _labelled_sample(data: datasets.DatasetDict, count: int, seed: int) -> datasets.Dataset:
    train = data.get("train")
    if train is None or "label" not in train.features or is_unlabeled(train):
        raise InputError("A probe during training needs a train split with class labels.")
    return train.select(np.sort(np.random.default_rng(seed).permutation(len(train))[:count]))


def _frozen_copy(model: CMCModel) -> FrozenEncoder:
    # Rebuilt, because a deep copy would bring along the gradients and Accelerate's wrapper around `forward`.
    twin = CMCModel(model.config)
    twin.load_state_dict(model.state_dict())
    return FrozenEncoder(CMCBackbone(twin), {"id": "the model in training", "revision": None})
