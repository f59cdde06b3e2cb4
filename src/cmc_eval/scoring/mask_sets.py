"""Predicted and reference masks from images, folders, archives or array files, paired by name."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.files.archives import is_archive, unpack
from cmc_eval.files.array_file import ArrayFile, NamedArray
from cmc_eval.files.arrays import read_arrays
from cmc_eval.files.arrays_json import to_array
from cmc_eval.files.column_names import MASK_NAMES, PREDICTION_NAMES, REFERENCE_NAMES, ROW_NAMES
from cmc_eval.files.limits import NO_LIMITS, Limits
from cmc_eval.files.listing import IMAGE_SUFFIXES, composed, suffix, walk_files
from cmc_eval.files.maps import read_mask
from cmc_eval.files.stored_images import read_header
from cmc_eval.scoring.columns import checked_values

_MASK_SUFFIXES = IMAGE_SUFFIXES | {".npy"}
_BYTES_PER_PIXEL = 8

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class StoredMask:
    """A mask that has not been decoded yet."""

    name: str | None  # what pairs it; None in a stack, which pairs by position
    origin: str  # for messages
    source: object  # a path, an image's bytes or an array; or a function that returns one of those

    def read(self) -> np.ndarray:
        return self._apply(_decode)

    def count_pixels(self) -> int:
        return self._apply(_count_pixels)

    def _apply(self, function: Callable[[object], T]) -> T:
        """Return what `function` makes of the stored mask. An error names the mask's origin."""
        try:
            return function(self.source() if callable(self.source) else self.source)
        except InputError as error:
            if isinstance(self.source, Path):
                # An archive's member is named by its place in the archive, not by its scratch copy.
                raise InputError(str(error).replace(str(self.source), self.origin)) from None
            raise InputError(f"{self.origin}: {error}") from None


MaskPair = tuple[StoredMask, StoredMask]  # prediction, reference


@contextmanager
def open_mask_pairs(
    predictions: str | os.PathLike[str],
    references: str | os.PathLike[str] | None = None,
    *,
    predictions_key: str | None = None,
    references_key: str | None = None,
    limits: Limits = NO_LIMITS,
) -> Iterator[list[MaskPair]]:
    """Yield the pairs, readable inside the `with` block. Without `references`, one array file must hold both sides."""
    predicted_path = Path(predictions)
    true_path = Path(references or predictions)
    if references is None:
        _require_both_sides(predicted_path, predictions_key, references_key, limits)
    with tempfile.TemporaryDirectory(prefix="cmc-eval-") as scratch:
        predicted = _list_masks(predicted_path, PREDICTION_NAMES, predictions_key, Path(scratch, "predicted"), limits)
        true = _list_masks(true_path, REFERENCE_NAMES, references_key, Path(scratch, "true"), limits)
        _check_limits(predicted, predicted_path, limits)
        _check_limits(true, true_path, limits)
        yield _pair(predicted, true, predicted_path, true_path)


def _require_both_sides(path: Path, predictions_key: str | None, references_key: str | None, limits: Limits) -> None:
    no_references = InputError(f"{path} holds no references. Give the reference masks too.")
    if _holds_files(path) or suffix(path) in IMAGE_SUFFIXES:
        raise no_references
    file = read_arrays(path, limits=limits)
    references = file.find(REFERENCE_NAMES, key=references_key)
    if references is None:
        raise no_references
    predictions = file.find(PREDICTION_NAMES, key=predictions_key)
    if predictions is None or predictions is references:
        raise file.cannot_choose("predicted masks", "predictions")


def _holds_files(path: Path) -> bool:
    return path.is_dir() or is_archive(path)


