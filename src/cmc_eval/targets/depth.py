"""Metres at each pixel. A head gives their logarithm."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
import torch

from cmc_eval.core.options.groups import Options
from cmc_eval.core.record_parts import Params
from cmc_eval.core.score import Score
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.errors import InputError
from cmc_eval.features.geometry import LEAST_DEPTH, USUAL_MAX_DEPTH, DepthRules, depth_scores, predicted_depth
from cmc_eval.files.palette import depth_colours
from cmc_eval.findings import info, report
from cmc_eval.targets.base import Outcome
from cmc_eval.targets.geometry import Geometry, depth_scale_of
from cmc_eval.targets.geometry_report import Panels, shaded

_MOST_BEYOND = 0.05  # of the known pixels; more than this beyond the default range is no sensor noise
_SURVEYED = 200
_WORST_SHOWN = 0.5


class Depth(Geometry):
    name = kind = "depth"
    column = "depth"
    scores = (
        Score("rmse", "RMSE", "m", higher_is_better=False, bounds=(0, math.inf)),
        Score("abs_rel", "AbsRel", "", higher_is_better=False, bounds=(0, math.inf)),
        Score("log10", "log10", "", higher_is_better=False, bounds=(0, math.inf)),
        *(Score(f"delta{power}", f"delta{power}") for power in (1, 2, 3)),
    )
    legend = (
        "Truth and prediction share each image's scale, from near (dark) to far (light). The error runs from none "
        f"(black) to {_WORST_SHOWN:.0%} of the true depth (yellow)."
    )

    def __init__(self, dataset: DatasetFacts, options: Options) -> None:
        super().__init__(dataset, options)
        self.crop = options.get("depth_crop") or ("eigen" if dataset.is_official_nyu else "none")
        max_depth = options.get("max_depth") or USUAL_MAX_DEPTH
        self.rules = DepthRules(depth_scale_of(dataset, "--target depth"), max_depth, self.crop, dataset.depth_holes)

    def read(self, split: Split) -> Examples:
        share, marker = self._beyond_range(split)
        where = f"{share:.2%} of the known pixels of {split.name} are at {self.rules.max_depth:g} m or beyond"
        if share > _MOST_BEYOND and "max_depth" not in self.options:
            if marker is not None:
                raise InputError(
                    f"{where}, and most of them have the value {marker:g}. If that marks holes, give --depth-holes "
                    f"{marker:g}. If not, check --depth-scale or give --max-depth."
                )
            raise InputError(f"{where}. Check --depth-scale, or state the range with --max-depth, such as 80.")
        if share:
            report(info("depth_out_of_range", f"About {where}, so they are neither trained on nor scored."))
        return super().read(split)

    def truth_map(self, cell: object) -> np.ndarray:
        return self.rules.read(cell)[None]

    def as_regressed(self, truth: torch.Tensor) -> torch.Tensor:
        return truth.clamp_min(LEAST_DEPTH).log()

    def at_full_size(self, coarse: torch.Tensor, size: tuple[int, ...]) -> np.ndarray:
        return predicted_depth(coarse, size, self.rules.max_depth).cpu().numpy()[None]

    def image_scores(self, predicted: np.ndarray, truth: np.ndarray) -> list[float]:
        return depth_scores(predicted, truth)

    def panels(self, predicted: np.ndarray, truth: np.ndarray) -> Panels:
        known = truth[0] > 0
        near, far = np.quantile(truth[0][known], [0.01, 0.99]).tolist()
        error = np.abs(predicted[0] - truth[0]) / np.maximum(truth[0], LEAST_DEPTH)
        return Panels(
            depth_colours(truth[0], near, far),
            depth_colours(predicted[0], near, far),
            shaded(error, 0, _WORST_SHOWN, "inferno"),
            known,
            f"{near:.2g} to {far:.2g} m",
        )

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Params]:
        protocol = super().describe(test, outcome)["protocol"]
        if self.rules.holes is not None:
            protocol = protocol | {"depth_holes": self.rules.holes}
        return {
            "protocol": protocol | {"depth_range": [LEAST_DEPTH, self.rules.max_depth]},
            "dataset": {"depth_scale": self.rules.scale},
        }

    def _beyond_range(self, split: Split) -> tuple[float, float | None]:
        """Return the share of the known pixels that lie too far to count, and the stored value of most, if one is.

        It looks at evenly spread maps.
        """
        cells = split.dataset.select_columns("depth")
        known = beyond = 0
        at_farthest: Counter[float] = Counter()
        for row in np.unique(np.linspace(0, len(cells) - 1, _SURVEYED).astype(int)).tolist():
            cell = cells[row]["depth"]
            if cell is None:
                continue
            metres = self.rules.metres(cell)
            known += int((metres > 0).sum())
            far = metres[metres >= self.rules.max_depth]
            if len(far):
                beyond += len(far)
                at_farthest[float(far.max())] += int((far == far.max()).sum())

        for depth, count in at_farthest.most_common(1):
            if count > beyond / 2:
                return beyond / known, depth / self.rules.scale
        return beyond / max(known, 1), None
