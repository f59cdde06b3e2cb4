"""Gives the installed evaluate modules, with no network."""

from typing import Any

import evaluate

from .catalog import metric_name


def load_metric(name: str, **options: Any) -> evaluate.Metric:
    """Return the evaluate module `clip_diagonal_accuracy`, `mean_iou` or `topk_accuracy`.

    Takes the metric's options, and evaluate's own such as `num_process` and `experiment_id`.

    >>> load_metric("topk_accuracy", k=1).compute(predictions=[[0.1, 0.9]], references=[1])
    {'top1_accuracy': 1.0, 'n': 1, 'tied': 0}
    """
    metric_class = evaluate.loading.import_main_class(f"{__package__}.{metric_name(name)}")
    return metric_class(**options)
