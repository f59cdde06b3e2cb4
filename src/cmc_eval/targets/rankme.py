"""No labels: RankMe, the effective rank of the features. A prediction is the features themselves."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from matplotlib.figure import Figure

from cmc_eval.core.record_parts import Params
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.examples import Examples, Split
from cmc_eval.errors import InputError
from cmc_eval.features.float32 import refuse_lost_variation
from cmc_eval.features.rows import Features, row_blocks
from cmc_eval.findings import caveat, report
from cmc_eval.report.charts import Chart
from cmc_eval.targets.base import Outcome, Target
from cmc_eval.targets.outputs import average_clips

_MOST_ITEMS = 25_600
_EPSILON = 1e-7


class RankMe(Target[Features]):
    name = kind = "none"
    task = "unlabelled"
    scores = (Score("rankme", "RankMe", "", bounds=(0, math.inf)),)
    has_answers = False
    caveat_in_16_bits = caveat(
        "rankme_in_16_bits",
        "The features were computed or stored in 16 bits, and RankMe counts the rounding noise as further "
        "directions. To compare it with others, encode with --precision fp32 and --storage fp32.",
    )

    def read(self, split: Split) -> Examples:
        if len(split) < 2:
            raise InputError(f"The {split.name} split has one item, and RankMe needs many.")
        rng = np.random.default_rng(self.options.get("seed", 0))
        rows = np.sort(rng.permutation(len(split))[:_MOST_ITEMS])
        return Examples(split, rows, np.zeros(len(rows), np.int64))

    def baseline(self, train: Examples, examples: Examples) -> Features:
        """An encoder that has collapsed to a point."""
        return np.ones((len(examples), 1), np.float32)

    def evaluate(self, examples: Examples, prediction: Features, train: Examples) -> Outcome:
        refuse_lost_variation(prediction)
        rows = np.concatenate([block.numpy() for _, block in row_blocks(prediction, torch.device("cpu"))])
        rank, shifts, singular_values = rank_me(torch.from_numpy(average_clips(rows, len(examples))))
        statistics = ScoreStatistics.linearised(np.array([rank]), shifts[:, None], np.ones((len(shifts), 1)))
        return Outcome(
            {"rankme": statistics}, details={"singular_values": singular_values, "dimensions": rows.shape[1]}
        )

    def in_words(self) -> str:
        return ""

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Params]:
        dimensions = outcome.details["dimensions"]
        if len(test) < 4 * dimensions:
            message = (
                f"{len(test):,} items are few for {dimensions:,} dimensions, and RankMe grows with their number. "
                "Compare it only with runs on the same items."
            )
            report(caveat("few_items_for_rankme", message))
        return {}

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], Features]) -> list[Section]:
        values = np.asarray(outcome.details["singular_values"])
        figure = Figure(figsize=(8, 3.2))
        axes = figure.subplots()
        axes.semilogy(np.arange(1, len(values) + 1), np.maximum(values / (values[0] or 1), 1e-8))
        axes.set(xlabel="direction", ylabel="share of the largest")
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        text = "Of the selected layer's features. A cliff means that the directions beyond it are unused."
        return [Section("Singular values", text, chart=Chart(figure))]


def rank_me(features: torch.Tensor) -> tuple[float, np.ndarray, np.ndarray]:
    """Return RankMe of uncentred (N, D) features, how much each row's absence lowers it, and the singular values."""
    rows = features.double()
    is_tall = len(rows) >= rows.shape[1]
    eigenvalues, eigenvectors = torch.linalg.eigh(rows.T @ rows if is_tall else rows @ rows.T)
    squares = eigenvalues.flip(-1)  # of the singular values, the largest first
    vectors = eigenvectors.flip(-1)
    squares = squares.clamp_min(0) * (squares > 1e-14 * squares[0])

    # A row takes its own part out of each squared singular value.
    parts = ((block @ vectors).square() for block in rows.split(2048)) if is_tall else [vectors.square() * squares]
    without_row = torch.cat([_effective_rank(squares - part) for part in parts])
    rank = _effective_rank(squares)
    return float(rank), (rank - without_row).numpy(), squares.sqrt().numpy()


def _effective_rank(squared_singular_values: torch.Tensor) -> torch.Tensor:
    values = squared_singular_values.clamp_min(0).sqrt()
    shares = values / values.sum(-1, keepdim=True).clamp_min(1e-300) + _EPSILON
    return (-(shares * shares.log()).sum(-1)).exp()
