"""What the evaluate modules, the Trainer hooks and the command line share: options, and two steps to a result."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

# What is kept of a batch. Plain arrays, so that processes can exchange it without pickle.
Reduced = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scorer(ABC):
    """A metric with its options, which are the fields. `reduce` needs none of them, so they can arrive last."""

    inputs: ClassVar[tuple[str, ...]] = ("predictions", "references")
    percent: bool = False

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type is bool and value not in (True, False):
                raise ValueError(f"`{field.name}`: expected True or False, got {value!r}.")

    @abstractmethod
    def reduce(self, batch: Mapping[str, Any]) -> list[Reduced]:
        """Check a batch and boil it down. Parts with different `form` entries cannot be scored together."""

    @abstractmethod
    def _summarise(self, parts: Sequence[Reduced]) -> dict[str, Any]: ...

    def summarise(self, parts: Sequence[Reduced]) -> dict[str, Any]:
        """Return the metric's result over all the reduced batches."""
        if not parts:
            raise ValueError("There is nothing to score: expected at least one item, got none.")
        check_one_form(parts)
        return self._summarise(parts)

    def score(self, **batch: Any) -> dict[str, Any]:
        """Return the metric's result for one batch."""
        return self.summarise(self.reduce(batch))

    def batch_of_one(self, item: Mapping[str, Any]) -> dict[str, Any]:
        """Return one item's inputs as a batch."""
        return {name: [value] for name, value in item.items()}

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """Return a copy of this scorer with these options changed."""
        known = [field.name for field in dataclasses.fields(self)]
        for name in options:
            if name not in known:
                raise ValueError(
                    f"Unknown argument `{name}`. The options are {', '.join(sorted(known))}; "
                    f"the inputs are {', '.join(self.inputs)}."
                )
        return dataclasses.replace(self, **options)

    @property
    def scale(self) -> int:
        return 100 if self.percent else 1


def check_one_form(parts: Sequence[Reduced]) -> None:
    """Refuse parts that cannot be scored together, such as scores for different numbers of classes."""
    forms = list(dict.fromkeys(str(part["form"]) for part in parts if "form" in part))
    if len(forms) > 1:
        raise ValueError(f"Expected every batch to hold {forms[0]}, as the first did, got {forms[1]}.")
