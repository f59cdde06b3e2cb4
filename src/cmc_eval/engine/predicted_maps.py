"""Writes a saved probe's mask, depth or normals for each new image."""

import io
from collections import Counter
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from cmc_eval.data.content import paths_of
from cmc_eval.data.item_ids import ids_of_paths
from cmc_eval.data.new_items import NewItems
from cmc_eval.errors import InputError
from cmc_eval.files.atomic import staged
from cmc_eval.files.maps import encode_map
from cmc_eval.models.maps.model import MapProbe
from cmc_eval.models.segmentation.model import SegmentationProbe
from cmc_eval.report.run_folder import require_output_folder


def require_folder_for_maps(folder: Path | None) -> Path:
    if folder is None or folder.suffix.lower() == ".csv":
        raise InputError("This probe gives a map for each image. Name a new folder for them with --out.")
    require_output_folder(folder)
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"--out {folder} is not empty. Name a new folder, so that no file is replaced.")
    return folder


def write_maps(probe: MapProbe, items: NewItems, folder: Path) -> pd.DataFrame:
    """Write all the maps or none, under their images' names. Returns each item's `id` and `file`."""
    predict_map = probe.segment if isinstance(probe, SegmentationProbe) else probe.predict
    files = []
    with staged(folder) as draft:
        stems = _stems(ids_of_paths(paths_of(items.rows, "image")))
        for stem, row in zip(tqdm(stems, "Predicting", unit="image", delay=1), items.rows, strict=True):
            file_suffix, content = _encoded(predict_map(row["image"]))
            files.append(stem + file_suffix)
            (draft / files[-1]).parent.mkdir(parents=True, exist_ok=True)
            (draft / files[-1]).write_bytes(content)
        require_folder_for_maps(folder)
    return pd.DataFrame({"id": items.ids, "file": files})


def _stems(names: list[str]) -> list[str]:
    """Return each name without its suffix, and with its row's number where two would then be equal."""
    stems = []
    for name in names:
        path = PurePosixPath(name)
        folders = [part for part in path.parent.parts if part not in ("..", "/")]  # a dataset's path may lead anywhere
        stems.append("/".join([*folders, path.stem]))
    counts = Counter(stem.casefold() for stem in stems)
    return [stem if counts[stem.casefold()] == 1 else f"{stem}.row{row}" for row, stem in enumerate(stems)]


def _encoded(values: np.ndarray) -> tuple[str, bytes]:
    """Return the suffix and the content of a file that our loaders read: class ids, metres or unit vectors."""
    if values.ndim == 2:
        return ".tif" if values.dtype.kind == "f" else ".png", encode_map(values)
    buffer = io.BytesIO()
    np.save(buffer, values)
    return ".npy", buffer.getvalue()
