"""The answer never reaches the encoder: neither through a view nor through pre-training."""

from collections.abc import Mapping, Sequence

import numpy as np

from cmc_eval.data.bags import items_in
from cmc_eval.data.examples import Examples
from cmc_eval.data.overlap import overlaps
from cmc_eval.engine.feature_sources import FeatureSource
from cmc_eval.engine.folds import Repetition
from cmc_eval.engine.run import Run
from cmc_eval.engine.test_sets import FurtherSet
from cmc_eval.errors import InputError


def refuse_leakage(run: Run, repetitions: Sequence[Repetition], further_sets: Mapping[str, FurtherSet]) -> None:
    if not run.target.has_answers:
        return
    _refuse_answer_views(run.features.encoder_record.get("views", []), run.target.answer_views)
    further_examples = [test_set.examples for test_set in further_sets.values()]
    for folds in repetitions:
        for fold in folds:
            train = fold.train if len(folds) > 1 else fold.splits.train
            for test in (fold.test, *further_examples):
                _refuse_pretrained_overlap(run.features, items_in(train), items_in(test), fold.splits.left_out)


def _refuse_answer_views(views: Sequence[str], answer_views: Sequence[str]) -> None:
    leaking = [view for view in views if view in answer_views]
    if leaking:
        others = [view for view in views if view not in answer_views] or ["VIEW"]
        raise InputError(
            f"The {leaking[0]} view is made from what is to be predicted. Probe without it: --views {','.join(others)}."
        )


def _refuse_pretrained_overlap(
    source: FeatureSource, train: Examples, test: Examples, left_out: Examples | None
) -> None:
    encoder = source.encoder_record["id"]
    if left_out:
        count = (source.was_pretrained_on(left_out) & overlaps(left_out, test)).sum()
        if count:
            raise InputError(
                f"{encoder} was pre-trained on {count:,} training items that share a group or a picture with "
                f"{test.split.name}, so its score would be inflated. Pre-train it again, or give --overlap keep to "
                "score it with a caveat."
            )
    # A test item whose copy is kept in `train` is let through, as every encoder's probe then trains on it too.
    is_seen = source.was_pretrained_on(test) & ~np.isin(test.copy_keys, train.copy_keys)
    if is_seen.any():
        raise InputError(
            f"{encoder} was pre-trained on {is_seen.sum()} of the {len(test)} test items (the first is row "
            f"{test.rows[is_seen.argmax()]} of {test.split.name}), so its score would be inflated. Probe the split "
            "that it was pre-trained for, or pre-train on this one's train split."
        )