def _list_masks(path: Path, names: Sequence[str], key: str | None, scratch: Path, limits: Limits) -> list[StoredMask]:
    """Return the masks of one side. In a file of arrays, they are called `key` or one of `names`."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        return _masks_in_folder(path, path, limits)
    if suffix(path) in IMAGE_SUFFIXES:
        return [StoredMask(path.name, str(path), path)]
    if is_archive(path):
        folder = unpack(path, scratch, max_bytes=limits.max_bytes, max_files=limits.max_files)
        return _masks_in_folder(folder, path, limits)
    return _masks_in_arrays(read_arrays(path, limits=limits), names, key)


def _masks_in_folder(folder: Path, given_path: Path, limits: Limits) -> list[StoredMask]:
    """`given_path` is the folder itself, or the archive that was unpacked there."""
    files = [Path(file) for file in walk_files(folder, _MASK_SUFFIXES)]
    if not files:
        raise InputError(f"{given_path} holds no masks. Expected PNG files of class ids.")
    top = os.path.commonpath([file.parent for file in files])  # below any wrapping folders
    masks = []
    for file in files:
        name = file.relative_to(top).as_posix()
        origin = str(given_path / file.relative_to(folder))
        source = partial(_read_npy, file, limits) if suffix(file) == ".npy" else file
        masks.append(StoredMask(name, origin, source))
    return masks


def _read_npy(path: Path, limits: Limits) -> np.ndarray:
    return read_arrays(path, limits=limits).arrays[0].values


def _masks_in_arrays(file: ArrayFile, names: Sequence[str], key: str | None) -> list[StoredMask]:
    stack = file.find((*names, *MASK_NAMES), key=key)
    others = file.without(file.find(ROW_NAMES))
    if stack is None and len(others) == 1 and (others[0].name in ("", "arr_0") or others[0].values.ndim > 2):
        stack = others[0]
    if stack is not None:
        return _masks_in_stack(file, stack.values)
    if not file.is_table:  # each array is a mask
        return [StoredMask(array.name, f"{file.path}[{array.name!r}]", array.values) for array in file.arrays]
    # The table is one mask.
    if any(column.values.ndim > 1 for column in file.arrays):
        raise file.cannot_choose("masks", names[0])
    columns = [checked_values(file, column) for column in file.arrays]
    return [StoredMask(None, str(file.path), partial(np.stack, columns, axis=1))]


def _masks_in_stack(file: ArrayFile, stack: np.ndarray) -> list[StoredMask]:
    """Return a mask for each row of `stack`, unless that is a single mask."""
    has_flat_mask_in_each_row = file.is_table and stack.ndim == 2
    if stack.ndim == 0 or (stack.dtype != object and stack.ndim <= 2 and not has_flat_mask_in_each_row):
        return [StoredMask(None, str(file.path), stack)]
    names: Sequence[str | None] = [None] * len(stack)
    ids = _id_array(file)
    if ids is not None and ids.values.shape == (len(stack),) and not isinstance(ids.values[0], bytes):
        names = [str(name) for name in ids.values]
    return [StoredMask(name, file.place(row), stack[row]) for row, name in enumerate(names)]


def _id_array(file: ArrayFile) -> NamedArray | None:
    candidates = [array for array in file.arrays if array.name.lower().endswith(("id", "ids"))]
    return file.find(ROW_NAMES) or next(iter(candidates), None)


def _decode(source: object) -> np.ndarray:
    if isinstance(source, Path | bytes):
        return read_mask(source)
    if isinstance(source, list) or (isinstance(source, np.ndarray) and source.dtype == object and source.ndim):
        source = to_array(list(source))
    if not isinstance(source, np.ndarray) or source.dtype == object:
        raise InputError(f"expected rows of class ids, all of one length, got {source!r:.40}.")
    if source.ndim == 3 and source.shape[0] == 1:
        source = source[0]
    elif source.ndim == 3 and source.shape[2] == 1:
        source = source[..., 0]
    if source.ndim > 2:
        raise InputError(f"expected a mask of class ids, got shape {source.shape}. Take the argmax of logits.")
    return read_mask(np.atleast_2d(source))


def _count_pixels(source: object) -> int:
    if isinstance(source, Path | bytes):
        width, height = read_header(source, "mask").size
        return width * height
    return _decode(source).size


def _check_limits(masks: list[StoredMask], path: Path, limits: Limits) -> None:
    if limits == NO_LIMITS:
        return
    if limits.max_files is not None and len(masks) > limits.max_files:
        raise InputError(f"{path} holds {len(masks):,} masks, over the limit of {limits.max_files:,}.")
    total = 0
    for mask in masks:
        pixels = mask.count_pixels()
        total += pixels
        limits.check_pixels(pixels, total, mask.origin)
        limits.check_bytes(pixels * _BYTES_PER_PIXEL, mask.origin)


def _pair(predicted: list[StoredMask], true: list[StoredMask], predictions: Path, references: Path) -> list[MaskPair]:
    are_named = [predicted[0].name is not None, true[0].name is not None]
    are_single_files = len(predicted) == len(true) == 1 and not (_holds_files(predictions) or _holds_files(references))
    if are_single_files or not any(are_named) or predictions == references:
        if len(predicted) != len(true):
            raise InputError(f"{predictions} holds {len(predicted)} masks and {references} holds {len(true)}.")
        return list(zip(predicted, true, strict=True))
    if not all(are_named):
        raise InputError(
            f"Cannot pair {predictions} with {references}: the masks of one have names and the other's only an order. "
            "Give both as folders or zips, or as .npz files with one named array for each mask."
        )
    keep_folders = _names_repeat(predicted) or _names_repeat(true)
    predicted_by_name = _by_name(predicted, keep_folders)
    true_by_name = _by_name(true, keep_folders)
    _require_partners(predicted_by_name, true_by_name, references)
    _require_partners(true_by_name, predicted_by_name, predictions)
    return [(mask, true_by_name[name]) for name, mask in predicted_by_name.items()]


def _names_repeat(masks: list[StoredMask]) -> bool:
    return len({_pairing_key(mask, keep_folders=False) for mask in masks}) < len(masks)


def _require_partners(masks: dict[str, StoredMask], partners: dict[str, StoredMask], partners_path: Path) -> None:
    unpaired = [mask for name, mask in masks.items() if name not in partners]
    if unpaired:
        more = f", nor have {len(unpaired) - 1} more" if len(unpaired) > 1 else ""
        raise InputError(f"{unpaired[0].origin} has no mask of the same name in {partners_path}{more}.")


def _by_name(masks: list[StoredMask], keep_folders: bool) -> dict[str, StoredMask]:
    by_name: dict[str, StoredMask] = {}
    for mask in masks:
        key = _pairing_key(mask, keep_folders)
        if key in by_name:
            raise InputError(f"{by_name[key].origin} and {mask.origin} have the same name. Rename or remove one.")
        by_name[key] = mask
    return by_name


def _pairing_key(mask: StoredMask, keep_folders: bool) -> str:
    name = composed(mask.name or "").casefold()
    if suffix(name) in _MASK_SUFFIXES:
        name = name.removesuffix(suffix(name))
    return name if keep_folders else name.rpartition("/")[2]
