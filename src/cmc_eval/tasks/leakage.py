"""The answer never reaches the encoder: neither through a view nor through pre-training."""

import logging

import datasets
import numpy as np

from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError
from cmc_eval.loaders.content import item_digests
from cmc_eval.loaders.facts import DatasetFacts
from cmc_eval.loaders.source import CacheDir

logger = logging.getLogger(__name__)


def refuse_leakage(
    encoder: FrozenEncoder,
    test_dataset: datasets.Dataset,
    facts: DatasetFacts,
    *,
    train_dataset: datasets.Dataset | None = None,
    cache_dir: CacheDir = None,
) -> None:
    """Refuse a view that is made from the target, and test items that the encoder was pre-trained on.

    Some public sets hold a few files in both train and test. Every method trains on those, so when `train_dataset`
    is given they are reported and not refused.
    """
    if facts.task == "segmentation" and "labels" in encoder.views:
        others = [view for view in encoder.views if view != "labels"] or ["VIEW"]
        raise InputError(
            "The labels view is made from the masks, which are what segmentation predicts. "
            f"Probe without it: --views {','.join(others)}."
        )
    if "depth" not in test_dataset.features and (unmade := {"depth", "normals"} & set(encoder.views)):
        from cmc_eval.features.view_reader import missing_column

        raise missing_column(min(unmade), facts)
    if encoder.seen_items is None:
        return
    test_digests = content_digests(test_dataset, cache_dir)
    seen = _among(test_digests, encoder.seen_items)
    if seen.any() and train_dataset is not None:
        repeated = seen & _among(test_digests, content_digests(train_dataset, cache_dir))
        if repeated.any():
            logger.warning("%s has %d of its test items in its train split too.", facts.name, repeated.sum())
        seen &= ~repeated
    if seen.any():
        raise InputError(
            f"{encoder.origin['id']} was pre-trained on {seen.sum()} of the {len(seen)} test items of {facts.name} "
            f"(the first is row {seen.argmax()}), so its score would be inflated. Probe the split that it was "
            "pre-trained for, or pre-train on this one's train split."
        )


def content_digests(dataset: datasets.Dataset, cache_dir: CacheDir = None) -> np.ndarray:
    """(N, 16) uint8: what identifies each image or video, in pre-training's record and in a test split."""
    return item_digests(dataset, "video" if "video" in dataset.features else "image", cache_dir=cache_dir)


def _among(digests: np.ndarray, others: np.ndarray) -> np.ndarray:
    asked, known = (np.ascontiguousarray(each).view("S16")[:, 0] for each in (digests, others))
    return np.isin(asked, known)
