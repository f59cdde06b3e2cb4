"""The difference between two runs on the same test items, with its paired 95% interval."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cmc_eval.core.differences import Difference, paired_difference, swap_test
from cmc_eval.core.intervals import ALPHA
from cmc_eval.report.compare.runs import Run


@dataclass(frozen=True)
class Pair:
    """`difference` is the first run's score less the second's; for a score in percent, as a fraction."""

    first: str
    second: str
    dataset: str
    score: str
    difference: float
    interval: tuple[float, float] | None  # None where no reliable one can be given
    better: str | None  # None unless the difference is beyond the noise of the test set, and of the draws or seeds
    verdict: str
    differing_settings: tuple[str, ...]


def pair(first: Run, second: Run, key: str) -> Pair:
    """The runs share their test data, and have outcomes for `key` on the same units."""
    kind, difference = first.scores[key].kind, difference_of(first, second, key)
    is_same = _has_same_outcomes(first, second, key)

    def holds_zero(ends: tuple[float, float]) -> bool:
        return (
            float(kind.show_difference(ends[0])) <= 0 <= float(kind.show_difference(ends[1]))
        )  # as a reader sees them

    interval = None if _is_doubted(first, second, key) else difference.interval()
    if interval and is_same and first.model == second.model:
        interval = (0.0, 0.0)
    is_real = not holds_zero(interval) if interval else p_value(first, second, key) < ALPHA
    if is_same:
        doubt = "no difference"
    elif is_real:
        doubt = None
    elif has_one_draw(first, second, key):
        doubt = "one draw cannot tell"
    elif difference.training and not holds_zero(replace(difference, training=None).interval()):
        doubt = f"within the spread over {first.repeated_over or second.repeated_over}"
    else:
        doubt = "within the test set's noise"
    leader = first.name if kind.sign * difference.estimate > 0 else second.name
    return Pair(
        first=first.name,
        second=second.name,
        dataset=first.dataset,
        score=key,
        difference=difference.estimate,
        interval=interval,
        better=None if doubt else leader,
        verdict=doubt or f"{leader} is better",
        differing_settings=tuple(differing_settings([first, second])),
    )


def difference_of(first: Run, second: Run, key: str) -> Difference:
    return paired_difference(
        first.statistics[key],
        second.statistics[key],
        first.scores[key].kind.bounds,
        same_draws=first.draws_identity == second.draws_identity,
        other_noise=[noise for run in (first, second) if (noise := run.spread_noise(key))],
    )


def p_value(first: Run, second: Run, key: str) -> float:
    """That of the paired interval; or where there is none, of the swap test, which needs no number of units."""
    a, b, difference = first.statistics[key], second.statistics[key], difference_of(first, second, key)
    if has_one_draw(first, second, key):
        return 1.0
    # Swapping holds the two probes fixed, so it cannot weigh draws, seeds or folds.
    is_fixed = difference.training is None and not (a.cross_validated or b.cross_validated)
    if _is_doubted(first, second, key) and is_fixed and a.hits.shape == b.hits.shape:
        return swap_test(a, b)
    return difference.p_value()


def has_one_draw(first: Run, second: Run, key: str) -> bool:
    return 1 in (first.statistics[key].draws, second.statistics[key].draws)


def _is_doubted(first: Run, second: Run, key: str) -> bool:
    return any(run.statistics[key].doubt(run.scores[key].kind.bounds) for run in (first, second))


def _has_same_outcomes(first: Run, second: Run, key: str) -> bool:
    a, b = first.statistics[key], second.statistics[key]
    return np.array_equal(a.hits, b.hits) and np.array_equal(a.totals, b.totals)


def differing_settings(runs: Sequence[Run]) -> list[str]:
    """A setting that only some protocols have is not listed beside the protocol itself."""
    names = dict.fromkeys(name for run in runs for name in run.settings)
    are_defaults = all(run.record.details.get("default_pooling") for run in runs if "pooling" in run.settings)
    if are_defaults and not _pool_one_layer_differently(runs):
        names.pop("pooling", None)  # each encoder's own is part of that encoder
    if not _resize_was_changed(runs):
        names.pop("resize", None)
    return [name for name in names if len({run.settings[name] for run in runs if name in run.settings}) > 1]


def _resize_was_changed(runs: Sequence[Run]) -> bool:
    """At one image size, and other than by each encoder's own preprocessing, which is part of that encoder."""
    for first, second in itertools.combinations(runs, 2):
        if first.settings["resize"] == second.settings["resize"]:
            continue
        if first.settings["image size"] != second.settings["image size"]:
            continue
        are_default = all(run.record.details.get("default_preprocessing", True) for run in (first, second))
        if not are_default or first.record.encoder["id"] == second.record.encoder["id"]:
            return True
    return False


def _pool_one_layer_differently(runs: Sequence[Run]) -> bool:
    """As two runs of one encoder do if its default pooling changed between them."""
    seen: dict[tuple[str, str], object] = {}
    for run in runs:
        for layer in run.record.layers:
            key = (str(run.record.encoder.get("weights_fingerprint", run.name)), str(layer.get("name")))
            if seen.setdefault(key, layer.get("pooling")) != layer.get("pooling"):
                return True
    return False
