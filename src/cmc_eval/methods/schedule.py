"""What the methods that train with a Trainer share: heads for all layers and rates, offered after every epoch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from transformers import TrainerCallback, TrainerState, TrainingArguments

from cmc_eval.core.options.groups import Options
from cmc_eval.methods.training_set import TrainingSet


@dataclass(frozen=True)
class Schedule:
    epochs: int
    learning_rates: list[float]
    train_batch_size: int

    def with_options(self, options: Options) -> Self:
        """Return these defaults, with what the options say in their place."""
        stated = {name: value for name, value in options.items() if name in vars(self)}
        return replace(self, **stated)  # type: ignore[arg-type]

    def with_middle_rate(self) -> Self:
        return replace(self, learning_rates=[self.learning_rates[len(self.learning_rates) // 2]])

    def for_training_set(self, train: TrainingSet) -> Self:
        """With no validation, only the middle rate is trained."""
        return self if train.has_validation else self.with_middle_rate()

    @property
    def how_to_skip_validation(self) -> str | None:
        if len(self.learning_rates) == 1:
            return None
        return f"Fix the rate with --learning-rates {self.with_middle_rate().learning_rates[0]:g}"


class AfterEachEpoch(TrainerCallback):
    def __init__(self, act: Callable[[int], object]) -> None:
        self.act = act

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: object, **unused: object) -> None:
        self.act(round(state.epoch))
