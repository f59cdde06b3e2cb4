"""What a suite file holds, as plain values. A benchmark is one, and so is the file that makes a run again."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cmc_eval.core.options.groups import EncoderOptions, MachineOptions
from cmc_eval.core.options.option import declared
from cmc_eval.core.typed_paths import RANDOM

ZERO_SHOT = "zero-shot"
# These say which weights an encoder is. Its image size is part of a protocol instead.
OPTIONS_OF_WEIGHTS = tuple(name for name in declared(EncoderOptions) if name != "image_size")
# Whoever runs a benchmark chooses these, and its tasks fix all others.
FREE_OPTIONS = (*OPTIONS_OF_WEIGHTS, *(name for name in declared(MachineOptions) if name != "seed"), "cache_dir")
OPTIONS_OF_ONE_MACHINE = ("device", "batch_size", "workers", "cache_dir")

Fingerprints = Mapping[str, Mapping[str, str]]  # by split, and then by column


class BenchmarkName(NamedTuple):
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} version {self.version}"


@dataclass(frozen=True)
class PublishedScore:
    encoder: str
    revision: str  # a commit, or its beginning
    score: float  # the task's main one, as tables show it
    source: str
    draws: tuple[float, ...] = ()


@dataclass(frozen=True)
class DataPins:
    """What a dataset must be."""

    sizes: Mapping[str, int] = field(default_factory=dict)  # by split
    fingerprints: Fingerprints = field(default_factory=dict)  # of decoded content
    file_fingerprints: Fingerprints = field(default_factory=dict)  # of stored bytes, which need no decoding

    def __bool__(self) -> bool:
        return bool(self.sizes or self.fingerprints or self.file_fingerprints)


@dataclass(frozen=True)
class EncoderPins:
    """The fingerprints that an encoder may have. There can be one for each image size."""

    weights_fingerprints: tuple[str, ...] = ()
    preprocessing_fingerprints: tuple[str, ...] = ()


@dataclass(frozen=True)
class Unnamed:
    """Stands for a Python object. A file can only leave a variable in its place."""

    variable: str


@dataclass(frozen=True)
class ListedEncoder:
    source: object
    name: str
    options: Mapping[str, object] = field(default_factory=dict)
    pins: EncoderPins = EncoderPins()


@dataclass(frozen=True)
class ListedDataset:
    """In a benchmark, a task."""

    source: object
    name: str
    options: Mapping[str, object] = field(default_factory=dict)
    pins: DataPins = field(default_factory=DataPins)
    copy: str | None = None  # a local one, which is read in place of the Hub's
    published: tuple[PublishedScore, ...] = ()
    fault: str | None = None  # why it cannot be found


@dataclass(frozen=True)
class SuiteEntry:
    """One run of a suite."""

    encoder: ListedEncoder
    dataset: ListedDataset
    options: Mapping[str, object]  # all that apply
    benchmark: BenchmarkName | None

    @property
    def folder(self) -> Path:
        return Path(folder_name(self.dataset.name), folder_name(self.encoder.name))

    def __str__(self) -> str:
        return f"{self.encoder.name} on {self.dataset.name}"


@dataclass(frozen=True)
class SuiteSpec:
    encoders: tuple[ListedEncoder, ...]
    datasets: tuple[ListedDataset, ...]
    options: Mapping[str, object] = field(default_factory=dict)  # a benchmark's are in each of its tasks
    benchmark: BenchmarkName | None = None

    def entries(self) -> list[SuiteEntry]:
        return [
            SuiteEntry(encoder, dataset, {**self.options, **encoder.options, **dataset.options}, self.benchmark)
            for dataset in self.datasets
            for encoder in self.encoders
        ]


def command_asked_by(options: Mapping[str, object]) -> str:
    """Return the command that a suite's options stand for: zero-shot is a protocol there."""
    return "retrieve" if options.get("protocol") == ZERO_SHOT else "probe"


def default_name(source: str, options: Mapping[str, object]) -> str:
    """Not the whole path, so that a suite still finds its runs after its data has moved."""
    words = [
        "random" if source.startswith(RANDOM) else "",
        Path(source.removeprefix(RANDOM).replace("\\", "/")).name or source,
        Path(str(options.get("weights", ""))).stem,
        str(options.get("config", "")),
    ]
    return " ".join(word for word in words if word)


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name).strip(".-")[:60] or "run"
