"""Logistic regression on standardised features, with the L2 strength chosen on validation."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from cmc_eval.errors import InputError
from cmc_eval.features.cache import Rows
from cmc_eval.features.runtime import Runtime
from cmc_eval.metrics.inputs import as_label_vector
from cmc_eval.probes.design import Design, row_blocks
from cmc_eval.probes.predictions import Predictions
from cmc_eval.probes.solver import Solver
from cmc_eval.probes.validation import split_for_validation

logger = logging.getLogger(__name__)

L2_STRENGTHS = tuple(float(f"{10 ** (1 - step / 2):.3g}") for step in range(13))
_SWEEP_TOLERANCE = 1e-4
_FINAL_TOLERANCE = 1e-6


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

    def decision_function(self, features: Any) -> np.ndarray:
        features = _as_features(features, "features")
        if features.shape[1] != self.weight.shape[1]:
            raise InputError(
                f"features: expected {self.weight.shape[1]} columns, as in training, got {features.shape[1]}."
            )
        scores = np.empty((features.shape[0], len(self.classes)), np.float32)
        for rows, block in row_blocks(features, self.weight.device):
            scores[rows] = torch.addmm(self.bias, block.sub_(self.mean).mul_(self.scale), self.weight.T).cpu().numpy()
        if (broken := np.isnan(scores).any(axis=1)).any():
            raise InputError(f"features: expected finite numbers, got others in row {broken.argmax()}.")
        return scores

    def predict(self, features: Any) -> np.ndarray:
        """Class ids."""
        return self.classes[self.decision_function(features).argmax(axis=1)]

    def predict_proba(self, features: Any) -> np.ndarray:
        return torch.from_numpy(self.decision_function(features)).softmax(1).numpy()

    def cpu(self) -> "LinearFit":
        return replace(
            self, weight=self.weight.cpu(), bias=self.bias.cpu(), mean=self.mean.cpu(), scale=self.scale.cpu()
        )


def fit_linear_probe(
    features: Any,
    labels: Any,
    *,
    l2: float | Sequence[float] = L2_STRENGTHS,
    validation: tuple[Any, Any] | None = None,
    groups: Any = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    max_memory: int | None = None,
) -> LinearFit:
    """Fit multinomial logistic regression to (N, D) features and N integer labels.

    Args:
        l2: The strength of the penalty, `l2 / 2 * |weight|^2` beside the mean cross-entropy; scikit-learn's C is
            `1 / (l2 * N)`. Of several, the best on validation is refitted on all of `features`.
        validation: Features and labels to choose on. The default is a fifth of each class, drawn from `seed`.
        groups: One id per row. Rows that share an id stay on one side of that draw.
        max_memory: Features of more bytes than this are read block by block on every pass, so a memory-mapped array
            may be larger than memory. The default is 1 GiB, or half of a GPU's free memory.
    """
    features, labels = _checked(features, labels, "")
    strengths = check_strengths(l2)
    fitter = Fitter(Runtime.choose(device).device, max_memory)
    if len(strengths) == 1:
        return fitter.fit(features, labels, strengths[0])
    if validation is not None:
        fitting, (held_features, held_labels) = (features, labels), _checked(*validation, "validation ")
    else:
        if groups is not None and len(groups) != len(labels):
            raise InputError(f"groups: expected one for each of the {len(labels)} rows, got {len(groups)}.")
        kept, held = split_for_validation(labels, None if groups is None else np.asarray(groups), seed, "Pass one l2")
        fitting, held_features, held_labels = (Rows(features, kept), labels[kept]), Rows(features, held), labels[held]
    every_class, held_targets = np.unique(np.concatenate([fitting[1], held_labels]), return_inverse=True)

    def judge(fit: LinearFit) -> Predictions:
        spread = over_all_classes(replace(fit, classes=np.searchsorted(every_class, fit.classes)), len(every_class))
        return Predictions.of(spread.decision_function(held_features), held_targets[-len(held_labels) :])

    chosen, judged = fitter.choose_strength(*fitting, strengths, judge)
    accuracies = {strength: found.scores["top1_accuracy"] for strength, found in judged.items()}
    return replace(fitter.fit(features, labels, chosen), validation_accuracy=accuracies)


@dataclass(frozen=True)
class Fitter:
    device: torch.device
    max_memory: int | None = None

    def fit(self, features: Any, labels: np.ndarray, l2: float) -> LinearFit:
        # A few stronger penalties first: each is quick, and starts the next near its solution.
        approach = [l2 * 10**power for power in range(6, 0, -1) if l2 * 10**power <= 1]
        *_, fit = self.path(features, labels, [*approach, l2], _FINAL_TOLERANCE)
        return fit

    def choose_strength(
        self, features: Any, labels: np.ndarray, strengths: Sequence[float], judge: Callable[[LinearFit], Predictions]
    ) -> tuple[float, dict[float, Predictions]]:
        fits = self.path(features, labels, strengths, _SWEEP_TOLERANCE)
        judged = {strength: judge(fit) for strength, fit in zip(strengths, fits, strict=True)}
        return max(judged, key=lambda strength: judged[strength].merit), judged

    def path(
        self, features: Any, labels: np.ndarray, strengths: Sequence[float], last_tolerance: float
    ) -> Iterator[LinearFit]:
        """One fit per strength, strongest first."""
        classes, targets = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"labels: expected at least two classes, got only {classes.tolist()}.")
        design = Design(features, self.device, self.max_memory)
        solver = Solver(design, torch.from_numpy(targets), len(classes))
        for l2 in strengths:
            if not solver.solve(l2, last_tolerance if l2 == strengths[-1] else _SWEEP_TOLERANCE):
                logger.warning("Logistic regression with l2=%g stopped before it had converged.", l2)
            yield LinearFit(solver.parameters[:, :-1], solver.parameters[:, -1], design.mean, design.scale, classes, l2)


def over_all_classes(fit: LinearFit, count: int) -> LinearFit:
    """The same classifier with a column for every class id below `count`; those that it never saw cannot win."""
    weight, bias = fit.weight.new_zeros(count, fit.weight.shape[1]), fit.bias.new_full((count,), -1e30)
    weight[fit.classes], bias[fit.classes] = fit.weight, fit.bias
    return replace(fit, weight=weight, bias=bias, classes=np.arange(count))


def check_strengths(l2: float | Sequence[float]) -> list[float]:
    strengths = sorted({float(value) for value in np.atleast_1d(l2)}, reverse=True)
    if not strengths or not all(0 < value < math.inf for value in strengths):
        raise InputError(f"l2: expected a strength above 0, or several, got {l2}.")
    return strengths


def _as_features(features: Any, name: str) -> Any:
    if not hasattr(features, "shape") or hasattr(features, "to_numpy"):  # lists, columns and data frames
        try:
            features = np.asarray(features, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name}: expected a table of numbers, with rows of one length.") from error
    if len(features.shape) != 2 or 0 in features.shape:
        raise InputError(f"{name}: expected shape (items, dimensions), got {tuple(features.shape)}.")
    return features


def _checked(features: Any, labels: Any, role: str) -> tuple[Any, np.ndarray]:
    features, labels = _as_features(features, f"{role}features"), as_label_vector(labels, f"{role}labels")
    if len(labels) != features.shape[0]:
        raise InputError(f"{role}labels: expected one for each of the {features.shape[0]} rows, got {len(labels)}.")
    if labels.min() < 0:
        raise InputError(f"{role}labels: expected class ids from 0, got {labels.min()}. Leave out unlabelled rows.")
    return features, labels
