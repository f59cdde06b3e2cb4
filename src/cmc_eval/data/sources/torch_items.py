"""An item of a torch dataset as a row. Pictures that are not files already are kept in the cache."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from cmc_eval.data.roles import is_usual_name
from cmc_eval.data.source import Row
from cmc_eval.errors import InputError
from cmc_eval.files.atomic import staged
from cmc_eval.files.cells import file_cell
from cmc_eval.files.images import as_photo, encode_stored
from cmc_eval.files.maps import encode_map, read_depth, read_mask
from cmc_eval.files.normals import encode_normals, read_normals


class NoPhotoError(Exception):
    """An image holds more than 8 bits of grey or RGB, so none of its dataset's may be stored as a photo."""


def values_by_column(item: object) -> dict[str, Any]:
    """Return the values of an (image, target) pair, a dict or an image alone, by the column that each belongs in."""
    if isinstance(item, Mapping):
        return {str(name): value for name, value in item.items()}
    if not isinstance(item, tuple | list):
        return {"image": item}
    if len(item) > 2:
        raise InputError(
            f"expected (image, target), got {len(item)} values. Return a dict, and name them with columns."
        )
    if len(item) == 1:
        return {"image": item[0]}
    image, target = item
    return {"image": image, _column_of_target(target): target}


def as_cell(column: str, value: Any, folder: Path, *, are_photos: bool) -> Any:
    """Return a value as Arrow can store it. A picture becomes a file in `folder`, which is named by its content."""
    if is_usual_name("image", column) and isinstance(value, str | os.PathLike):
        return file_cell(Path(value).absolute())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "detach"):
        if "bfloat" in str(value.dtype):  # NumPy has no such type
            value = value.float()
        value = value.detach().cpu().numpy()
    if _is_picture(value):
        return file_cell(_saved(_encoded(column, value, are_photos), folder))
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def simplify_label_vectors(rows: list[Row]) -> None:
    """A vector of one value, or with one 1 among zeros, stands for a class, whose name the dataset may know."""
    vectors: list[Any] = [row.get("label") for row in rows]
    if not all(isinstance(vector, list) and len(vector) == len(vectors[0]) for vector in vectors):
        return
    values = np.array(vectors)
    if values.shape[1] == 1:
        labels = values[:, 0]
    elif values.dtype.kind in "bif" and np.isin(values, (0, 1)).all():
        is_one_hot = (values.sum(axis=1) == 1).all()
        labels = values.argmax(axis=1) if is_one_hot else values.astype(int)
    elif values.dtype.kind == "f":
        labels = values.astype(float)
    else:
        return
    for row, label in zip(rows, labels.tolist(), strict=True):
        row["label"] = label


def _column_of_target(target: Any) -> str:
    if isinstance(target, Mapping):
        raise InputError("expected a class, numbers, captions or a mask as the target, got a dict.")
    if _is_picture(target):
        shape = np.shape(target)
        has_three_channels = len(shape) == 3 and 3 in (shape[0], shape[2])
        if has_three_channels and (np.asarray(target) < 0).any():
            return "normals"
        return "depth" if _has_fractions(target) else "mask"
    if isinstance(target, list | tuple) and target and all(isinstance(text, str) and " " in text for text in target):
        return "captions"
    return "label"


def _is_picture(value: object) -> bool:
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) >= 2


def _has_fractions(picture: object) -> bool:
    values = np.asarray(picture)
    if values.dtype.kind != "f":
        return False
    is_scaled_from_bytes = values.max() <= 1 and np.allclose(values * 255, np.rint(values * 255), atol=1e-4)
    if not is_scaled_from_bytes:
        return bool((values != np.rint(values)).any())
    if values.max() > 0 and not np.isin(values, (0, 1)).all():
        raise InputError("its mask was scaled to fractions, as ToTensor does. Use PILToTensor, or no transform.")
    return False


def _encoded(column: str, picture: object, are_photos: bool) -> bytes:
    if is_usual_name("normals", column):
        return encode_normals(read_normals(picture))
    if is_usual_name("mask", column):
        return encode_map(read_mask(picture))
    if is_usual_name("depth", column):
        return encode_map(read_depth(picture))
    if not are_photos:
        return encode_stored(picture)
    photo = as_photo(picture)
    if photo is None:
        raise NoPhotoError
    return encode_stored(photo)


def _saved(content: bytes, folder: Path) -> Path:
    digest = xxhash.xxh3_128_hexdigest(content)
    extension = "png" if content[1:4] == b"PNG" else "tiff"
    path = folder / digest[:2] / f"{digest}.{extension}"
    if not path.is_file() or path.read_bytes() != content:
        with staged(path) as draft:
            draft.write_bytes(content)
    return path
