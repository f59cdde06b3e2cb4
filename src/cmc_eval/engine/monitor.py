"""ProbeMonitor: how good a model's features are right now, for any training loop."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import datasets
import numpy as np
import torch

from cmc_eval.cmc.encoder.backbone import CMCBackbone
from cmc_eval.cmc.encoder.model import CMCModel
from cmc_eval.core.options.groups import Device
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.core.runtime.processes import Processes
from cmc_eval.core.runtime.training import random_state_kept
from cmc_eval.data.draws import split_for_validation
from cmc_eval.data.examples import Split, find_copies
from cmc_eval.data.facts import describe
from cmc_eval.data.labels import column_values, is_unlabeled
from cmc_eval.data.load import DatasetSource, as_dataset
from cmc_eval.data.source import CacheDir
from cmc_eval.encoders.families.module_backbone import OUTPUT
from cmc_eval.encoders.frozen import FrozenEncoder, Layers
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.features.extraction import Extractor, Readout
from cmc_eval.features.float32 import refuse_lost_variation, unit_vectors
from cmc_eval.features.reader_choice import reader_for
from cmc_eval.findings import Finding, caveat, collecting, report
from cmc_eval.methods.knn import UNTUNED_COUNT, find_neighbours
from cmc_eval.methods.logistic import check_strengths, fit_linear_probe
from cmc_eval.targets.spread import rank_me

_PROTOCOLS = ("knn", "logreg")
_SCORES = ("top1_accuracy", "rankme", "spread")


class ProbeMonitor:
    """Call it with the live module: `monitor(model)` gives `{"<layer>/top1_accuracy": ..., "<layer>/rankme": ...}`.

    It reads a frozen copy of the module, and the train split alone, of which a fifth is held out for top-1. The module
    and every random generator stay as they were. `findings` gathers what the calls have reported, each once.

    Args:
        dataset: A `DatasetDict`, or what `load_dataset` takes. With no class labels there is no top-1.
        layers: Names from the module's `named_modules()`; "last" is its output. With `encoder`, that one's layers.
        image_size, mean, std: The module's input, as `FrozenEncoder.from_module` takes them.
        encoder: Makes the `FrozenEncoder` from the module, in place of those three. A `CMCModel` needs none.
        scores: Some of `top1_accuracy`, `rankme` and `spread`: the mean deviation of the unit features' dimensions
            times the root of their number, which is 1 for features in all directions and 0 for collapsed ones.
        protocol: For top-1: `knn`, with 20 neighbours, or `logreg`, with the strength `l2`.
        max_items: A larger train split is sampled down to this, once, from `seed`.
        device: By default, the module's.
    """

    def __init__(
        self,
        dataset: DatasetSource,
        *,
        layers: Layers = "last",
        image_size: int | None = None,
        mean: Sequence[float] = Preprocessing.mean,
        std: Sequence[float] = Preprocessing.std,
        encoder: Callable[..., FrozenEncoder] | None = None,
        scores: Sequence[str] | None = None,
        protocol: str = "knn",
        l2: float = 0.01,
        max_items: int = 10_000,
        seed: int = 0,
        device: str | Device | None = None,
        cache_dir: CacheDir = None,
    ) -> None:
        scores = [scores] if isinstance(scores, str) else scores
        for kind, name, known in (
            ("protocol", protocol, _PROTOCOLS),
            *(("score", each, _SCORES) for each in scores or ()),
        ):
            if name not in known:
                raise unknown_name(kind, name, known)
        if max_items < 2:
            raise InputError(f"max_items must be at least 2, got {max_items}.")
        if encoder is not None and (image_size, mean, std) != (None, Preprocessing.mean, Preprocessing.std):
            raise InputError("image_size, mean and std do not apply beside encoder. Give them to its FrozenEncoder.")
        self.findings: list[Finding] = []
        self._freeze, self._layers, self._input = encoder, layers, (image_size, mean, std)
        self._protocol, self._l2, self._device, self._cache_dir = protocol, check_strengths(l2), device, cache_dir
        with random_state_kept(torch.device("cpu")):
            data = as_dataset(dataset, {"cache_dir": cache_dir})
            self._facts, sample = describe(data), _training_sample(data, max_items, seed)
            has_labels = sample is not None and not is_unlabeled(sample, ["label"])
            self._scores = list(scores or _SCORES[0 if has_labels else 1 :])
            if sample is None or ("top1_accuracy" in self._scores and not has_labels):
                raise InputError("A probe during training needs a train split with class labels; RankMe needs images.")
            runtime = replace(Runtime.choose("cpu", cache_dir=cache_dir), processes=Processes())
            self._split = Split("train", sample, runtime)
            if "top1_accuracy" in self._scores:
                self._labels = column_values(sample, "label").to_numpy()
                examples = self._split.all_rows()
                find_copies([examples], runtime)
                units = examples.units
                self._fitting, self._held = split_for_validation(self._labels, units, seed, "Train without the probe")

    def __call__(self, module: torch.nn.Module) -> dict[str, float]:
        runtime = self._runtime(module)
        with random_state_kept(runtime.device), full_float32(), collecting(self.findings):
            encoder, layers = self._frozen(module, runtime)
            reader = reader_for(encoder, self._facts, cache_dir=runtime.cache_dir)
            # Kept in memory: weights that change at every step would only fill the cache.
            found = Extractor(encoder, Readout(layers), reader, runtime).extract_unstored(self._split.dataset, "train")
            return {
                f"{layer}/{key}": self._score(key, features, runtime.device)
                for layer, features in found.items()
                for key in self._scores
            }

    def check(self, module: torch.nn.Module) -> None:
        """Find a wrong layer or input size now, not after hours."""
        runtime = self._runtime(module)
        with random_state_kept(runtime.device), collecting(self.findings):
            self._frozen(module, runtime)

    def _runtime(self, module: torch.nn.Module) -> Runtime:
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"Expected the torch module that is in training, got a {type(module).__name__}.")
        device = self._device or next(module.parameters(), torch.empty(0)).device
        return Runtime.choose(device, cache_dir=self._cache_dir, workers=0, measures_rank="rankme" in self._scores)

    def _frozen(self, module: torch.nn.Module, runtime: Runtime) -> tuple[FrozenEncoder, tuple[str, ...]]:
        layers = self._layers
        if self._freeze is not None:
            encoder = self._freeze(module)
        elif isinstance(module, CMCModel):
            encoder = _frozen_copy(module)
        else:
            is_wrapped = isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel)
            asked = [name.strip() for name in layers.split(",")] if isinstance(layers, str) else layers
            names, (size, mean, std) = [OUTPUT if name == "last" else name for name in asked], self._input
            bare = module.module if is_wrapped else getattr(module, "_orig_mod", module)
            encoder, layers = FrozenEncoder.from_module(bare, names, image_size=size, mean=mean, std=std), "all"  # type: ignore[arg-type]
        if not isinstance(encoder, FrozenEncoder):
            raise InputError(f"encoder must return a FrozenEncoder, got a {type(encoder).__name__}.")
        return encoder.to(runtime.device), tuple(encoder.resolve_layers(layers))

    def _score(self, key: str, features: np.ndarray, device: torch.device) -> float:
        if not np.isfinite(features).all():
            return float("nan")  # whether a diverged run stops is for its owner to decide
        try:
            refuse_lost_variation(features)
        except InputError:
            report(caveat("features_beyond_float32", "Scores are NaN where float32 cannot hold a layer's differences."))
            return float("nan")
        if key == "rankme":
            return rank_me(torch.from_numpy(features))[0]
        if key == "spread":
            return float(unit_vectors(torch.from_numpy(features)).std(0).mean()) * features.shape[1] ** 0.5
        train, labels = features[self._fitting], self._labels[self._fitting]
        held, truth = features[self._held], self._labels[self._held]
        if self._protocol == "logreg":
            fit = fit_linear_probe(train, labels, l2=self._l2, device=device)
            self.findings += [finding for finding in fit.findings if finding not in self.findings]
            return float((fit.predict(held) == truth).mean())
        neighbours = find_neighbours(train, labels, len(self._facts.class_names), held, UNTUNED_COUNT, device)
        return float((neighbours.log_votes(UNTUNED_COUNT).argmax(1) == truth).mean())


def _training_sample(data: datasets.DatasetDict, count: int, seed: int) -> datasets.Dataset | None:
    train = data.get("train", data.get("unlabeled"))
    return train and train.select(np.sort(np.random.default_rng(seed).permutation(len(train))[:count]))


def _frozen_copy(model: CMCModel) -> FrozenEncoder:
    # Rebuilt, because a deep copy would bring along the gradients and Accelerate's wrapper around `forward`.
    twin = CMCModel(model.config)
    twin.load_state_dict(model.state_dict())
    return FrozenEncoder(CMCBackbone(twin), {"id": "the model in training", "revision": None})
