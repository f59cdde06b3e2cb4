"""The answer never reaches the encoder: neither through a view nor through pre-training."""

from collections.abc import Collection

import numpy as np

from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError
from cmc_eval.loaders.content import as_keys
from cmc_eval.splits.divisions import Division


def refuse_leakage(encoder: FrozenEncoder, answer_views: Collection[str], division: Division, dataset: str) -> None:
    """Some public sets hold a few files in train and test. Every method trains on those, so they are only noted."""
    if leaking := [view for view in encoder.views if view in answer_views]:
        others = [view for view in encoder.views if view not in answer_views] or ["VIEW"]
        raise InputError(
            f"The {leaking[0]} view is made from what is to be predicted. Probe without it: --views {','.join(others)}."
        )
    if encoder.seen_items is None:
        return
    test = division.test
    seen = np.isin(test.keys, as_keys(encoder.seen_items)) & ~np.isin(test.keys, division.train.keys)
    if seen.any():
        raise InputError(
            f"{encoder.origin['id']} was pre-trained on {seen.sum()} of the {len(seen)} test items of {dataset} "
            f"(the first is row {test.rows[seen.argmax()]}), so its score would be inflated. Probe the split that it "
            "was pre-trained for, or pre-train on this one's train split."
        )
