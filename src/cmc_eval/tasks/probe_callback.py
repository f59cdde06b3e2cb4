"""A TrainerCallback that shows, during anyone's pre-training, how good the features have become."""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from transformers import Trainer, TrainerCallback

from cmc_eval.encoders.cmc_backbone import CMCBackbone
from cmc_eval.encoders.cmc_model import CMCModel
from cmc_eval.encoders.frozen import FrozenEncoder, Layers
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.features.batches import stream_stacks
from cmc_eval.features.reader_choice import reader_for
from cmc_eval.features.reading import FrameSampling
from cmc_eval.features.runtime import Runtime
from cmc_eval.loaders.columns import standardize
from cmc_eval.loaders.content import undecoded
from cmc_eval.loaders.facts import describe
from cmc_eval.loaders.labels import column_values, is_unlabeled
from cmc_eval.loaders.load import load_dataset
from cmc_eval.loaders.source import CacheDir
from cmc_eval.probes.knn import find_neighbours
from cmc_eval.probes.logreg import check_strengths, fit_linear_probe
from cmc_eval.probes.validation import split_for_validation

_PROTOCOLS = ("knn", "logreg")
_NEIGHBOURS = 20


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
        dataset: Any,
        *,
        every: int = 500,
        encoder: Callable[[Any], FrozenEncoder] | None = None,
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
        with _random_state_kept(self._runtime.device):
            data = standardize(dataset) if isinstance(dataset, Mapping) else load_dataset(dataset, cache_dir=cache_dir)
            self._facts = describe(data)
            self._rows = undecoded(_labelled_sample(data, max_items, seed))
            self._labels = column_values(self._rows, "label").to_numpy()
            groups = np.array(column_values(self._rows, "group")) if "group" in self._rows.features else None
            self._fitting, self._held = split_for_validation(self._labels, groups, seed, "Train without the probe")

    def on_train_begin(self, args: Any, state: Any, control: Any, **unused: Any) -> None:
        """Find a wrong layer or encoder now, not after hours."""
        with _random_state_kept(self._runtime.device):
            self._encoder().resolve_layers(self._layers)

    def on_step_end(self, args: Any, state: Any, control: Any, **unused: Any) -> None:
        if state.global_step % self._every or not state.is_world_process_zero:
            return
        with _random_state_kept(self._runtime.device):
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
        sampling = FrameSampling() if self._facts.task == "video" else None
        frames = sampling.count if sampling else 1
        reader = reader_for(encoder, self._facts, sampling, runtime.cache_dir)
        step, rows = max(runtime.images_per_batch(encoder.preprocessing.crop) // frames, 1), range(len(self._rows))
        parts = []
        for stacks in stream_stacks(self._rows, reader, [rows[at : at + step] for at in rows[::step]], runtime):
            pixel_values = encoder.backbone.to_pixel_values(stacks)
            with runtime.autocast():
                found = encoder(pixel_values, self._layers)
            parts.append({layer: values.unflatten(0, (-1, frames)).mean(1).cpu() for layer, values in found.items()})
        return {layer: torch.cat([part[layer] for part in parts]).numpy() for layer in parts[0]}

    def _top1(self, features: np.ndarray) -> float:
        if not np.isfinite(features).all():
            return float("nan")  # whether a diverged run stops is for its owner to decide
        train, labels, device = features[self._fitting], self._labels[self._fitting], self._runtime.device
        held, truth = features[self._held], self._labels[self._held]
        if self._protocol == "logreg":
            return float((fit_linear_probe(train, labels, l2=self._l2, device=device).predict(held) == truth).mean())
        neighbours = find_neighbours(train, labels, held, _NEIGHBOURS, device)
        return float((neighbours.log_votes(_NEIGHBOURS, self._labels.max() + 1).argmax(1) == truth).mean())


def _labelled_sample(data: Any, count: int, seed: int) -> Any:
    train = data.get("train")
    if not hasattr(train, "__len__") or "label" not in train.features or is_unlabeled(train):
        raise InputError("A probe during training needs a train split with class labels, loaded without streaming.")
    return train.select(np.sort(np.random.default_rng(seed).permutation(len(train))[:count]))


def _frozen_copy(model: CMCModel) -> FrozenEncoder:
    # Rebuilt, because a deep copy would bring along the gradients and Accelerate's wrapper around `forward`.
    twin = CMCModel(model.config)
    twin.load_state_dict(model.state_dict())
    return FrozenEncoder(CMCBackbone(twin), {"id": "the model in training", "revision": None})


@contextmanager
def _random_state_kept(device: torch.device) -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    on_cpu = device.type == "cpu"
    try:
        with torch.random.fork_rng([] if on_cpu else [device], device_type="cuda" if on_cpu else device.type):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
