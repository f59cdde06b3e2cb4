"""ProbeMonitor: how good a model's features are right now, for any training loop."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from cmc_eval.core.options.groups import Device, Options
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.core.runtime.processes import Processes
from cmc_eval.core.runtime.training import random_state_kept
from cmc_eval.data.examples import Split, find_copies
from cmc_eval.data.labels import is_unlabeled
from cmc_eval.data.load import DatasetSource
from cmc_eval.data.source import CacheDir
from cmc_eval.encoders.families.module_backbone import OUTPUT
from cmc_eval.encoders.frozen import FrozenEncoder, Layers
from cmc_eval.engine.feature_sources import UnstoredFeatures
from cmc_eval.engine.fitting import training_set
from cmc_eval.engine.linear_probe import check_strengths
from cmc_eval.engine.outcomes import predict
from cmc_eval.engine.reading import load_data
from cmc_eval.engine.validation import hold_out_validation
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.features.float32 import refuse_lost_variation, unit_vectors
from cmc_eval.features.reader_choice import reading_as
from cmc_eval.findings import Finding, caveat, collecting, report
from cmc_eval.methods.feature_request import request_pooled
from cmc_eval.methods.knn import NearestNeighbours
from cmc_eval.methods.logreg import LogisticRegression
from cmc_eval.methods.selection import Selection
from cmc_eval.targets.classes import Classes
from cmc_eval.targets.rankme import rank_me

_METHODS = {"knn": NearestNeighbours, "logreg": LogisticRegression}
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
        mean: Sequence[float] | float | None = None,
        std: Sequence[float] | float | None = None,
        encoder: Callable[..., FrozenEncoder] | None = None,
        scores: Sequence[str] | None = None,
        protocol: str = "knn",
        l2: float = 0.01,
        max_items: int = 10_000,
        seed: int = 0,
        device: str | Device | None = None,
        cache_dir: CacheDir = None,
    ) -> None:
        scores = [scores] if isinstance(scores, str) else list(scores or ())
        if protocol not in _METHODS:
            raise unknown_name("protocol", protocol, _METHODS)
        for key in scores:
            if key not in _SCORES:
                raise unknown_name("score", key, _SCORES)
        if max_items < 2:
            raise InputError(f"max_items must be at least 2, got {max_items}.")
        if encoder is not None and any(value is not None for value in (image_size, mean, std)):
            raise InputError("image_size, mean and std do not apply beside encoder. Give them to its FrozenEncoder.")
        strength, *others = check_strengths(l2)
        if others:
            raise InputError(f"l2: expected one strength, got {l2}.")

        self.findings: list[Finding] = []
        self._freeze = encoder
        self._layers = layers
        self._image_size = image_size
        self._mean = mean
        self._std = std
        self._seed = seed
        self._device = device
        self._options: Options = {"cache_dir": cache_dir, "l2": strength}
        with random_state_kept(torch.device("cpu")):
            self._read_sample(dataset, scores, max_items)
            if "top1_accuracy" in self._scores:
                self._prepare_probe(protocol)

    def __call__(self, module: torch.nn.Module) -> dict[str, float]:
        runtime = self._runtime(module)
        with random_state_kept(runtime.device), full_float32(), collecting(self.findings):
            source = self._feature_source(module, runtime)
            source.extract(self._sample, np.arange(len(self._sample)))
            scores = {}
            for layer in source.layers:
                for key, value in self._scores_of_layer(source, layer, runtime).items():
                    scores[f"{layer}/{key}"] = value
            return scores

    def check(self, module: torch.nn.Module) -> None:
        """Find a wrong layer or input size now, not after hours."""
        runtime = self._runtime(module)
        with random_state_kept(runtime.device), collecting(self.findings):
            self._feature_source(module, runtime)

    def _read_sample(self, dataset: DatasetSource, scores: Sequence[str], max_items: int) -> None:
        data = load_data(dataset, {"cache_dir": self._options["cache_dir"]})
        [splits] = data.datasets
        train = splits.get("train", splits.get("unlabeled"))
        has_labels = train is not None and not is_unlabeled(train, ["label"])
        self._scores = list(scores) or [key for key in _SCORES if has_labels or key != "top1_accuracy"]
        if train is None or ("top1_accuracy" in self._scores and not has_labels):
            raise InputError("A probe during training needs a train split with class labels; RankMe needs images.")
        rows = np.sort(np.random.default_rng(self._seed).permutation(len(train))[:max_items])
        # One process may call the monitor alone.
        runtime = replace(Runtime.choose("cpu", cache_dir=self._options["cache_dir"]), processes=Processes())
        self._facts = data.facts
        self._sample = Split("train", train.select(rows), runtime)

    def _prepare_probe(self, protocol: str) -> None:
        target = Classes(self._facts, {"select": "top1_accuracy"})
        self._method = _METHODS[protocol](target, self._options)
        examples = target.read(self._sample)
        find_copies([examples], self._sample.runtime)
        self._fitting, self._validation = hold_out_validation(target, examples, self._seed, "Train without the probe")
        with collecting(self.findings):
            target.check(self._fitting, self._validation)

    def _runtime(self, module: torch.nn.Module) -> Runtime:
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"Expected the torch module that is in training, got a {type(module).__name__}.")
        device = self._device or next(module.parameters(), torch.empty(0)).device
        cache_dir = self._options["cache_dir"]
        return Runtime.choose(device, cache_dir=cache_dir, workers=0, measures_rank="rankme" in self._scores)

    def _feature_source(self, module: torch.nn.Module, runtime: Runtime) -> UnstoredFeatures:
        encoder, layers = self._frozen_copy(module)
        if not isinstance(encoder, FrozenEncoder):
            raise InputError(f"encoder must return a FrozenEncoder, got a {type(encoder).__name__}.")
        encoder = reading_as(encoder.to(runtime.device), self._facts)
        request = request_pooled(encoder, self._facts, self._options | {"layers": layers}, "default")
        return UnstoredFeatures(request, runtime)

    def _frozen_copy(self, module: torch.nn.Module) -> tuple[FrozenEncoder, Layers]:
        """Return the encoder, and which of its layers are scored."""
        if self._freeze is not None:
            return self._freeze(module), self._layers
        if freezes_itself(module):
            return module.frozen_copy(), self._layers  # type: ignore[operator]
        if isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
            module = module.module
        else:
            module = getattr(module, "_orig_mod", module)  # as torch.compile keeps it
        asked = [name.strip() for name in self._layers.split(",")] if isinstance(self._layers, str) else self._layers
        names = [OUTPUT if name == "last" else name for name in asked]
        encoder = FrozenEncoder.from_module(module, names, image_size=self._image_size, mean=self._mean, std=self._std)  # type: ignore[arg-type]
        return encoder, "all"

    def _scores_of_layer(self, source: UnstoredFeatures, layer: str, runtime: Runtime) -> dict[str, float]:
        features = source.features(self._sample.all_rows())[layer][:]
        if not _can_be_scored(features):
            return dict.fromkeys(self._scores, float("nan"))
        scores = {}
        for key in self._scores:
            if key == "top1_accuracy":
                scores[key] = self._accuracy(source, layer, runtime)
            elif key == "rankme":
                scores[key] = rank_me(torch.from_numpy(features))[0]
            else:
                scores[key] = float(unit_vectors(torch.from_numpy(features)).std(0).mean()) * features.shape[1] ** 0.5
        return scores

    def _accuracy(self, source: UnstoredFeatures, layer: str, runtime: Runtime) -> float:
        """Nothing is tuned, so the held-out items are the probe's test set."""
        method = self._method
        train = training_set(method, source, self._fitting, runtime, self._seed, has_validation=False)
        selection = Selection(None)
        method.fit(replace(train, layers=(layer,)), selection)
        logits = predict(method, selection.best[layer], source.features(self._validation))
        return method.target.evaluate(self._validation, logits, self._fitting).scores["top1_accuracy"]


def freezes_itself(module: torch.nn.Module) -> bool:
    """Return whether the module knows how images reach its features, as a `CMCModel` does."""
    return hasattr(module, "frozen_copy")


def _can_be_scored(features: np.ndarray) -> bool:
    if not np.isfinite(features).all():
        return False  # whether a diverged run stops is for its owner to decide
    try:
        refuse_lost_variation(features)
    except InputError:
        report(caveat("features_beyond_float32", "Scores are NaN where float32 cannot hold a layer's differences."))
        return False
    return True
