"""The options of a run, checked before any work starts."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Self

from cmc_eval.errors import InputError, unknown_name

PathLike = str | os.PathLike[str]
_TRAINER_OPTIONS = ("epochs", "learning_rates", "train_batch_size")
# For each protocol, the options that it has no use for, and why.
_MISFITS = {
    "logreg": (_TRAINER_OPTIONS, "solves to convergence"),
    "cmc": (("l2", "shots"), "has no weight decay and needs validation data"),
    "knn": ((*_TRAINER_OPTIONS, "l2"), "trains nothing"),
}
PROTOCOLS = tuple(_MISFITS)
ENCODER_OPTIONS = ("revision", "views", "weights", "weights_key", "strip_prefix")
DATASET_OPTIONS = ("config", "data_dir", "allow_partial", "columns", "depth_scale")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What every task takes. Each is the flag of the same name."""

    # The encoder: see FrozenEncoder.from_pretrained.
    image_size: int | None = None
    revision: str | None = None
    views: Sequence[str] | None = None
    weights: PathLike | None = None
    weights_key: str | None = None
    strip_prefix: str | None = None
    # The dataset: see load_dataset.
    config: str | int | None = None
    data_dir: PathLike | None = None
    allow_partial: bool = False
    columns: Mapping[str, str | Sequence[str]] | None = None
    depth_scale: float | None = None
    # The machine.
    device: Any = None
    precision: str = "auto"
    batch_size: int | None = None
    workers: int | None = None
    cache_dir: PathLike | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        self.require_counts("image_size", "batch_size")
        self.require_counts("seed", "workers", least=0)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        known = [each.name for each in fields(cls)]
        for name in values.keys() - known:
            raise unknown_name("option", name, known)
        return cls(**values)

    def given(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of `names` that are not at their defaults."""
        return {name: getattr(self, name) for name in names if getattr(self, name) != getattr(type(self), name)}

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """An option that would do nothing is an error, so that nobody believes it was applied."""
        for name in self.given(names):
            raise InputError(f"{flag(name)} does not apply {reason}. Leave it out.")

    def require_counts(self, *names: str, least: int = 1) -> None:
        for name, value in self.given(names).items():
            if isinstance(value, bool) or not isinstance(value, Integral) or not least <= value < 2**31:  # type: ignore[operator]
                raise InputError(f"{flag(name)} must be a whole number of at least {least}, got {value!r}.")
            object.__setattr__(self, name, int(value))


@dataclass(frozen=True, kw_only=True)
class ProbeOptions(RunOptions):
    layers: str | Sequence[str] = "last"
    protocol: str | None = None
    pooling: str = "default"
    last_blocks: int | None = None
    l2: float | None = None
    shots: int | None = None
    seeds: int | None = None
    # Protocols that use the Trainer.
    epochs: int | None = None
    learning_rates: Sequence[float] | None = None
    train_batch_size: int | None = None
    # Video.
    frames: int | None = None
    clips: int | None = None
    all_splits: bool = False
    # Segmentation.
    num_labels: int | None = None
    ignore_index: int | None = None
    head: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_counts(
            "last_blocks", "shots", "seeds", "epochs", "train_batch_size", "frames", "clips", "num_labels"
        )
        if self.protocol not in (None, *PROTOCOLS):
            raise unknown_name("protocol", str(self.protocol), PROTOCOLS)
        if self.l2 is not None:
            object.__setattr__(self, "l2", _positive("l2", self.l2))
        if self.learning_rates is not None:
            rates: Any = self.learning_rates if isinstance(self.learning_rates, Iterable) else [self.learning_rates]
            checked = sorted({_positive("learning_rates", rate) for rate in [*rates] or [None]})
            object.__setattr__(self, "learning_rates", checked)
        if self.protocol:
            self.refuse_misfits(self.protocol)

    def refuse_misfits(self, protocol: str) -> None:
        names, reason = _MISFITS[protocol]
        self.refuse(names, f"to --protocol {protocol}, which {reason}")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _positive(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"{flag(name)} must be a number above 0, got {value!r}.")
    return number
