"""What the Probe tab takes: a zip of labelled images, and the settings that say how to read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets

from cmc_eval import InputError, Preview
from cmc_eval.uploads import image_sizes, preview_archive
from cmc_space import limits
from cmc_space.form import required
from cmc_space.typed import whole_number

TARGETS = {
    "What the zip holds": "",
    "Classes": "class",
    "Tags": "tags",
    "Numbers": "number",
    "Masks": "mask",
    "Depth": "depth",
}
LAYOUTS = ("", "classes", "groups", "domains", "table", "masks")
_ON_MAPS = ("segmentation", "depth")


@dataclass(frozen=True)
class Upload:
    archive: Path
    flags: dict[str, Any]  # as the command line takes them
    preview: Preview

    @property
    def is_on_maps(self) -> bool:
        return self.preview.task in _ON_MAPS

    @property
    def notes(self) -> list[str]:
        return [finding.message for finding in self.preview.findings if not finding.is_caveat]

    @property
    def caveats(self) -> list[str]:
        return [finding.message for finding in self.preview.findings if finding.is_caveat]


def read_upload(
    scratch: Path,
    dataset: str | None,
    target: str | None,
    num_labels: str | int | None,
    ignore_index: str | int | None,
    depth_scale: str | float | None,
    columns: str | None,
    layout: str | None,
) -> Upload:
    archive = required(dataset, "a zip of labelled images")
    given: dict[str, Any] = {
        "target": target or None,
        "num_labels": whole_number(num_labels, "The number of classes"),
        "ignore_index": whole_number(ignore_index, "The label to ignore"),
        "depth_scale": _metres(depth_scale),
        "columns": (columns or "").strip() or None,
        "layout": layout or None,
    }
    flags = {name: value for name, value in given.items() if value is not None}
    limits.require_at_most(flags.get("num_labels", 0), limits.PROBE_CLASSES, "classes")
    preview = preview_archive(archive, scratch, limits.FILE_LIMITS, cache_dir=scratch / ".cache", **flags)
    limits.require_at_most(sum(map(len, preview.data.values())), limits.FILES, "images")
    limits.require_at_most(len(preview.names), limits.PROBE_CLASSES, "classes")
    upload = Upload(archive, flags, preview)
    if upload.is_on_maps:
        _require_small_maps(preview.data)
    return upload


def _require_small_maps(data: datasets.DatasetDict) -> None:
    limits.require_at_most(sum(map(len, data.values())), limits.PROBE_MAPS, "images with masks or depth")
    for split in data.values():
        cells = split.cast_column("image", datasets.Image(decode=False))["image"][:]
        for cell, size in zip(cells, image_sizes(cells, limits.FILE_LIMITS), strict=True):
            limits.require_not_elongated(size, cell["path"])


def _metres(text: str | float | None) -> float | None:
    written = str(text or "").strip()
    if not written:
        return None
    try:
        return float(written.replace(",", "."))
    except ValueError:
        raise InputError(f"The metres per unit must be a number, such as 0.001. Got {text!r:.40}.") from None
