"""What the methods that train with a Trainer share: heads for all layers and rates, offered after every epoch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from transformers import TrainerCallback, TrainerState, TrainingArguments

from cmc_eval.methods.base import Plan
from cmc_eval.options.groups import Options


@dataclass(frozen=True)
class Schedule:
    epochs: int
    learning_rates: list[float]
    train_batch_size: int

    def given(self, options: Options) -> Self:
        """These defaults, where the options do not say otherwise."""
        rates = options.get("learning_rates")
        return type(self)(
            options.get("epochs") or self.epochs,
            list(rates) if isinstance(rates, Sequence) else self.learning_rates,
            options.get("train_batch_size") or self.train_batch_size,
        )

    def of(self, plan: Plan) -> Self:
        """With no validation, only the middle rate is trained."""
        rates = self.learning_rates if plan.validation is not None else [self.middle_rate]
        return type(self)(self.epochs, rates, self.train_batch_size)

    @property
    def middle_rate(self) -> float:
        return self.learning_rates[len(self.learning_rates) // 2]

    @property
    def fix(self) -> str | None:
        return f"Fix the rate with --learning-rates {self.middle_rate:g}" if len(self.learning_rates) > 1 else None


class AfterEachEpoch(TrainerCallback):
    def __init__(self, act: Callable[[int], object]) -> None:
        self.act = act

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: object, **unused: object) -> None:
        self.act(round(state.epoch))
