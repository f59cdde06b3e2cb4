"""The choices of a pre-training run, checked before any work starts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from cmc_eval.errors import InputError, unknown_name

NEGATIVES = ("batch", "bank")
CROPS = ("resized", "patch")
PRECISIONS = ("fp32", "bf16", "fp16")
OPTIMIZERS = ("sgd", "adamw")


@dataclass(frozen=True, kw_only=True)
class PretrainSettings:
    """Everything that shapes the weights, apart from the `CMCConfig`. None is a default that depends on the rest."""

    splits: Sequence[str] | None = None
    core_view: str | None = None
    negatives: str = "batch"
    bank_negatives: int = 16384
    bank_momentum: float = 0.5
    temperature: float = 0.07
    crop: str | None = None
    min_crop_area: float = 0.2
    frame_scale: float = 1.0
    ignore_index: int | None = None
    epochs: int = 200
    batch_size: int = 128
    optimizer: str = "sgd"
    learning_rate: float | None = None
    warmup: float | None = None
    weight_decay: float = 1e-4
    precision: str = "fp32"
    seed: int = 0

    @classmethod
    def from_keywords(cls, settings: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        for name in settings:
            if name not in known:
                raise unknown_name("setting", name, known)
        return cls(**settings)

    @property
    def rate(self) -> float:
        """The learning rate, as stated or by default."""
        if self.learning_rate is not None:
            return self.learning_rate
        if self.optimizer == "adamw":
            return 0.001
        # The authors' 0.03 is for batches of 128. At that rate, smaller ones spend their first epochs near chance.
        return 0.03 * min(self.batch_size / 128, 1)

    @property
    def warmup_share(self) -> float:
        """The share of the steps that warm up, as stated or by default."""
        if self.warmup is not None:
            return self.warmup
        return 0.1 if self.optimizer == "adamw" else 0.0

    def __post_init__(self) -> None:
        choices = {"negatives": NEGATIVES, "crop": CROPS, "precision": PRECISIONS, "optimizer": OPTIMIZERS}
        for name, known in choices.items():
            value = getattr(self, name)
            if value is not None and value not in known:
                raise unknown_name(name, value, known)
        rules = {
            "bank_negatives": ("at least 2", self.bank_negatives >= 2),
            "bank_momentum": ("from 0 to below 1", 0 <= self.bank_momentum < 1),
            "temperature": ("above 0", 0 < self.temperature < math.inf),
            "min_crop_area": ("above 0 and at most 1", 0 < self.min_crop_area <= 1),
            "frame_scale": ("from 0.01 to 8", 0.01 <= self.frame_scale <= 8),
            "warmup": ("a share of the steps, from 0 to below 1", 0 <= self.warmup_share < 1),
            "epochs": ("at least 1", self.epochs >= 1),
            "batch_size": ("at least 2", self.batch_size >= 2),
            "learning_rate": ("above 0", 0 < self.rate < math.inf),
            "weight_decay": ("0 or more", 0 <= self.weight_decay < math.inf),
            "seed": ("from 0 to 2**32 - 1", 0 <= self.seed < 2**32),
        }
        for name, (expected, holds) in rules.items():
            if not holds:
                raise InputError(f"{name} must be {expected}, got {getattr(self, name)}.")
