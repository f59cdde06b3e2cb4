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

from cmc_eval.core.record_parts import Params
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.content import undecoded
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.headers import check_headers
from cmc_eval.errors import InputError
from cmc_eval.files.maps import read_depth
from cmc_eval.findings import info, report
from cmc_eval.targets.base import Outcome, Target, ValidationScore, content_digests
from cmc_eval.targets.geometry_report import Panels, geometry_section

_MAPS_FOR_UNITS = 16
_MOST_DEPTH_RATIO = 8  # centimetres are ten millimetres

CoarseMaps = Iterable[torch.Tensor]  # each image's (C, h, w) map, as a head gives it


class Geometry(Target[CoarseMaps]):
    """The truth is each map's `digest` and its count of known `pixels`. The maps are read when they are needed."""

    answer_views = ("depth", "normals")
    crop: str
    legend: str  # of the report's pictures

    @abstractmethod
    def truth_map(self, cell: object) -> np.ndarray:
        """Return the (C, H, W) map, with 0 in every channel where nothing is trained on or scored."""

    @abstractmethod
    def at_full_size(self, coarse: torch.Tensor, size: tuple[int, ...]) -> np.ndarray:
        """Return a head's map as (C, H, W), in the truth's terms."""

    @abstractmethod
    def image_scores(self, predicted: np.ndarray, truth: np.ndarray) -> list[float]:
        """Return one image's scores, in the order of `scores`."""

    @abstractmethod
    def panels(self, predicted: np.ndarray, truth: np.ndarray) -> Panels:
        """Return the truth, the prediction and the error, as pictures."""

    def as_regressed(self, truth: torch.Tensor) -> torch.Tensor:
        """Return what a head is to give for this truth."""
        return truth

    def truth_maps(self, rows: datasets.Dataset) -> Iterator[np.ndarray]:
        return (self.truth_map(row[self.column]) for row in rows.select_columns(self.column))

    def read(self, split: Split) -> Examples:
        truth = split.runtime.processes.on_main(lambda: self._survey(split))
        if not truth["pixels"].any():
            raise InputError(f"No pixel of the {split.name} split has a known {self.task}. Check --depth-scale.")
        empty_rows = np.flatnonzero(truth["pixels"] == 0)
        if len(empty_rows):
            message = (
                f"{len(empty_rows)} of the {len(truth)} images of {split.name}, such as row {empty_rows[0]}, have no "
                "known pixel, so they are neither trained on nor scored."
            )
            report(info("empty_maps", message))
        return split.all_rows(truth)

    def align_test_set(
        self, rows: datasets.Dataset, facts: DatasetFacts, train: datasets.Dataset
    ) -> tuple[datasets.Dataset, tuple[int, ...]]:
        if self.column != "depth":
            return rows, ()
        if facts.depth_scale is None:
            self._require_same_units(rows, train)
        elif facts.depth_scale != self.dataset.depth_scale:
            raise InputError(
                f"its depth is in units of {facts.depth_scale:g} m, and that of {self.dataset.name} is not. Save both "
                "alike."
            )
        return rows, ()

    def fingerprint_arrays(self, examples: Examples, is_test: bool) -> list[np.ndarray]:
        return [content_digests(examples, is_test), examples.truth["digest"]]

    def strata(self, examples: Examples) -> np.ndarray:
        return np.where(examples.truth["pixels"] > 0, 0, -1)

    def class_members(self, examples: Examples) -> Sequence[tuple[str, np.ndarray]]:
        return [("all", np.flatnonzero(examples.truth["pixels"]))]

    def baseline(self, train: Examples, examples: Examples) -> CoarseMaps:
        """The mean training map, at the first one's size."""
        sums = torch.zeros(())  # of the values, and in a last channel the counts of known pixels
        for truth in map(torch.from_numpy, self.truth_maps(train.as_dataset())):
            is_known = truth.ne(0).any(0, keepdim=True)
            channels = torch.cat([truth, is_known]).double()
            if sums.ndim and channels.shape != sums.shape:
                channels = functional.interpolate(channels[None], sums.shape[1:], mode="nearest-exact")[0]
            sums = sums + channels
        value_sums, counts = sums[:-1], sums[-1:]
        overall_mean = value_sums.sum((1, 2), keepdim=True) / counts.sum()
        mean_map = torch.where(counts > 0, value_sums / counts, overall_mean)
        return [self.as_regressed(mean_map.float())] * len(examples)

    def evaluate(self, examples: Examples, prediction: CoarseMaps, train: Examples) -> Outcome:
        [by_image] = self._scores_by_image(examples, [prediction])
        if not np.isfinite(by_image).all():
            raise InputError(f"The head gives NaN on {examples.split.name}. Lower --learning-rates.")
        weights = (examples.truth["pixels"] > 0).astype(np.int64)
        columns = {score.key: by_image[:, index] for index, score in enumerate(self.scores)}
        return Outcome(
            statistics={key: ScoreStatistics.of_items(values, weights) for key, values in columns.items()},
            items=columns | {"pixels": examples.truth["pixels"]},
        )

    def validation_scores(
        self, examples: Examples, predictions: Sequence[CoarseMaps], train: Examples
    ) -> list[ValidationScore | None]:
        has_truth = examples.truth["pixels"] > 0
        column = list(self.scores).index(self.selection_score)
        scores: list[ValidationScore | None] = []
        for by_image in self._scores_by_image(examples, predictions):
            mean = float(by_image[has_truth, column].mean())
            scores.append(ValidationScore(self.selection_score.sign * mean) if np.isfinite(mean) else None)
        return scores

    def in_words(self) -> str:
        return ""

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Params]:
        return {"protocol": {"depth_crop": self.crop, "scored": "per image, at the truth's full size, then averaged"}}

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], CoarseMaps]) -> list[Section]:
        def draw(row: Mapping[str, Any], coarse: torch.Tensor) -> Panels:
            truth = self.truth_map(row[self.column])
            return self.panels(self.at_full_size(coarse, truth.shape[1:]), truth)

        return [geometry_section(test, self.scores[0], outcome.items, predict, draw, self.legend)]

    def _require_same_units(self, rows: datasets.Dataset, train: datasets.Dataset) -> None:
        """For a further test set that does not state its units. Only `--depth-scale` speaks for it too."""
        name = self.dataset.name
        if "depth_scale" not in self.options:
            raise InputError(
                f"it does not state the units of its depth. If they are those of {name}, give --depth-scale "
                f"{self.dataset.depth_scale:g}; if not, save both alike."
            )
        ratio = _typical_depth(rows) / _typical_depth(train)
        if ratio > _MOST_DEPTH_RATIO or ratio < 1 / _MOST_DEPTH_RATIO:
            raise InputError(
                f"its stored depths are {ratio:.2g} times those of {name}, so their units seem to differ. Save both "
                "alike or, if they are alike, say so with `cmc-eval export-dataset --depth-scale`."
            )

    def _scores_by_image(self, examples: Examples, predictions: Sequence[CoarseMaps]) -> np.ndarray:
        """Return a (predictions, images, scores) array. Each true map is read once for all the predictions."""
        scores = np.zeros((len(predictions), len(examples), len(self.scores)))
        truths = self.truth_maps(examples.as_dataset())
        for row, (truth, *predicted_maps) in enumerate(zip(truths, *predictions, strict=True)):
            if not truth.any():
                continue
            for index, coarse in enumerate(predicted_maps):
                if coarse.isfinite().all():
                    scores[index, row] = self.image_scores(self.at_full_size(coarse, truth.shape[1:]), truth)
                else:
                    scores[index, row] = np.nan
        return scores

    def _survey(self, split: Split) -> np.ndarray:
        truth = np.zeros(len(split), [("digest", np.uint8, 16), ("pixels", np.int64)])
        for number, row in enumerate(tqdm(split.dataset, f"Checking {split.name}", unit="map", delay=2, leave=False)):
            for column in ("image", self.column):
                if row[column] is None:
                    raise InputError(f"Row {number} of {split.name} has no {column}. Add it, or remove the row.")
            try:
                check_headers({"image": row["image"], self.column: row[self.column]})
                values = self.truth_map(row[self.column])
            except InputError as error:
                raise InputError(f"Row {number} of {split.name}: {error}") from error
            digest = xxhash.xxh3_128_digest(self._identifying_bytes(row[self.column], values))
            truth[number] = (np.frombuffer(digest, np.uint8), values.any(axis=0).sum())
        return truth

    def _identifying_bytes(self, cell: object, values: np.ndarray) -> bytes:
        """Return bytes that stand for a true map, and are the same on every machine."""
        return values.tobytes()


def _typical_depth(rows: datasets.Dataset) -> float:
    """Return the median stored value of a few maps, or NaN if they have none."""
    cells = undecoded(rows).select_columns("depth")[:_MAPS_FOR_UNITS]["depth"]
    values = np.concatenate([read_depth(cell).ravel() for cell in cells])
    known = values[values > 0]
    return float(np.median(known)) if len(known) else float("nan")


def depth_scale_of(dataset: DatasetFacts, needed_by: str) -> float:
    if dataset.depth_scale is None:
        raise InputError(
            f"{needed_by} needs depth in metres, and {dataset.name} does not state its scale. Give --depth-scale in "
            "metres per stored unit: 0.001 for millimetres, 1 for metres."
        )
    return dataset.depth_scale
