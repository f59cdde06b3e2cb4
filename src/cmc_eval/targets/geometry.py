"""What depth and normals share: a vector at each pixel, with holes. Images are scored one by one, then averaged."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import datasets
import numpy as np
import torch
import xxhash
from torch.nn import functional
from tqdm.auto import tqdm

from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.content import undecoded
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.headers import check_headers
from cmc_eval.errors import InputError
from cmc_eval.files.images import read_depth
from cmc_eval.findings import info, report
from cmc_eval.job import Job
from cmc_eval.targets.base import Facts, Merit, Outcome, Target
from cmc_eval.targets.geometry_report import Panels, geometry_section

_MAPS_FOR_UNITS = 16
_MOST_DEPTH_RATIO = 8  # centimetres are ten millimetres

Coarse = Iterable[torch.Tensor]  # each image's (C, h, w) map, as a head gives it


class Geometry(Target[Coarse]):
    """The truth is each map's `digest` and its count of known `pixels`; the maps are read when they are needed."""

    answer_views = ("depth", "normals")
    crop: str
    legend: str  # of the report's pictures

    @abstractmethod
    def truth_map(self, cell: object) -> np.ndarray:
        """(C, H, W), with 0 in every channel where nothing is trained on or scored."""

    @abstractmethod
    def at_full_size(self, coarse: torch.Tensor, size: tuple[int, ...]) -> np.ndarray:
        """A head's map as (C, H, W), in the truth's terms."""

    @abstractmethod
    def image_scores(self, predicted: np.ndarray, truth: np.ndarray) -> list[float]:
        """In the order of `scores`."""

    @abstractmethod
    def panels(self, predicted: np.ndarray, truth: np.ndarray) -> Panels:
        """The truth, the prediction and the error, as pictures."""

    def as_regressed(self, truth: torch.Tensor) -> torch.Tensor:
        """What a head is to give for it."""
        return truth

    def truth_maps(self, examples: Examples) -> Iterator[np.ndarray]:
        return (self.truth_map(row[self.column]) for row in examples.as_dataset().select_columns(self.column))

    def read(self, split: Split) -> Examples:
        truth = self.job.runtime.processes.on_main(lambda: self._survey(split))
        if not truth["pixels"].any():
            raise InputError(f"No pixel of the {split.name} split has a known {self.task}. Check --depth-scale.")
        if empty := np.flatnonzero(truth["pixels"] == 0).tolist():
            report(
                info(
                    "empty_maps",
                    f"{len(empty)} of the {len(truth)} images of {split.name}, such as row {empty[0]}, have no known "
                    "pixel, so they are neither trained on nor scored.",
                )
            )
        return Examples(split, np.arange(len(truth)), truth)

    def judge(self, examples: Examples, prediction: Coarse, taught: Examples) -> Outcome:
        [scores] = self._scores_by_image(examples, [prediction])
        if not np.isfinite(scores).all():
            raise InputError(f"The head gives NaN on {examples.split.name}. Lower --learning-rates.")
        counted = (examples.truth["pixels"] > 0).astype(np.int64)
        items = {kind.key: column for kind, column in zip(self.scores, scores.T, strict=True)}
        tallies = {key: ScoreStatistics.of_items(column, counted) for key, column in items.items()}
        return Outcome(tallies, items | {"pixels": examples.truth["pixels"]})

    def merits(self, examples: Examples, predictions: Sequence[Coarse], taught: Examples) -> list[Merit | None]:
        counted, main = examples.truth["pixels"] > 0, self.deciding
        column = list(self.scores).index(main)
        found = [each[counted, column].mean() for each in self._scores_by_image(examples, predictions)]
        return [(main.sign * float(each), 0.0) if np.isfinite(each) else None for each in found]

    def baseline(self, taught: Examples, examples: Examples) -> Coarse:
        """The mean training map, at the first one's size."""
        sums = torch.zeros(())
        for truth in map(torch.from_numpy, self.truth_maps(taught)):
            both = torch.cat([truth, truth.ne(0).any(0, keepdim=True)]).double()
            if sums.ndim and both.shape != sums.shape:
                both = functional.interpolate(both[None], sums.shape[1:], mode="nearest-exact")[0]
            sums = sums + both
        overall = sums[:-1].sum((1, 2), keepdim=True) / sums[-1].sum()
        mean = torch.where(sums[-1:] > 0, sums[:-1] / sums[-1:], overall)
        return [self.as_regressed(mean.float())] * len(examples)

    def adopt(self, rows: datasets.Dataset, facts: DatasetFacts) -> tuple[datasets.Dataset, tuple[int, ...]]:
        own = self.job.facts
        if self.column == "depth" and facts.depth_scale not in (None, own.depth_scale):
            raise InputError(
                f"its depth is in units of {facts.depth_scale:g} m, and that of {own.name} is not. Save both alike."
            )
        if self.column == "depth" and facts.depth_scale is None:
            self._require_same_units(rows)
        return rows, ()

    def strata(self, examples: Examples) -> np.ndarray:
        return np.where(examples.truth["pixels"] > 0, 0, -1)

    def members(self, examples: Examples) -> Sequence[tuple[str, np.ndarray]]:
        return [("all", np.flatnonzero(examples.truth["pixels"]))]

    def identity(self, examples: Examples, is_scored: bool) -> list[np.ndarray]:
        return [super().identity(examples, is_scored)[0], examples.truth["digest"]]

    def in_words(self) -> str:
        return ""

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Facts]:
        return {"protocol": {"depth_crop": self.crop, "scored": "per image, at the truth's full size, then averaged"}}

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], Coarse]) -> list[Section]:
        def drawn(row: Mapping[str, Any], coarse: torch.Tensor) -> Panels:
            truth = self.truth_map(row[self.column])
            return self.panels(self.at_full_size(coarse, truth.shape[1:]), truth)

        return [geometry_section(test, self.scores[0], outcome.items, predict, drawn, self.legend)]

    def _require_same_units(self, rows: datasets.Dataset) -> None:
        """For a further test set that does not state its units. Only `--depth-scale` speaks for it too."""
        name = self.job.facts.name
        if "depth_scale" not in self.job.options:
            raise InputError(
                f"it does not state the units of its depth. If they are those of {name}, give --depth-scale "
                f"{self.job.facts.depth_scale:g}; if not, save both alike."
            )
        ratio = _typical_depth(rows) / _typical_depth(self.job.data[0]["train"])
        if ratio > _MOST_DEPTH_RATIO or ratio < 1 / _MOST_DEPTH_RATIO:
            raise InputError(
                f"its stored depths are {ratio:.2g} times those of {name}, so their units seem to differ. Save both "
                "alike or, if they are alike, say so with `cmc-eval export-dataset --depth-scale`."
            )

    def _scores_by_image(self, examples: Examples, predictions: Sequence[Coarse]) -> np.ndarray:
        """(predictions, images, scores). Each truth is read once for all."""
        scores = np.zeros((len(predictions), len(examples), len(self.scores)))
        for row, (truth, *rivals) in enumerate(zip(self.truth_maps(examples), *predictions, strict=True)):
            for at, coarse in enumerate(rivals if truth.any() else ()):
                is_sound = coarse.isfinite().all()
                scores[at, row] = (
                    self.image_scores(self.at_full_size(coarse, truth.shape[1:]), truth) if is_sound else np.nan
                )
        return scores

    def _survey(self, split: Split) -> np.ndarray:
        truth = np.zeros(len(split.dataset), [("digest", np.uint8, 16), ("pixels", np.int64)])
        for number, row in enumerate(tqdm(split.dataset, f"Checking {split.name}", unit="map", delay=2, leave=False)):
            if lacking := [column for column in ("image", self.column) if row[column] is None]:
                raise InputError(f"Row {number} of {split.name} has no {lacking[0]}. Add it, or remove the row.")
            try:
                check_headers({"image": row["image"], self.column: row[self.column]})
                values = self.truth_map(row[self.column])
            except InputError as error:
                raise InputError(f"Row {number} of {split.name}: {error}") from error
            digest = xxhash.xxh3_128_digest(self._identifying(row[self.column], values))
            truth[number] = np.frombuffer(digest, np.uint8), values.any(axis=0).sum()
        return truth

    def _identifying(self, cell: object, values: np.ndarray) -> bytes:
        """Bytes that are the same on every machine."""
        return values.tobytes()


def _typical_depth(rows: datasets.Dataset) -> float:
    """The median stored value of a few maps; NaN if they have none."""
    sample = undecoded(rows).select_columns("depth")[:_MAPS_FOR_UNITS]["depth"]
    values = np.concatenate([read_depth(cell).ravel() for cell in sample])
    return float(np.median(values[values > 0])) if (values > 0).any() else float("nan")


def depth_scale_of(job: Job, what: str) -> float:
    if job.facts.depth_scale is None:
        raise InputError(
            f"{what} needs depth in metres, and {job.facts.name} does not state its scale. Give --depth-scale in "
            "metres per stored unit: 0.001 for millimetres, 1 for metres."
        )
    return job.facts.depth_scale
