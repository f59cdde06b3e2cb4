"""Tables of equal encoders, through `compare`: how often any of them wrongly loses its bold."""

import json
from collections.abc import Callable

import numpy as np

from benchmarks.simulation.coverage import Rng
from benchmarks.simulation.sampling import masks
from benchmarks.simulation.training import Draws, Folds, World
from cmc_eval import Score, __version__
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.report.compare.comparison import compare
from cmc_eval.report.result import Result

Column = Callable[[Rng], list[ScoreStatistics]]  # each encoder's statistics on one dataset


def items(encoders: int, size: int) -> Column:
    def column(rng: Rng) -> list[ScoreStatistics]:
        ease = rng.normal(1, 1, size)
        return [ScoreStatistics.of_items(rng.normal(ease, 0.7) > 0) for _ in range(encoders)]

    return column


def equal_masks(encoders: int, size: int, classes: int, rarity: float) -> Column:
    return masks(classes, rarity, *[0.5] * encoders, size=size)


SETTINGS: dict[str, tuple[Column, int]] = {  # and the number of datasets
    "10 encoders, 3 datasets of 1000 items": (items(10, 1000), 3),
    "2 encoders, 3 datasets of 1000 items": (items(2, 1000), 3),
    "10 encoders, 30 masks of 13 classes": (equal_masks(10, 30, 13, 0.3), 1),
    "3 encoders, 2 datasets of 20 masks with no interval": (equal_masks(3, 20, 60, 1.0), 2),
    "4 encoders, 1 shot, 5 draws": (Draws(World(10, (3.5,) * 4), 1, 5, 500).sample, 1),
    "4 encoders, 5 folds of noise": (Folds(World(2, (0,) * 4, own_noise=1), 200).sample, 1),
}


def share_with_wrong_bold(column: Column, datasets: int, tables: int) -> tuple[float, float]:
    """The share of datasets' columns, and that of averages, in which some encoder is not bold."""
    rng, wrong = np.random.default_rng(0), []
    for _ in range(tables):
        runs = [
            _result(f"encoder {encoder}", f"dataset {dataset}", part, encoder)
            for dataset in range(datasets)
            for encoder, part in enumerate(column(rng))
        ]
        columns = json.loads(compare(runs).paper_table().render("json"))["columns"]
        wrong.append([not all(cell["is_best"] for cell in column["cells"].values()) for column in columns])
    shares = np.mean(wrong, axis=0)
    return float(shares[:datasets].mean()), float(shares[-1]) if datasets > 1 else np.nan


def _result(encoder: str, dataset: str, part: ScoreStatistics, seed: int) -> Result:
    sizes = {"train_size": 100, "test_size": len(part.hits), "partial": False}
    return Result(
        task="simulated",
        encoder={"id": encoder, "weights_fingerprint": encoder},
        dataset={"name": dataset, "fingerprint": dataset, "test_fingerprint": dataset, "config": None, **sizes},
        protocol={"name": "simulated", "seed": seed},
        layers=[],
        selected_layer="last",
        scores={"score": part.score},
        intervals={"score": part.interval()},
        timings={},
        versions={"cmc-eval": __version__},
        device={"precision": "fp32", "storage": "fp32"},
        details={
            "baseline": {},
            "score_kinds": {"score": Score.fraction("score").to_dict()},
            "default_pooling": True,
            "default_preprocessing": True,
            "interval_covers": "test_items",
        },
        statistics={"score": part},
    )
