"""What the methods that train with a Trainer share: heads for all layers and rates, offered after every epoch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from transformers import TrainerCallback, TrainerState, TrainingArguments

from cmc_eval.core.options.groups import Options
from cmc_eval.methods.base import Plan


@dataclass(frozen=True)
class Schedule:
    epochs: int
    learning_rates: list[float]
    train_batch_size: int

    def given(self, options: Options) -> Self:
        """These defaults, where the options do not say otherwise."""
        stated = {name: value for name, value in options.items() if name in vars(self)}
        return replace(self, **stated)  # type: ignore[arg-type]

    def of(self, plan: Plan) -> Self:
        """With no validation, only the middle rate is trained."""
        return self if plan.validation is not None else replace(self, learning_rates=[self.middle_rate])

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
