"""Metres at each pixel. A head gives their logarithm."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from cmc_eval.core.score import Score
from cmc_eval.data.examples import Examples, Split
from cmc_eval.errors import InputError
from cmc_eval.features.geometry import LEAST_DEPTH, USUAL_MAX_DEPTH, DepthRules, depth_scores, predicted_depth
from cmc_eval.findings import info, report
from cmc_eval.job import Job
from cmc_eval.targets.base import Facts, Outcome
from cmc_eval.targets.geometry import Geometry, depth_scale_of
from cmc_eval.targets.geometry_report import Panels, shaded

_MOST_BEYOND = 0.05  # of the known pixels; more than this beyond the default range is no sensor noise
_SURVEYED = 200
_WORST_SHOWN = 0.5


class Depth(Geometry):
    task = column = "depth"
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

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.crop = job.options.get("depth_crop") or ("eigen" if job.facts.is_official_nyu else "none")
        self.rules = DepthRules(
            depth_scale_of(job, "--target depth"), job.options.get("max_depth") or USUAL_MAX_DEPTH, self.crop
        )

    def read(self, split: Split) -> Examples:
        cells = split.dataset.select_columns("depth")
        rows = np.unique(np.linspace(0, len(cells) - 1, _SURVEYED).astype(int)).tolist()
        maps = (self.rules.metres(cell) for row in rows if (cell := cells[row]["depth"]) is not None)
        known, beyond = np.sum(
            [(0, 0), *(((each > 0).sum(), (each >= self.rules.max_depth).sum()) for each in maps)], 0
        )
        share, limit = beyond / max(known, 1), self.rules.max_depth
        where = f"{share:.2%} of the known pixels of {split.name} are at {limit:g} m or beyond"
        if share > _MOST_BEYOND and "max_depth" not in self.job.options:
            raise InputError(f"{where}. Check --depth-scale, or state the range with --max-depth, such as 80.")
        if beyond:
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
        true, guessed = (shaded(each[0], near, far, "viridis") for each in (truth, predicted))
        return Panels(true, guessed, shaded(error, 0, _WORST_SHOWN, "inferno"), known, f"{near:.2g} to {far:.2g} m")

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Facts]:
        own = {"depth_range": [LEAST_DEPTH, self.rules.max_depth]}
        return {
            "protocol": super().describe(test, outcome)["protocol"] | own,
            "dataset": {"depth_scale": self.rules.scale},
        }
