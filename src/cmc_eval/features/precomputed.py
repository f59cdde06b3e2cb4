"""A folder of features from any program: `SPLIT/LAYER.npy`, with a table of each row's id and target beside them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import xxhash

from cmc_eval.data.facts import facts_from_json
from cmc_eval.data.labels import column_values
from cmc_eval.data.request import ReadOptions
from cmc_eval.data.splits import name_splits
from cmc_eval.encoders.layers import resolve_layers
from cmc_eval.errors import InputError, explained, some
from cmc_eval.features.float32 import refuse_lost_variation
from cmc_eval.features.item_tables import LABEL_ARRAYS, ROW, read_items
from cmc_eval.features.rows import Rows
from cmc_eval.features.store import FeatureArray
from cmc_eval.files.listing import list_files, list_folders, naturally

PRECOMPUTED = "precomputed"
MANIFEST = "features.json"
MANIFEST_VERSION = 2
_ROWS_AT_ONCE = 8192


class Precomputed:
    """The arrays of a run's dataset and of its further test sets, as one run of rows for each layer."""

    def __init__(self, folder: Path) -> None:
        self.name, self.fingerprint = f"{PRECOMPUTED}:{folder.resolve().name}", ""
        self.made: dict[str, Any] = {}  # what `extract` recorded, while the arrays are the ones that it wrote
        self._paths: dict[str, list[Path]] = {}
        self._lengths: list[int] = []

    def load(self, folder: Path, request: ReadOptions) -> datasets.DatasetDict:
        if not folder.is_dir():
            raise InputError(
                f"--encoder {PRECOMPUTED} needs a folder of .npy arrays as the dataset, and {folder} is none."
            )
        manifest, inner = _read_manifest(folder), [each.name for each in list_folders(folder) if _arrays_in(each)]
        homes = {split: folder / name for split, name in name_splits(inner, str(folder)).items()} or {"": folder}
        arrays = {split: _arrays_in(home) for split, home in homes.items()}
        if not (layers := list(next(iter(arrays.values())))):
            raise InputError(
                f"{folder} holds no arrays. Save them as train/NAME.npy and test/NAME.npy, one row per item."
            )
        is_first = not self._paths
        layers = sorted(layers, key=lambda name: ([*manifest.get("layers", ()), name].index(name), naturally(name)))
        self._paths = self._paths or {layer: [] for layer in layers}
        digest, starts, row_keys = xxhash.xxh3_128(), {}, {}
        for split, own in arrays.items():
            if absent := [layer for layer in self._paths if layer not in own]:
                raise InputError(
                    f"{homes[split]} has no {some(f'{name}.npy' for name in absent)}. Give every split the same."
                )
            starts[split], row_keys[split] = sum(self._lengths), self._add(own, digest)
        if manifest and manifest.get("fingerprint") != digest.hexdigest():
            manifest.pop("made", None)
        made = manifest.get("made", {})
        if is_first:
            self.fingerprint, self.made = digest.hexdigest(), made
        elif made and self.made and made != self.made:
            raise InputError(f"{folder} was extracted with another encoder or other settings. Extract both alike.")
        return read_items(folder, homes, starts, row_keys, manifest, request)

    def resolve_layers(self, layers: str | Sequence[str]) -> list[str]:
        return resolve_layers(layers, list(self._paths))

    def rows(self, layer: str, dataset: datasets.Dataset, rows: np.ndarray) -> Rows:
        return Rows(FeatureArray(self._paths[layer], self._lengths), column_values(dataset, ROW).to_numpy()[rows])

    def _add(self, arrays: dict[str, Path], digest: xxhash.xxh3_128) -> list[bytes]:
        """Checks one split's arrays, and gives the hash of each row of the last."""
        counts = {}
        for layer, paths in self._paths.items():
            values = _opened(arrays[layer])
            if paths and (width := _opened(paths[0]).shape[1]) != values.shape[1]:
                raise InputError(f"{arrays[layer]} has {values.shape[1]} columns, and {paths[0]} has {width}.")
            for start in range(0, len(values), _ROWS_AT_ONCE):
                with np.errstate(over="ignore"):
                    block = np.ascontiguousarray(values[start : start + _ROWS_AT_ONCE], np.float32)
                if not (finite := np.isfinite(block).all(axis=1)).all():
                    raise InputError(f"{arrays[layer]} has NaN or infinity in row {start + finite.argmin()}.")
                digest.update(block.data)
            refuse_lost_variation(values, str(arrays[layer]))
            paths.append(arrays[layer])
            counts[arrays[layer]] = len(values)
        if len(set(counts.values())) > 1:
            raise InputError(
                f"The layers have different numbers of rows: {some(f'{path} {n:,}' for path, n in counts.items())}."
            )
        self._lengths.append(len(values))
        return [xxhash.xxh3_128_digest(row.tobytes()) for row in np.asarray(values)]


def _arrays_in(folder: Path) -> dict[str, Path]:
    return {
        path.stem: path for path in list_files(folder, frozenset({".npy"})) if path.name.lower() not in LABEL_ARRAYS
    }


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
