"""The usual names of columns and arrays, and how a name is matched however it is typed."""

import re
from collections.abc import Iterable

# In each list the likeliest name comes first.
PREDICTION_NAMES = (
    *("logits", "logits_per_image", "scores", "probabilities", "probs", "similarities", "predictions", "prediction"),
    *("preds", "pred", "predicted", "predicted_label", "predicted_class", "pred_label", "pred_class", "y_pred"),
)
REFERENCE_NAMES = (
    *("references", "reference", "labels", "label", "label_ids", "label_id", "targets", "target", "y_true"),
    *("true_label", "true_class", "ground_truth", "gt", "truth", "actual", "class", "class_id", "class_name"),
)
ROW_NAMES = (
    *("id", "ids", "image_id", "image_ids", "sample_id", "item_id", "file", "file_name", "filename", "path"),
    *("image_path", "image_name", "image", "name", "sample", "item", "key", "row", "index", "idx"),
)
MASK_NAMES = ("masks", "mask", "segmentation", "annotation")
IMAGE_EMBEDDING_NAMES = ("image_embeddings", "image_embedding", "image_embeds", "image_features")
TEXT_EMBEDDING_NAMES = ("text_embeddings", "text_embedding", "text_embeds", "text_features")
IMAGE_ID_NAMES = ("image_ids", "image_id")
TEXT_ID_NAMES = ("text_ids", "text_id")


def column_key(name: str) -> str:
    """Return the form in which names are compared: `Image ID` and `image-id` both give `image_id`."""
    return re.sub(r"[\s_#-]+", "_", name.casefold()).strip("_")


def find_columns(columns: Iterable[str], names: Iterable[str]) -> list[int]:
    """Return the positions of the columns that have one of `names`, in the order of those names.

    >>> find_columns(["Path", "label", "Image ID"], ["image_id", "path"])
    [2, 0]
    """
    positions_by_key: dict[str, list[int]] = {column_key(name): [] for name in names}
    for position, column in enumerate(columns):
        key = column_key(column)
        if key in positions_by_key:
            positions_by_key[key].append(position)
    return [position for positions in positions_by_key.values() for position in positions]
