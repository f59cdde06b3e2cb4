"""What a classifier's scores say about each item."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from cmc_eval.metrics.ranking import hit_rate, true_class_ranks

TOP_KS = {"top1_accuracy": 1, "top5_accuracy": 5}
_NEVER = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Predictions:
    ranks: np.ndarray  # of the true class, from 0
    tied: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray  # the predicted class's probability
    log_loss: float

    @classmethod
    def of(cls, logits: np.ndarray, labels: np.ndarray, known: np.ndarray | None = None) -> Self:
        """`logits` has a row per item, or per clip, item after item; clips vote with their probabilities.

        `known` lists the classes that training saw. An item of another is a miss at every k.
        """
        scores = torch.from_numpy(logits)
        clips = len(scores) // len(labels)
        if clips > 1:
            scores = scores.double().log_softmax(1).unflatten(0, (-1, clips)).logsumexp(1)
        ranks, tied = true_class_ranks(scores.numpy(), labels)
        if known is not None:
            ranks = np.where(np.isin(labels, known), ranks, _NEVER)
        log_probabilities = scores.log_softmax(1)
        losses = -log_probabilities.numpy()[np.arange(len(labels)), labels]
        confidence = log_probabilities.amax(1).exp().float().numpy()
        return cls(ranks, tied, scores.numpy().argmax(1), confidence, float(np.minimum(losses, 100).mean()))

    @property
    def scores(self) -> dict[str, float]:
        return {key: hit_rate(self.ranks, k) for key, k in TOP_KS.items()}

    @property
    def merit(self) -> tuple[float, float]:
        """What validation maximises: top-1, and among equals the likelihood."""
        return hit_rate(self.ranks, 1), -self.log_loss
