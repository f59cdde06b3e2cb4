"""The answer never reaches the encoder: neither through a view nor through pre-training."""

from collections.abc import Collection
from typing import cast

import numpy as np

from cmc_eval.data.examples import Examples
from cmc_eval.data.overlap import overlaps
from cmc_eval.errors import InputError
from cmc_eval.methods.supply import FromArrays, FromEncoder


def refuse_answer_views(supply: FromEncoder | FromArrays, answer_views: Collection[str]) -> None:
    views = cast(list[str], supply.encoder_facts.get("views", []))
    if leaking := [view for view in views if view in answer_views]:
        others = [view for view in views if view not in answer_views] or ["VIEW"]
        raise InputError(
            f"The {leaking[0]} view is made from what is to be predicted. Probe without it: --views {','.join(others)}."
        )


def refuse_pretrained_overlap(
    supply: FromEncoder | FromArrays, train: Examples, test: Examples, left_out: Examples | None
) -> None:
    """A test item whose copy is kept in `train` is let through, as every encoder's probe then trains on it too."""
    encoder = supply.encoder_facts["id"]
    is_seen = supply.was_pretrained_on(test) & ~np.isin(test.keys, train.keys)
    if left_out and (count := (supply.was_pretrained_on(left_out) & overlaps(left_out, test)).sum()):
        raise InputError(
            f"{encoder} was pre-trained on {count:,} training items that share a group or a picture with "
            f"{test.split.name}, so its score would be inflated. Pre-train it again, or give --overlap keep to "
            "score it with a caveat."
        )
    if is_seen.any():
        raise InputError(
            f"{encoder} was pre-trained on {is_seen.sum()} of the {len(test)} test items (the first is row "
            f"{test.rows[is_seen.argmax()]} of {test.split.name}), so its score would be inflated. Probe the split "
            "that it was pre-trained for, or pre-train on this one's train split."
        )
