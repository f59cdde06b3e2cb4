"""LinearFit: a fitted linear classifier, as plain tensors."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import torch
from numpy.typing import ArrayLike

from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.core.runtime.products import product
from cmc_eval.errors import InputError
from cmc_eval.features.rows import BLOCK_VALUES, Features, row_blocks
from cmc_eval.findings import Finding


@dataclass(frozen=True)
class LinearFit:
    """Scores are `((features - mean) * scale) @ weight.T + bias`, with one column for each of `classes`."""

    weight: torch.Tensor
    bias: torch.Tensor
    mean: torch.Tensor
    scale: torch.Tensor
    classes: np.ndarray
    l2: float | None = None
    validation_accuracy: dict[float, float] = field(default_factory=dict)  # top-1, for each strength tried
    findings: tuple[Finding, ...] = ()  # those of `fit_linear_probe`, which has no record to hold them

    @full_float32()
    def decision_function(self, features: ArrayLike | Features) -> np.ndarray:
        features = as_features(features, "features")
        scores = np.empty((features.shape[0], len(self.classes)), np.float32)
        for rows, block_scores in self._scores(features):
            scores[rows] = block_scores
        return scores

    @full_float32()
    def predict(self, features: ArrayLike | Features) -> np.ndarray:
        """Return the id of each row's class."""
        best_columns = [scores.argmax(axis=1) for _, scores in self._scores(features)]
        return self.classes[np.concatenate(best_columns)]

    def predict_proba(self, features: ArrayLike | Features) -> np.ndarray:
        return torch.from_numpy(self.decision_function(features)).softmax(1).numpy()

    def _scores(self, features: ArrayLike | Features) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield blocks of rows: each one's slice, and its scores."""
        features = as_features(features, "features")
        if features.shape[1] != self.weight.shape[1]:
            raise InputError(
                f"features: expected {self.weight.shape[1]} columns, as in training, got {features.shape[1]}."
            )
        class_count, width = self.weight.shape
        rows_at_once = BLOCK_VALUES // max(class_count, width)  # of the features, and of their scores
        for rows, block in row_blocks(features, self.weight.device, rows_at_once * width):
            standardised = block.sub_(self.mean).mul_(self.scale)
            scores = product(standardised, self.weight.T).add_(self.bias).cpu().numpy()
            has_nan = np.isnan(scores).any(axis=1)
            if has_nan.any():
                row = rows.start + has_nan.argmax()
                raise InputError(f"features: expected finite numbers, got others in row {row}.")
            yield rows, scores

    def cpu(self) -> "LinearFit":
        return replace(
            self, weight=self.weight.cpu(), bias=self.bias.cpu(), mean=self.mean.cpu(), scale=self.scale.cpu()
        )


def over_all_classes(fit: LinearFit, count: int) -> LinearFit:
    """Return the same classifier with a column for every class id below `count`; those it never saw cannot win."""
    weight = fit.weight.new_zeros(count, fit.weight.shape[1])
    weight[fit.classes] = fit.weight
    bias = fit.bias.new_full((count,), -1e30)
    bias[fit.classes] = fit.bias
    return replace(fit, weight=weight, bias=bias, classes=np.arange(count))


def as_features(features: ArrayLike | Features, name: str) -> Features:
    """Return an (items, dimensions) table that can be read by rows. `name` is for the messages."""
    if not hasattr(features, "shape") or hasattr(features, "to_numpy"):  # lists, columns and data frames
        try:
            features = np.asarray(features, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name}: expected a table of numbers, with rows of one length.") from error
    table = cast(Features, features)
    if len(table.shape) != 2 or 0 in table.shape:
        raise InputError(f"{name}: expected shape (items, dimensions), got {tuple(table.shape)}.")
    return table
