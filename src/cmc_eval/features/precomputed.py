"""A folder of features from any program: `SPLIT/LAYER.npy`, with a table of each row's id and target beside them."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import xxhash

from cmc_eval.data.facts import facts_from_json
from cmc_eval.data.labels import column_values
from cmc_eval.data.request import ReadOptions
from cmc_eval.data.sources.item_tables import LABEL_ARRAYS, ROW, ArrayFolder, read_items
from cmc_eval.data.splits import name_splits
from cmc_eval.encoders.layers import resolve_layers
from cmc_eval.errors import InputError, explained, some
from cmc_eval.features.float32 import refuse_lost_variation
from cmc_eval.features.rows import Rows
from cmc_eval.features.store import FeatureArray
from cmc_eval.files.listing import list_files, list_folders, natural_sort_key

PRECOMPUTED = "precomputed"
MANIFEST = "features.json"
MANIFEST_VERSION = 2
_ROWS_AT_ONCE = 8192


class Precomputed:
    """The arrays of a run's dataset and of its further test sets, as one run of rows for each layer."""

    def __init__(self, folder: Path) -> None:
        self.name = f"{PRECOMPUTED}:{folder.resolve().name}"
        self.fingerprint = ""
        self.made: dict[str, Any] = {}  # what `extract` recorded, while the arrays are the ones that it wrote
        self._paths: dict[str, list[Path]] = {}
        self._lengths: list[int] = []

    def load(self, folder: Path, options: ReadOptions) -> datasets.DatasetDict:
        """Return the folder's rows. The first folder that is loaded decides the layers."""
        if not folder.is_dir():
            raise InputError(
                f"--encoder {PRECOMPUTED} needs a folder of .npy arrays as the dataset, and {folder} is none."
            )
        manifest = _read_manifest(folder)
        subfolders = [child.name for child in list_folders(folder) if _arrays_in(child)]
        split_folders = {split: folder / name for split, name in name_splits(subfolders, str(folder)).items()}
        split_folders = split_folders or {"": folder}
        layers = _layers_in(next(iter(split_folders.values())), manifest.get("layers", []))
        is_first = not self._paths
        if is_first:
            self._paths = {layer: [] for layer in layers}

        digest = xxhash.xxh3_128()
        array_folders = []
        for split, path in split_folders.items():
            first_row = sum(self._lengths)
            array_folders.append(ArrayFolder(split, path, first_row, self._add_arrays(path, digest)))

        made = manifest.get("made", {}) if manifest.get("fingerprint") == digest.hexdigest() else {}
        if is_first:
            self.fingerprint = digest.hexdigest()
            self.made = made
        elif made and self.made and made != self.made:
            raise InputError(f"{folder} was extracted with another encoder or other settings. Extract both alike.")
        return read_items(folder, array_folders, manifest, options)

    def resolve_layers(self, layers: str | Sequence[str]) -> list[str]:
        return resolve_layers(layers, list(self._paths))

    def rows(self, layer: str, dataset: datasets.Dataset, rows: np.ndarray) -> Rows:
        return Rows(FeatureArray(self._paths[layer], self._lengths), column_values(dataset, ROW).to_numpy()[rows])

    def _add_arrays(self, folder: Path, digest: xxhash.xxh3_128) -> list[bytes]:
        """Check one split's arrays, add them to `digest`, and return the hash of each row of the last."""
        arrays = _arrays_in(folder)
        absent = [f"{layer}.npy" for layer in self._paths if layer not in arrays]
        if absent:
            raise InputError(f"{folder} has no {some(absent)}. Give every split the same.")
        row_counts = {}
        for layer, earlier_paths in self._paths.items():
            path = arrays[layer]
            values = _opened(path)
            width = _opened(earlier_paths[0]).shape[1] if earlier_paths else values.shape[1]
            if values.shape[1] != width:
                raise InputError(f"{path} has {values.shape[1]} columns, and {earlier_paths[0]} has {width}.")
            _check_and_hash(path, digest)
            earlier_paths.append(path)
            row_counts[path] = len(values)
        if len(set(row_counts.values())) > 1:
            listed = some(f"{path} {count:,}" for path, count in row_counts.items())
            raise InputError(f"The layers have different numbers of rows: {listed}.")
        self._lengths.append(len(values))
        return [xxhash.xxh3_128_digest(row.tobytes()) for _, block in _blocks_of(path) for row in block]


def _layers_in(folder: Path, extracted_order: list[str]) -> list[str]:
    """Return the arrays' names, shallow to deep: as `extract` wrote them, and then any others in natural order."""
    names = list(_arrays_in(folder))
    if not names:
        raise InputError(f"{folder} holds no arrays. Save them as train/NAME.npy and test/NAME.npy, one row per item.")
    extracted = [name for name in extracted_order if name in names]
    return [*extracted, *sorted(set(names) - set(extracted), key=natural_sort_key)]


def _arrays_in(folder: Path) -> dict[str, Path]:
    files = list_files(folder, frozenset({".npy"}))
    return {path.stem: path for path in files if path.name.lower() not in LABEL_ARRAYS}


def _blocks_of(path: Path) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each block of rows with its start. The file is mapped anew for each, so that its pages are let go."""
    for start in range(0, len(_opened(path)), _ROWS_AT_ONCE):
        yield start, np.asarray(_opened(path)[start : start + _ROWS_AT_ONCE])


def _check_and_hash(path: Path, digest: xxhash.xxh3_128) -> None:
    for start, values in _blocks_of(path):
        with np.errstate(over="ignore"):
            block = np.ascontiguousarray(values, np.float32)
        is_finite = np.isfinite(block).all(axis=1)
        if not is_finite.all():
            raise InputError(f"{path} has NaN or infinity in row {start + is_finite.argmin()}.")
        digest.update(block.data)
    refuse_lost_variation(FeatureArray([path], [len(_opened(path))]), str(path))


def _opened(path: Path) -> np.ndarray:
    with explained(f"Cannot read {path} as an array of numbers", "Save it again with numpy.save."):
        values = np.load(path, mmap_mode="r", allow_pickle=False)
    if values.ndim != 2 or values.dtype.kind not in "fiub" or not values.size:
        raise InputError(f"{path} holds {values.dtype} of shape {values.shape}. Give numbers, one row for each item.")
    return values


def _read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        return {}
    with explained(f"{folder / MANIFEST} is damaged", "Extract again, or remove it."):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = int(manifest["format_version"])
    if version > MANIFEST_VERSION:
        raise InputError(
            f"{folder} has format version {version}, and this cmc-eval reads up to "
            f"{MANIFEST_VERSION}. Upgrade cmc-eval."
        )
    for key, kind in {"dataset": dict, "columns": dict, "layers": list, "made": dict}.items():
        if not isinstance(manifest.get(key, {} if key == "made" else None), kind):
            raise InputError(f"{folder / MANIFEST} is damaged: its {key!r} is missing. Extract again, or remove it.")
    with explained(f"{folder / MANIFEST} is damaged", "Extract again, or remove it."):
        findings = facts_from_json(manifest["dataset"]).findings
    for finding in findings:
        if finding.code == "pretrained_on_test":
            raise InputError(
                f"{folder}: {finding.message} It does not record which items, so extract it again, or pre-train on "
                "this dataset's train split."
            )
    return manifest
