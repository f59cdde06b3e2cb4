"""What a score is, so that tables, charts and comparisons need to know nothing of its task."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

from cmc_eval.errors import InputError, unknown_name

Needs = Literal["prediction", "probabilities"]
ScoreFunction = Callable[[Any, Any], float]  # of the truth and the output, each an array with a row for each item
UNBOUNDED = (-math.inf, math.inf)

_LABELS = {
    "mean_iou": "mIoU",
    "mean_iou_present": "mIoU (present classes)",
    "mean_per_class_accuracy": "per-class accuracy",
    "clip_diagonal_accuracy": "diagonal accuracy",
}


@dataclass(frozen=True)
class Score:
    """How a score is named, shown and compared. `make_score` gives one that is computed by a function.

    A score whose unit is % is stored as a fraction. Comparisons show a run's first score, and any `headline`.
    """

    key: str
    label: str
    unit: str = "%"
    higher_is_better: bool = True
    bounds: tuple[float, float] = (0.0, 1.0)  # may be infinite
    headline: bool = False
    # For a score that ranks items. Two fits' outputs are on different scales, so it is taken within each fold of a
    # cross-validation, and then averaged.
    within_folds: bool = field(default=False, compare=False)
    # Without a function, the target's `evaluate` gives the score's statistics.
    function: ScoreFunction | None = field(default=None, compare=False, repr=False)
    needs: Needs = field(default="prediction", compare=False)
    # A run goes without it where it has no value, as AUROC has none on items of one class.
    optional: bool = field(default=False, compare=False)
    secondary: bool = field(default=False, compare=False)  # it is shown for the selected layer alone

    @classmethod
    def fraction(cls, key: str) -> Self:
        """Return a score in percent, higher being better, with a label that is made from its key."""
        label = re.sub(r"^top(\d+)_accuracy$", r"top-\1", _LABELS.get(key, key)).replace("_recall_at_", " R@")
        return cls(key, label.replace("_", " "), headline=key.endswith("_recall_at_1"))

    @classmethod
    def from_dict(cls, key: str, stored: Mapping[str, Any]) -> Self:
        low, high = stored["bounds"]
        return cls(
            key,
            label=str(stored["label"]),
            unit=str(stored["unit"]),
            higher_is_better=bool(stored["higher_is_better"]),
            bounds=(-math.inf if low is None else float(low), math.inf if high is None else float(high)),
            headline=bool(stored["headline"]),
            secondary=bool(stored.get("secondary")),
        )

    def to_dict(self) -> dict[str, object]:
        described: dict[str, object] = {
            "label": self.label,
            "unit": self.unit,
            "higher_is_better": self.higher_is_better,
            "headline": self.headline,
        }
        if self.within_folds:
            described["within_folds"] = True
        if self.secondary:
            described["secondary"] = True
        described["bounds"] = [bound if math.isfinite(bound) else None for bound in self.bounds]
        return described

    @property
    def is_percent(self) -> bool:
        return self.unit == "%"

    @property
    def title(self) -> str:
        """The label, with the unit unless that is percent, which tables state once."""
        return self.label if self.is_percent or not self.unit else f"{self.label}, {self.unit}"

    @property
    def scale(self) -> int:
        return 100 if self.is_percent else 1

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    def show(self, value: float | None, interval: Sequence[float] | None = None) -> str:
        if value is None:
            return "-"
        shown = f"{100 * value:.2f}" if self.is_percent else f"{value:.4g}"
        return shown + (" [{}, {}]".format(*map(self.show_bound, interval)) if interval else "")

    def show_bound(self, value: float) -> str:
        return f"{100 * value:.1f}" if self.is_percent else f"{value:.3g}"

    def show_difference(self, value: float) -> str:
        return f"{100 * value:+z.2f}" if self.is_percent else f"{value:+z.3g}"


def make_score(
    key: str,
    function: ScoreFunction,
    higher_is_better: bool = True,
    needs: Needs = "prediction",
    *,
    label: str | None = None,
    unit: str = "",
    bounds: tuple[float, float] | None = None,
) -> Score:
    """Return a score that `function(truth, output)` computes, as scikit-learn's metrics do.

    Args:
        key: Its name in the record, and for `select`.
        needs: What `output` is: the `prediction`, or the `probabilities`. With two classes those are the second's.
        label: Its name in tables. The default is the key, with spaces.
        unit: With "%", the function gives a fraction and tables show percent.
        bounds: The least and the greatest that it can be. The default is 0 and 1 for "%", and else none.
    """
    if not (isinstance(key, str) and re.fullmatch(r"\w[\w@+-]*", key)):
        raise InputError(f"make_score: expected a key of letters, digits and underscores, got {key!r:.60}.")
    if not callable(function):
        raise InputError(f"make_score: expected a function of the truth and the output, got {function!r:.60}.")
    if not isinstance(higher_is_better, bool):
        raise InputError(f"make_score: higher_is_better is True or False, got {higher_is_better!r:.60}.")
    if needs not in get_args(Needs):
        raise unknown_name("value of needs", str(needs), get_args(Needs))
    if bounds is None:
        bounds = (0.0, 1.0) if unit == "%" else UNBOUNDED
    if not bounds[0] < bounds[1]:
        raise InputError(f"make_score: expected bounds from the least to the greatest, got {bounds}.")
    return Score(
        key,
        label or key.replace("_", " "),
        unit,
        higher_is_better,
        bounds,
        within_folds=needs == "probabilities",
        function=function,
        needs=needs,
    )


percent = Score.fraction("").show
