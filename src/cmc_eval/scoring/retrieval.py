"""Reads image-text logits or embeddings, and their ids, from files."""

import os
from typing import Any

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.files.array_file import NO_LIMITS, TEXT_ID_NAMES, ArrayFile, Limits
from cmc_eval.files.arrays import read_arrays
from cmc_eval.scoring.columns import checked_values, pick_predictions

_PathOrNone = str | os.PathLike[str] | None
_NAMES = {
    "image_embeddings": ("image_embeddings", "image_embedding", "image_embeds", "image_features"),
    "text_embeddings": ("text_embeddings", "text_embedding", "text_embeds", "text_features"),
    "image_ids": ("image_ids", "image_id"),
    "text_ids": TEXT_ID_NAMES,
}
_EMBEDDINGS = ("image_embeddings", "text_embeddings")
_IDS = ("image_ids", "text_ids")


def read_retrieval(
    predictions: _PathOrNone = None,
    *,
    predictions_key: str | None = None,
    image_embeddings: _PathOrNone = None,
    text_embeddings: _PathOrNone = None,
    image_ids: _PathOrNone = None,
    text_ids: _PathOrNone = None,
    limits: Limits = NO_LIMITS,
) -> dict[str, np.ndarray]:
    """The inputs of `clip_diagonal_accuracy` by name: `logits` or both embeddings, and the ids if there are any.

    `predictions` holds the logits, or the embeddings under their names, and may hold the ids too.
    """
    if (predictions is None) == (image_embeddings is None and text_embeddings is None):
        raise InputError("Give either the predictions (logits), or the image embeddings and the text embeddings.")
    inputs = {} if predictions is None else _read_joint(read_arrays(predictions, limits=limits), predictions_key)
    row_names = []
    for name, ids_name, path in zip(_EMBEDDINGS, _IDS, (image_embeddings, text_embeddings), strict=True):
        if path is not None:
            file = read_arrays(path, limits=limits)
            entry = file.named(_NAMES[name]) or file.named(("embeddings", "embedding"))
            picked = pick_predictions(file, key=entry.name if entry else None, references=file.named(TEXT_ID_NAMES))
            inputs[name] = picked.values
            inputs.update(_named_inputs(file, [ids_name]))
            row_names.append(picked.row_names)
    if len(row_names) == 2:
        _match_by_names(inputs, *row_names)
    for name, path in zip(_IDS, (image_ids, text_ids), strict=True):
        if path is not None:
            inputs[name] = _read_ids(read_arrays(path, limits=limits), name)
    return _with_comparable_ids(inputs, limits)


def _read_joint(file: ArrayFile, key: str | None) -> dict[str, Any]:
    embeddings = _named_inputs(file, _EMBEDDINGS) if key is None else {}
    ids = _named_inputs(file, _IDS)
    if embeddings:
        return {**embeddings, **ids}
    picked = pick_predictions(file, key=key, references=file.named(TEXT_ID_NAMES))
    if set(picked.row_names or ()) == set(picked.column_names or ()):
        _match_by_names(ids, picked.row_names, picked.column_names)
    return {"logits": picked.values, **ids}


def _match_by_names(inputs: dict[str, Any], images: list[str] | None, texts: list[str] | None) -> None:
    """Names that images and texts share are ids, whatever their columns are called."""
    if not inputs.keys() >= set(_IDS) and images and texts and set(images) & set(texts):
        inputs.update(image_ids=np.array(images, object), text_ids=np.array(texts, object))


def _named_inputs(file: ArrayFile, names: Any) -> dict[str, np.ndarray]:
    entries = {name: file.named(_NAMES[name]) for name in names}
    return {name: checked_values(file, entry) for name, entry in entries.items() if entry is not None}


def _read_ids(file: ArrayFile, name: str) -> np.ndarray:
    entry = file.entries[0] if len(file.entries) == 1 else file.named((*_NAMES[name], "id", "ids"))
    if entry is None:
        raise file.cannot_choose("ids", name)
    return checked_values(file, entry)


def _with_comparable_ids(inputs: dict[str, Any], limits: Limits) -> dict[str, np.ndarray]:
    """The id 7 is text in one file and a number in another."""
    if any(inputs[name].dtype == object for name in _IDS if name in inputs):
        for name in inputs.keys() & set(_IDS):
            ids = [str(value) for value in inputs[name].tolist()]
            limits.check_bytes(4 * len(ids) * max(map(len, ids)), name)
            inputs[name] = np.array(ids)
    return inputs
