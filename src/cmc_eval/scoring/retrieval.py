"""Reads image-text logits or embeddings, and their ids, from files."""

import os
from collections.abc import Iterable

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.files.array_file import ArrayFile
from cmc_eval.files.arrays import read_arrays
from cmc_eval.files.column_names import IMAGE_EMBEDDING_NAMES, IMAGE_ID_NAMES, TEXT_EMBEDDING_NAMES, TEXT_ID_NAMES
from cmc_eval.files.limits import NO_LIMITS, Limits
from cmc_eval.scoring.columns import PickedValues, checked_values, pick_predictions
from cmc_eval.scoring.pairing import refuse_misleading_index, rows_by_index

_PathOrNone = str | os.PathLike[str] | None
_USUAL_NAMES = {
    "image_embeddings": IMAGE_EMBEDDING_NAMES,
    "text_embeddings": TEXT_EMBEDDING_NAMES,
    "image_ids": IMAGE_ID_NAMES,
    "text_ids": TEXT_ID_NAMES,
}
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
    """Return the inputs of `clip_diagonal_accuracy` by name: `logits` or both embeddings, and any ids.

    `predictions` holds the logits, or the embeddings under their names, and may hold the ids too.
    """
    has_embedding_files = image_embeddings is not None or text_embeddings is not None
    if (predictions is not None) == has_embedding_files:
        raise InputError("Give either the predictions (logits), or the image embeddings and the text embeddings.")
    if (image_embeddings is None) != (text_embeddings is None):
        missing = "text_embeddings" if text_embeddings is None else "image_embeddings"
        raise InputError(f"`{missing}` is missing. Give a file for each side, or one with both as the predictions.")
    if predictions is not None:
        inputs = _read_joint_file(read_arrays(predictions, limits=limits), predictions_key)
    else:
        paths = {"image": image_embeddings, "text": text_embeddings}
        inputs = _read_embedding_files(paths, limits, has_id_files=image_ids is not None or text_ids is not None)
    for name, path in (("image_ids", image_ids), ("text_ids", text_ids)):
        if path is not None:
            inputs[name] = _read_ids(read_arrays(path, limits=limits), name)
    return _with_comparable_ids(inputs, limits)


def _read_joint_file(file: ArrayFile, key: str | None) -> dict[str, np.ndarray]:
    embeddings = _named_inputs(file, ["image_embeddings", "text_embeddings"]) if key is None else {}
    ids = _named_inputs(file, _IDS)
    if embeddings:
        return embeddings | ids
    logits = pick_predictions(file, key=key, references=file.find(TEXT_ID_NAMES))
    inputs = {"logits": logits.values, **ids}
    if set(logits.row_names or ()) == set(logits.column_names or ()):
        return _with_shared_names_as_ids(inputs, logits.row_names, logits.column_names)
    return inputs


def _read_embedding_files(
    paths: dict[str, _PathOrNone], limits: Limits, *, has_id_files: bool
) -> dict[str, np.ndarray]:
    """`paths` has the file of each side, "image" and "text"."""
    inputs = {}
    row_names = {}
    files = {}
    for side, path in paths.items():
        if path is None:
            continue
        file = files[side] = read_arrays(path, limits=limits)
        embeddings = _pick_embeddings(file, f"{side}_embeddings")
        inputs[f"{side}_embeddings"] = embeddings.values
        inputs |= _named_inputs(file, [f"{side}_ids"])
        row_names[side] = embeddings.row_names
    inputs = _with_shared_names_as_ids(inputs, row_names.get("image"), row_names.get("text"))
    if len(files) == 2 and not has_id_files and not any(name in inputs for name in _IDS):
        inputs["text_embeddings"] = _texts_in_order_of_index(files["image"], files["text"], inputs)
    return inputs


def _texts_in_order_of_index(image_file: ArrayFile, text_file: ArrayFile, inputs: dict[str, np.ndarray]) -> np.ndarray:
    images, texts = inputs["image_embeddings"], inputs["text_embeddings"]
    rows = rows_by_index(image_file, text_file)
    if rows is None or images.shape != texts.shape or object in (images.dtype, texts.dtype):
        return texts  # the metric names any fault
    refuse_misleading_index(image_file, text_file, rows, lambda order: np.sum(images * texts[order]))
    return texts[rows]


def _pick_embeddings(file: ArrayFile, name: str) -> PickedValues:
    named = file.find((*_USUAL_NAMES[name], "embeddings", "embedding"))
    return pick_predictions(file, key=named.name if named else None, references=file.find(TEXT_ID_NAMES))


def _with_shared_names_as_ids(
    inputs: dict[str, np.ndarray], image_names: list[str] | None, text_names: list[str] | None
) -> dict[str, np.ndarray]:
    """Names that images and texts share are ids, whatever their columns are called."""
    has_ids = all(name in inputs for name in _IDS)
    if has_ids or not image_names or not text_names or set(image_names).isdisjoint(text_names):
        return inputs
    return inputs | {"image_ids": np.array(image_names, object), "text_ids": np.array(text_names, object)}


def _named_inputs(file: ArrayFile, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Return those of the inputs `names` that the file holds under a usual name."""
    inputs = {}
    for name in names:
        array = file.find(_USUAL_NAMES[name])
        if array is not None:
            inputs[name] = checked_values(file, array)
    return inputs


def _read_ids(file: ArrayFile, name: str) -> np.ndarray:
    ids = file.arrays[0] if len(file.arrays) == 1 else file.find((*_USUAL_NAMES[name], "id", "ids"))
    if ids is None:
        raise file.cannot_choose("ids", name)
    return checked_values(file, ids)


def _with_comparable_ids(inputs: dict[str, np.ndarray], limits: Limits) -> dict[str, np.ndarray]:
    """The id 7 may be text in one file and a number in another. Then both become text."""
    present = [name for name in _IDS if name in inputs]
    if any(inputs[name].dtype == object for name in present):
        for name in present:
            ids = [str(value) for value in inputs[name].tolist()]
            limits.check_bytes(4 * len(ids) * max(map(len, ids)), name)
            inputs[name] = np.array(ids)
    return inputs
