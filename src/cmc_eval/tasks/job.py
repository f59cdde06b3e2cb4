"""What every task shares: its data, encoder and machine, and the parts of the record that describe them."""

import importlib.metadata
import logging
import os
import platform
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
import xxhash

from cmc_eval import __version__
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError
from cmc_eval.features import processes
from cmc_eval.features.runtime import Runtime
from cmc_eval.loaders.columns import standardize
from cmc_eval.loaders.facts import describe
from cmc_eval.loaders.load import load_dataset
from cmc_eval.results.record import Result
from cmc_eval.results.run_folder import require_writable
from cmc_eval.tasks.options import DATASET_OPTIONS, ENCODER_OPTIONS, PathLike, RunOptions

logger = logging.getLogger(__name__)

Options = TypeVar("Options", bound=RunOptions)
Encoder = TypeVar("Encoder", bound=FrozenEncoder)
_LIBRARIES = ("torch", "transformers", "timm", "datasets", "numpy", "pillow")


class Job(Generic[Options]):
    """Loads the dataset at once and the encoder on request, so that faults in the data show first."""

    def __init__(self, encoder: Any, dataset: Any, options: Options, out: PathLike | None) -> None:
        self._started = time.perf_counter()
        self.options, self.out = options, out
        self.encoder_source, self.dataset_source = encoder, dataset
        self.timings: dict[str, float] = {}
        if out is not None:
            require_writable(Path(out))
        self.runtime = Runtime.choose(
            options.device, options.precision, options.cache_dir, options.batch_size, options.workers
        )
        processes.join(self.runtime.device)
        self.data = self.load_data()
        self.facts = describe(self.data)
        self.notes = list(self.facts.notes)
        if self.facts.partial:
            self.note(
                f"This copy of {self.facts.name} is partial, so its scores cannot be compared with published ones."
            )

    def load_data(self, **changes: Any) -> Any:
        with self.timed("loading"):
            if isinstance(self.dataset_source, str | os.PathLike):
                given = self.options.given(DATASET_OPTIONS) | changes
                return load_dataset(self.dataset_source, cache_dir=self.options.cache_dir, **given)
            self.options.refuse(("config", "data_dir", "depth_scale"), "to a dataset that is already loaded")
            if not isinstance(self.dataset_source, Mapping):
                kind = type(self.dataset_source).__name__
                raise InputError(f"dataset: expected a name, a folder or a DatasetDict of splits, got a {kind}.")
            if not all(hasattr(split, "__len__") for split in self.dataset_source.values()):
                raise InputError("A streaming dataset cannot be scored, as rows are read by number. Load it whole.")
            return standardize(self.dataset_source, columns=self.options.columns)

    def load_encoder(self, kind: type[Encoder] = FrozenEncoder) -> Encoder:  # type: ignore[assignment]
        source, options = self.encoder_source, self.options
        if isinstance(source, str | os.PathLike):
            with self.timed("loading"):
                given = options.given(ENCODER_OPTIONS)
                return kind.from_pretrained(source, image_size=options.image_size, seed=options.seed, **given)
        if not isinstance(source, kind):
            raise InputError(
                f"encoder: expected a name, a folder or a FrozenEncoder, got a {type(source).__name__}. "
                "Wrap a module with FrozenEncoder.from_module(module, layers=[...])."
            )
        options.refuse(ENCODER_OPTIONS, "to a FrozenEncoder; give it to FrozenEncoder.from_pretrained")
        if options.image_size is None:
            return source
        return source.with_preprocessing(source.preprocessing.with_image_size(options.image_size))

    def note(self, text: str) -> None:
        """Say it now, and again in the record and the report."""
        if text not in self.notes:
            logger.warning("%s", text)
            self.notes.append(text)

    @contextmanager
    def timed(self, step: str) -> Iterator[None]:
        """Adds the block's seconds to `step`, less those of steps timed inside it."""
        started, counted = time.perf_counter(), sum(self.timings.values())
        yield
        inner = sum(self.timings.values()) - counted
        self.timings[step] = self.timings.get(step, 0.0) + time.perf_counter() - started - inner

    def describe_dataset(self, train: Sequence[np.ndarray], test: Sequence[np.ndarray], **more: Any) -> dict[str, Any]:
        """`train` and `test` are arrays, a row per item, that identify the items and their targets."""
        return {
            "name": self.facts.name,
            "config": self.facts.config,
            "fingerprint": _fingerprint([*train, *test]),
            "test_fingerprint": _fingerprint(test),
            "train_size": len(train[0]) if train else 0,
            "test_size": len(test[0]),
            "partial": self.facts.partial,
            **more,
        }

    def result(self, **task_fields: Any) -> Result:
        """A Result with this job's notes, timings, versions and device."""
        timings = {**self.timings, "total": time.perf_counter() - self._started}
        versions = {"cmc-eval": __version__, "python": platform.python_version()}
        return Result(
            task=task_fields.pop("task", self.facts.task),
            timings={f"{step}_seconds": round(seconds, 2) for step, seconds in timings.items()},
            versions=versions | {name: importlib.metadata.version(name) for name in _LIBRARIES},
            device={**self.runtime.describe(), "processes": processes.world_size(), "threads": torch.get_num_threads()},
            notes=self.notes,
            **task_fields,
        )

    def keep(self, result: Result) -> Result:
        """Write the run, once however many processes there are."""
        if (out := self.out) is not None:
            processes.on_main(lambda: result.save(out))
            result.folder = Path(out)
        return result


def describe_encoder(encoder: FrozenEncoder) -> dict[str, Any]:
    return {
        **encoder.origin,
        "weights_fingerprint": encoder.weights_fingerprint(),
        "views": list(encoder.views),
        "preprocessing": encoder.preprocessing.to_dict(),
    }


def describe_spread(over: str, seeds: Sequence[int], scores: Sequence[Mapping[str, float]]) -> dict[str, Any] | None:
    """The record's `spread`: each run's scores, their mean and their sample standard deviation."""
    if len(scores) < 2:
        return None
    columns = {key: [run[key] for run in scores] for key in scores[0]}
    return {
        "over": over,
        "runs": [{"seed": seed, "scores": dict(run)} for seed, run in zip(seeds, scores, strict=True)],
        "mean": {key: float(np.mean(values)) for key, values in columns.items()},
        "std": {key: float(np.std(values, ddof=1)) for key, values in columns.items()},
    }


def _fingerprint(arrays: Sequence[np.ndarray]) -> str:
    digest = xxhash.xxh3_128()
    for array in arrays:
        digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.hexdigest()
