"""Gives the installed evaluate modules, with no network."""

import functools
from typing import Any

import evaluate

from .catalog import NAMESPACE, SCORERS, metric_name

_IDS = {f"{NAMESPACE}/{name}" for name in SCORERS}


def load_metric(name: str, **options: Any) -> evaluate.Metric:
    """The evaluate module `clip_diagonal_accuracy`, `mean_iou` or `topk_accuracy`, with no global effect.

    Takes the metric's options, and evaluate's own such as `num_process` and `experiment_id`.

    >>> load_metric("topk_accuracy", k=1).compute(predictions=[[0.1, 0.9]], references=[1])
    {'top1_accuracy': 1.0, 'n': 1, 'tied': 0}
    """
    return evaluate.loading.import_main_class(_module_path(name))(**options)


def register_metrics() -> None:
    """Make `evaluate.load("cmc/<name>")` give the installed modules. Every other id is left to evaluate."""
    stock = evaluate.loading.evaluation_module_factory
    if getattr(stock, "answers_cmc_ids", False):
        return

    # evaluate has no registry. `load` looks this function up on each call, however `load` itself was imported.
    @functools.wraps(stock)
    def factory(path: str, *args: Any, **kwargs: Any) -> Any:
        if path not in _IDS:
            return stock(path, *args, **kwargs)
        if kwargs.get("revision") is not None:
            raise ValueError(f"After `register()`, {path} is the installed module, which has no `revision`.")
        return evaluate.loading.ImportableModule(_module_path(path), hash="installed")

    factory.answers_cmc_ids = True  # type: ignore[attr-defined]
    evaluate.loading.evaluation_module_factory = factory


def _module_path(name: str) -> str:
    return f"{__package__}.{metric_name(name)}"
