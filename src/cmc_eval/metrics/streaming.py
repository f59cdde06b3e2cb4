"""An evaluate module that reduces each batch at once, where the stock one writes every input to a cache file."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import datasets
import evaluate

from .exchange import Exchange
from .scorer import Reduced, Scorer, check_one_form

_CITATION = """\
@software{cmc_eval,
  title = {cmc-eval: probes, metrics and loaders for frozen vision encoders},
  license = {Apache-2.0}
}
"""
_EVALUATE_ARGUMENTS = frozenset(inspect.signature(evaluate.Metric.__init__).parameters)


class StreamingMetric(evaluate.Metric, ABC):
    """Abstract, because `evaluate.load` takes the first concrete metric class that a script holds."""

    _columns: ClassVar[Mapping[str, object]]

    def __init__(self, config_name: str | None = None, **kwargs: Any) -> None:
        evaluate_arguments = {name: value for name, value in kwargs.items() if name in _EVALUATE_ARGUMENTS}
        options = {name: value for name, value in kwargs.items() if name not in _EVALUATE_ARGUMENTS}
        self._scorer = self._default_scorer().with_options(options)
        self._optional_inputs = [name for name in self._scorer.inputs if name not in Scorer.inputs]
        self._parts: list[Reduced] = []
        self._item_count = 0
        super().__init__(config_name, **evaluate_arguments)
        self._exchange = Exchange(self.data_dir, self.experiment_id, self.num_process, self.process_id, self.timeout)

    @abstractmethod
    def _default_scorer(self) -> Scorer: ...

    def _info(self) -> evaluate.MetricInfo:
        description, heading, inputs = str(type(self).__doc__).partition("\nInputs:")
        return evaluate.MetricInfo(description, _CITATION, datasets.Features(self._columns), heading + inputs)

    def add(self, *, prediction: object = None, reference: object = None, **inputs: Any) -> None:
        """Add one item."""
        singular = _given({"predictions": prediction, "references": reference})
        self.add_batch(**self._scorer.batch_of_one({**_given(inputs), **singular}))

    def add_batch(self, *, predictions: object = None, references: object = None, **inputs: Any) -> None:
        """Add a batch. One that is refused leaves the earlier ones as they were."""
        for name in inputs:
            if name not in self._scorer.inputs:
                raise ValueError(
                    f"Unknown input `{name}`. The inputs are {', '.join(self._scorer.inputs)}; "
                    "options go to `load` or `compute`."
                )
        batch = _given({"predictions": predictions, "references": references, **inputs})
        parts = self._scorer.reduce(batch)
        check_one_form(self._parts[:1] + parts)
        if self.num_process > 1:
            self._exchange.take_seat()
        self._parts += parts
        given_names = [name for name in self._scorer.inputs if name in batch]
        self._item_count += len(batch[given_names[0]])

    def compute(self, *, predictions: object = None, references: object = None, **kwargs: Any) -> dict[str, Any] | None:
        """Score what was added and what is given here, then start afresh. Options here override those of `load`."""
        inputs = {name: value for name, value in kwargs.items() if name in self._scorer.inputs}
        options = {name: value for name, value in kwargs.items() if name not in self._scorer.inputs}
        batch = _given({"predictions": predictions, "references": references, **inputs})
        try:
            scorer = self._scorer.with_options(options)
            parts = list(self._parts)
            if batch:
                parts += scorer.reduce(batch)
            result = scorer.summarise(parts) if self.num_process == 1 else self._summarise_all(scorer, parts)
        except ValueError as error:
            if not self._parts:
                raise
            raise ValueError(f"{error} What was added is kept: call `compute` again, or `reset`.") from None
        self.reset()
        return result

    def reset(self) -> None:
        """Forget what was added."""
        self._parts = []
        self._item_count = 0
        self._exchange.leave()

    def __len__(self) -> int:
        return self._item_count

    def _summarise_all(self, scorer: Scorer, parts: list[Reduced]) -> dict[str, Any] | None:
        """Return the result over all processes on process 0, and None on the others."""
        try:
            gathered = self._exchange.gather(parts)
        finally:
            self.reset()  # the other processes do, so a second try could only score a part
        return None if gathered is None else scorer.summarise(gathered)

    def _feature_names(self) -> list[str]:
        return list(self._scorer.inputs)


def _allow_absent_inputs(stock: Callable[..., None]) -> Callable[..., None]:
    """`evaluate.combine` forwards exactly a module's `_feature_names`, and raises KeyError for one that is absent.

    No fixed list suits optional inputs such as ids, so the absent ones of our modules are passed as None.
    """

    if hasattr(stock, "allows_absent_inputs"):  # another copy of this module has wrapped it
        return stock

    @functools.wraps(stock)
    def add(combined: evaluate.CombinedEvaluations, *args: Any, **inputs: Any) -> None:
        for module in combined.evaluation_modules:
            for name in getattr(module, "_optional_inputs", ()):
                inputs.setdefault(name, None)
        stock(combined, *args, **inputs)

    add.allows_absent_inputs = True  # type: ignore[attr-defined]
    return add


evaluate.CombinedEvaluations.add = _allow_absent_inputs(evaluate.CombinedEvaluations.add)
evaluate.CombinedEvaluations.add_batch = _allow_absent_inputs(evaluate.CombinedEvaluations.add_batch)


def _given(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if value is not None}
