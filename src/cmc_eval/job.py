"""What the parts of a run share: its options, machine, data and encoder, its findings and its clock."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar, cast

import datasets

from cmc_eval.core.options.groups import EncoderOptions, Options, PathLike
from cmc_eval.core.options.option import declared, refuse
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.data.facts import describe
from cmc_eval.data.groups import UnmatchedPatternError
from cmc_eval.data.load import DatasetSource, as_dataset, official_splits
from cmc_eval.data.pixel_ranges import has_sixteen_bit_images, refuse_dark_images, with_full_ranges
from cmc_eval.data.request import AbsentColumnError, ReadOptions, stated_columns
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError
from cmc_eval.features.camera import read_camera, require_camera
from cmc_eval.features.precomputed import PRECOMPUTED, Precomputed
from cmc_eval.findings import Finding, caveat, collecting, info, report

EncoderSource = PathLike | FrozenEncoder
Encoder = TypeVar("Encoder", bound=FrozenEncoder)
_FOR_TEST_SETS = ("cache_dir", "target", "num_labels", "ignore_index", "group_pattern", "transform")
_FOR_ENCODERS = (
    *declared(EncoderOptions),
    *("pooling", "last_blocks", "frames", "clips", "all_splits", "config", "data_dir", "layout", "bit_depth"),
    *("storage", "eager", "transform"),
)


class Job:
    """Loads the dataset at once and the encoder on request, so that faults in the data show first."""

    def __init__(self, encoder: EncoderSource, dataset: DatasetSource, options: Options) -> None:
        self.options, self.seed, self._encoder = options, options.get("seed", 0), encoder
        self.timings: dict[str, float] = {}
        self.started = time.perf_counter()
        chosen = Runtime.choose(
            options.get("device"),
            options.get("precision", "auto"),
            options.get("cache_dir"),
            options.get("batch_size"),
            options.get("workers"),
            measures_rank=options.get("target") == "none",
        )
        self.runtime = replace(chosen, storage=options.get("storage", "fp32"), is_eager=options.get("eager", False))
        self.runtime.processes.join(self.runtime.device)
        self.findings: list[Finding] = []
        self.arrays: Precomputed | None = None  # in place of an encoder
        with self.timed("loading"), self.runtime.processes.main_first(), self.collecting_findings():
            if encoder == PRECOMPUTED:
                refuse(options, _FOR_ENCODERS, "to precomputed features")
                self.arrays = Precomputed(_folder(dataset))
            is_several = options.get("all_splits")
            self.data = official_splits(dataset, options) if is_several else [self._load(dataset, options)]
            self.test_sets = {
                name: self._test_set(name, each) for name, each in (options.get("test_sets") or {}).items()
            }
            if not self.arrays:
                for data in (*self.data, *self.test_sets.values()):
                    refuse_dark_images(data)
        self.facts = describe(self.data[0])
        if "depth" not in self.facts.columns:
            refuse(options, ["intrinsics"], f"to {self.facts.name}, which has no depth")
        if camera := options.get("intrinsics"):
            self.facts = replace(self.facts, intrinsics=read_camera(camera))
        self.read = ""  # how the data was read, in one line
        self.findings[:0] = self.facts.findings
        if self.facts.partial:
            message = (
                f"This copy of {self.facts.name} is partial, so its scores cannot be compared with published ones."
            )
            with self.collecting_findings():
                report(caveat("partial_copy", message))

    def _load(self, dataset: DatasetSource, options: Options) -> datasets.DatasetDict:
        return (
            self.arrays.load(_folder(dataset), ReadOptions.of(options)) if self.arrays else as_dataset(dataset, options)
        )

    def _test_set(self, name: str, dataset: object) -> datasets.DatasetDict:
        """Of the options for the run's own dataset, those on what is predicted apply, and the columns that it has."""
        shared = {key: value for key, value in self.options.items() if key in _FOR_TEST_SETS}
        splits = {"test": dataset} if isinstance(dataset, datasets.Dataset) else dataset
        columns = stated_columns(self.options.get("columns") or {})
        while True:
            try:
                data = self._load(cast(DatasetSource, splits), cast(Options, shared | {"columns": columns or None}))
                if "bit_depth" in self.options and has_sixteen_bit_images(data):
                    return with_full_ranges(data, shared | {"bit_depth": self.options["bit_depth"]})
                return data
            except UnmatchedPatternError:
                del shared["group_pattern"]
                message = f"The names in the test set {name} do not match --group-pattern, so it is read without that."
                report(info("test_set_lacks_column", message))
                continue
            except InputError as error:
                absent = error.column if isinstance(error, AbsentColumnError) else None
                if not (roles := [role for role, names in columns.items() if absent in names]):
                    raise InputError(f"--test-set {name}: {error}") from error
            columns = {role: names for role, names in columns.items() if role not in roles}
            message = f"The test set {name} has no column {absent!r}, so it is read without --columns {roles[0]}."
            report(info("test_set_lacks_column", message))

    def load_encoder(self, kind: type[Encoder], image_size: int | None) -> Encoder:
        if self.arrays:
            raise InputError(
                "This protocol reads pixels, maps or texts, and precomputed features are vectors. "
                "Use logreg, ridge, knn or mieb."
            )
        source = self._encoder
        names = [name for name in declared(EncoderOptions) if name != "image_size"]
        if isinstance(source, str | os.PathLike):
            with self.timed("loading"):
                given = {name: value for name, value in self.options.items() if name in names}
                encoder = kind.from_pretrained(source, image_size=image_size, seed=self.seed, **given)  # type: ignore[arg-type]
            return self._checked(encoder)
        if not isinstance(source, FrozenEncoder):
            raise InputError(
                f"encoder: expected a name, a folder or a FrozenEncoder, got a {type(source).__name__}. "
                "Wrap a module with FrozenEncoder.from_module(module, layers=[...])."
            )
        if not isinstance(source, kind):
            raise InputError(
                f"The FrozenEncoder of {source.origin['id']} has no text tower. Give a CLIP or SigLIP model's name or "
                "folder, or an ImageTextEncoder."
            )
        refuse(self.options, names, "to a FrozenEncoder; give it to FrozenEncoder.from_pretrained")
        return self._checked(source.with_image_size(image_size))

    def _checked(self, encoder: Encoder) -> Encoder:
        if "normals" in encoder.views:
            require_camera(encoder.views, self.facts, encoder.backbone.network.config.intrinsics)
        elif self.options.get("target") != "normals" and "normals" not in self.facts.columns:
            refuse(self.options, ["intrinsics"], "where no normals are derived from depth")
        for finding in encoder.backbone.findings:
            report(finding)
        return encoder

    def collecting_findings(self) -> AbstractContextManager[list[Finding]]:
        """What the block reports goes into the record."""
        return collecting(self.findings)

    @contextmanager
    def timed(self, step: str) -> Iterator[None]:
        """Adds the block's seconds to `step`, less those of steps timed inside it."""
        started, counted = time.perf_counter(), sum(self.timings.values())
        yield
        inner = sum(self.timings.values()) - counted
        self.timings[step] = self.timings.get(step, 0.0) + time.perf_counter() - started - inner


def _folder(dataset: DatasetSource) -> Path:
    if not isinstance(dataset, str | os.PathLike):
        raise InputError(f"dataset: {PRECOMPUTED} features come in a folder, got a {type(dataset).__name__}.")
    return Path(dataset).expanduser()
