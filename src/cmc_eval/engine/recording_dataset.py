"""The record's `dataset`: its sizes, its fingerprints, and what was kept apart."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from cmc_eval.core.record_parts import DatasetRecord, GroupsRecord, OverlapRecord, Params
from cmc_eval.data.overlap import overlaps
from cmc_eval.engine.averaging import Evaluation
from cmc_eval.engine.fitting import fitted_on
from cmc_eval.engine.identity import hash_arrays
from cmc_eval.engine.run import Run
from cmc_eval.engine.splitting import DataSplits, overlap_rule


def describe_dataset(run: Run, by_split: Sequence[Evaluation], from_target: Params) -> DatasetRecord:
    facts = run.data.facts
    train_arrays = []
    test_arrays = []
    for evaluation in by_split:
        train = evaluation.first_fold.splits.train
        if len(train):
            train_arrays += run.target.fingerprint_arrays(train, is_test=False)
        test_arrays += run.target.fingerprint_arrays(evaluation.test, is_test=True)

    first = by_split[0]
    splits = first.first_fold.splits
    # Few-shot draws and folds take their own sizes out of `train_size`; `protocol` and `details` have those.
    is_drawn_from = run.method.shots or len(first.folds) > 1
    train_size = len(splits.train) if is_drawn_from else len(fitted_on(run.method, first.first_fold))
    record = DatasetRecord(
        name=facts.name,
        config=facts.config if len(by_split) == 1 else f"mean of {len(by_split)} splits",
        fingerprint=hash_arrays([*train_arrays, *test_arrays]),
        test_fingerprint=hash_arrays(test_arrays),
        train_size=train_size,
        test_size=len(splits.test),
        partial=facts.partial,
        read=run.summary,
        groups=_describe_groups(run, splits),
    )
    if facts.revision:
        record["revision"] = facts.revision
    if train_size < len(splits.train):
        record["available_train_size"] = len(splits.train)
    if splits.left_out is not None:
        record["overlap"] = OverlapRecord(
            rule=overlap_rule(run),
            train_items_left_out=len(splits.left_out),
            test_items_overlapping=int(overlaps(splits.test, splits.train).sum()),
        )
    return cast(DatasetRecord, record | from_target)


def _describe_groups(run: Run, splits: DataSplits) -> GroupsRecord | None:
    parts = (splits.train, splits.validation, splits.test, splits.left_out)
    names = [part.group_names for part in parts if part is not None and part.group_names is not None]
    if not names:
        return None
    return {"count": len(np.unique(np.concatenate(names))), "from": run.data.facts.unit or "the column 'group'"}
