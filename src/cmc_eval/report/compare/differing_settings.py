"""The settings in which runs on one test set differ, so that a difference of scores may not be the encoders' doing."""

import itertools
from collections.abc import Sequence

from cmc_eval.report.compare.runs import ComparedRun


def differing_settings(runs: Sequence[ComparedRun]) -> list[str]:
    """Return the names of those settings. One that only some protocols have is not listed beside the protocol."""
    values_by_setting: dict[str, set[str]] = {}
    for run in runs:
        for name, value in run.settings.items():
            values_by_setting.setdefault(name, set()).add(value)
    # An encoder's default pooling and its own resize are part of that encoder.
    if not _pooling_was_changed(runs):
        values_by_setting.pop("pooling", None)
    if not _resize_was_changed(runs):
        values_by_setting.pop("resize", None)
    return [name for name, values in values_by_setting.items() if len(values) > 1]


def _pooling_was_changed(runs: Sequence[ComparedRun]) -> bool:
    all_are_default = all(run.record.details["default_pooling"] for run in runs if "pooling" in run.settings)
    return not all_are_default or _pool_one_layer_differently(runs)


def _pool_one_layer_differently(runs: Sequence[ComparedRun]) -> bool:
    """Return whether two runs pool one layer of the same weights in two ways, as they do if its default changed."""
    first_poolings: dict[tuple[str, str], str | None] = {}
    for run in runs:
        weights = str(run.record.encoder["weights_fingerprint"])
        for layer in run.record.layers:
            pooling = layer.get("pooling")
            first_pooling = first_poolings.setdefault((weights, str(layer["name"])), pooling)
            if pooling != first_pooling:
                return True
    return False


def _resize_was_changed(runs: Sequence[ComparedRun]) -> bool:
    """Return whether two runs resize differently at one image size, other than by each encoder's own preprocessing."""
    for first, second in itertools.combinations(runs, 2):
        if first.settings["resize"] == second.settings["resize"]:
            continue
        if first.settings["image size"] != second.settings["image size"]:
            continue
        both_are_default = all(run.record.details["default_preprocessing"] for run in (first, second))
        if not both_are_default or first.record.encoder["id"] == second.record.encoder["id"]:
            return True
    return False
