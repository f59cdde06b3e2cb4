"""No labels: RankMe, the effective rank of the features. A prediction is the features themselves."""

import math
from collections.abc import Callable, Mapping

import datasets
import numpy as np
import torch
from matplotlib.figure import Figure

from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.examples import Examples, Split
from cmc_eval.errors import InputError
from cmc_eval.features.float32 import refuse_lost_variation
from cmc_eval.features.rows import Features, row_blocks
from cmc_eval.findings import caveat, report
from cmc_eval.report.charts import as_svg
from cmc_eval.targets.base import Facts, Outcome, Target, clips_averaged

_MOST_ITEMS = 25_600
_EPSILON = 1e-7


class Spread(Target[Features]):
    task = "unlabelled"
    scores = (Score("rankme", "RankMe", "", bounds=(0, math.inf)),)
    has_answers = False

    def scored_split(self, data: Mapping[str, datasets.Dataset]) -> str:
        """RankMe is used to choose among models, so it keeps away from the test split."""
        return next((name for name in ("train", "unlabeled", "validation") if name in data), next(iter(data)))

    def read(self, split: Split) -> Examples:
        if (count := len(split.dataset)) < 2:
            raise InputError(f"The {split.name} split has one item, and RankMe needs many.")
        rows = np.sort(np.random.default_rng(self.job.seed).permutation(count)[:_MOST_ITEMS])
        return Examples(split, rows, np.zeros(len(rows), np.int64))

    def in_words(self) -> str:
        return ""

    def judge(self, examples: Examples, prediction: Features, taught: Examples) -> Outcome:
        refuse_lost_variation(prediction)
        rows = np.concatenate([block.numpy() for _, block in row_blocks(prediction, torch.device("cpu"))])
        values, shifts, spectrum = rank_me(torch.from_numpy(clips_averaged(rows, len(examples))))
        tally = ScoreStatistics.linearised(np.array([values]), shifts[:, None], np.ones((len(shifts), 1)))
        return Outcome({"rankme": tally}, details={"singular_values": spectrum, "dimensions": rows.shape[1]})

    def baseline(self, taught: Examples, examples: Examples) -> Features:
        """An encoder that has collapsed to a point."""
        return np.ones((len(examples), 1), np.float32)

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Facts]:
        if len(test) < 4 * (width := int(str(outcome.details["dimensions"]))):
            report(
                caveat(
                    "few_items_for_rankme",
                    f"{len(test):,} items are few for {width:,} dimensions, and RankMe grows with their number. "
                    "Compare it only with runs on the same items.",
                )
            )
        if self._is_rounded_to_16_bits():
            report(
                caveat(
                    "rankme_in_16_bits",
                    "The features were computed or stored in 16 bits, and RankMe counts the rounding noise as further "
                    "directions. To compare it with others, encode with --precision fp32 and --storage fp32.",
                )
            )
        return {"protocol": {"split": test.split.name}}

    def _is_rounded_to_16_bits(self) -> bool:
        if self.job.arrays:
            formats = {self.job.arrays.made.get("precision"), self.job.arrays.made.get("storage")}
        else:
            formats = {self.job.runtime.precision, self.job.runtime.storage}
        return bool(formats & {"bf16", "fp16"})

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], Features]) -> list[Section]:
        values = np.asarray(outcome.details["singular_values"])
        figure = Figure(figsize=(8, 3.2))
        axes = figure.subplots()
        axes.semilogy(np.arange(1, len(values) + 1), np.maximum(values / (values[0] or 1), 1e-8))
        axes.set(xlabel="direction", ylabel="share of the largest")
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        text = "Of the selected layer's features. A cliff means that the directions beyond it are unused."
        return [Section("Singular values", text, chart=as_svg(figure))]


def rank_me(features: torch.Tensor) -> tuple[float, np.ndarray, np.ndarray]:
    """Of uncentred (N, D) features. Also how much each row's absence lowers it, and the singular values."""
    rows = features.double()
    is_tall = len(rows) >= rows.shape[1]
    squares, vectors = (each.flip(-1) for each in torch.linalg.eigh(rows.T @ rows if is_tall else rows @ rows.T))
    squares = squares.clamp_min(0) * (squares > 1e-14 * squares[0])

    def effective_rank(of: torch.Tensor) -> torch.Tensor:
        values = of.clamp_min(0).sqrt()
        shares = values / values.sum(-1, keepdim=True).clamp_min(1e-300) + _EPSILON
        return (-(shares * shares.log()).sum(-1)).exp()

    # A row takes its own part out of each squared singular value.
    parts = ((block @ vectors).square() for block in rows.split(2048)) if is_tall else [vectors.square() * squares]
    without = torch.cat([effective_rank(squares - part) for part in parts])
    whole = effective_rank(squares)
    return float(whole), (whole - without).numpy(), squares.sqrt().numpy()
