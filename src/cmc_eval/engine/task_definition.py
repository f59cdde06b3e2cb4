"""What a benchmark's task fixes, in a form that is equal wherever the task is run."""

from collections.abc import Mapping
from typing import cast

from cmc_eval.core.suite_spec import ListedDataset
from cmc_eval.core.typed_paths import TypedPath
from cmc_eval.encoders.fingerprints import json_fingerprint

_OPTIONS_OF_LOCATION = ("data_dir", "dataset_revision")


def task_definition(task: ListedDataset) -> dict[str, str]:
    """Return a short hash of each thing that the task fixes, so that a difference between two can be named."""
    fixed = {name: value for name, value in task.options.items() if name not in _OPTIONS_OF_LOCATION}
    if "test_sets" in fixed:
        fixed["test_sets"] = list(cast(Mapping[str, object], fixed["test_sets"]))
    if task.pins.fingerprints:
        fixed["data"] = task.pins.fingerprints
    elif task.source is not None and not isinstance(task.source, TypedPath):
        fixed["data"] = [task.source, task.options.get("dataset_revision")]
    return {name: json_fingerprint(value)[:8] for name, value in sorted(fixed.items())}
