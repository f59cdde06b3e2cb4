"""The record's account of what was kept apart: the groups, and the overlap of train with the test sets."""

import numpy as np

from cmc_eval.data.divisions import Division
from cmc_eval.data.overlap import overlaps
from cmc_eval.engine.dividing import overlap_rule
from cmc_eval.methods.base import AnyMethod
from cmc_eval.targets.base import Facts


def describe_separation(method: AnyMethod, division: Division) -> Facts:
    """For the record's `dataset`."""
    parts = (division.train, division.validation, division.test, division.left_out)
    groups = [part.groups for part in parts if part is not None and part.groups is not None]
    described: Facts = {"groups": None}
    if groups:
        origin = method.job.facts.unit or "the column 'group'"
        described["groups"] = {"count": len(np.unique(np.concatenate(groups))), "from": origin}
    if division.left_out is not None:
        described["overlap"] = {
            "rule": overlap_rule(method),
            "train_items_left_out": len(division.left_out),
            "test_items_overlapping": int(overlaps(division.test, division.train).sum()),
        }
    return described
