"""What a score is, so that tables, charts and comparisons need to know nothing of its task."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

_LABELS = {
    "mean_iou": "mIoU",
    "mean_iou_present": "mIoU (present classes)",
    "mean_per_class_accuracy": "per-class accuracy",
    "clip_diagonal_accuracy": "diagonal accuracy",
}


@dataclass(frozen=True)
class Score:
    """One whose unit is % is stored as a fraction. Comparisons show a run's first score, and any `headline`."""

    key: str
    label: str
    unit: str = "%"
    higher_is_better: bool = True
    bounds: tuple[float, float] = (0.0, 1.0)  # may be infinite
    headline: bool = False
    # For a score that ranks items. Two fits' outputs are on different scales, so it is taken within each fold of a
    # cross-validation, and then averaged.
    within_folds: bool = field(default=False, compare=False)

    @classmethod
    def fraction(cls, key: str) -> Self:
        """Also what every score is in a record that does not describe its own."""
        label = re.sub(r"^top(\d+)_accuracy$", r"top-\1", _LABELS.get(key, key)).replace("_recall_at_", " R@")
        return cls(key, label.replace("_", " "), headline=key.endswith("_recall_at_1"))

    @classmethod
    def from_dict(cls, key: str, stored: Mapping[str, Any]) -> Self:
        low, high = stored["bounds"]
        bounds = (-math.inf if low is None else float(low), math.inf if high is None else float(high))
        facing = bool(stored["higher_is_better"])
        return cls(key, str(stored["label"]), str(stored["unit"]), facing, bounds, bool(stored["headline"]))

    def to_dict(self) -> dict[str, object]:
        described = {name: getattr(self, name) for name in ("label", "unit", "higher_is_better", "headline")}
        if self.within_folds:
            described["within_folds"] = True
        return described | {"bounds": [bound if math.isfinite(bound) else None for bound in self.bounds]}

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


percent = Score.fraction("").show
