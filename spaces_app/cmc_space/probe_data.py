"""What the Probe tab takes: a zip of labelled images, and the settings that say how to read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets

from cmc_eval import Finding, InputError, Preview
from cmc_eval.uploads import image_sizes, preview_archive
from cmc_space import limits
from cmc_space.form import required
from cmc_space.typed import listed, whole_number

TARGETS = {
    "What the zip holds": "",
    "Classes": "class",
    "Tags": "tags",
    "Numbers": "number",
    "Masks": "mask",
    "Depth": "depth",
}
LAYOUTS = ("", "classes", "groups", "domains", "table", "masks")
BAGS = {"No: score each image": "", "Yes, by its mean feature": "mean", "Yes, by attention": "attention"}
_ON_MAPS = ("segmentation", "depth")


@dataclass(frozen=True)
class Upload:
    archive: Path
    flags: dict[str, Any]  # as the command line takes them
    preview: Preview
    findings: list[Finding]

    @property
    def is_on_maps(self) -> bool:
        return self.preview.task in _ON_MAPS

    @property
    def reading_flags(self) -> dict[str, Any]:
        """Those that say how the files are read, and not what is done with them."""
        return {name: value for name, value in self.flags.items() if name not in self.preview.options}

    @property
    def notes(self) -> list[str]:
        return [finding.message for finding in self.findings if not finding.is_caveat]

    @property
    def caveats(self) -> list[str]:
        return [finding.message for finding in self.findings if finding.is_caveat]


def read_upload(
    scratch: Path,
    dataset: str | None,
    target: str | None,
    num_labels: str | int | None,
    ignore_index: str | int | None,
    depth_scale: str | float | None,
    columns: str | None,
    layout: str | None,
    bands: str | None,
    value_range: str | None,
    bags: str | None,
    folds: str | int | None,
) -> Upload:
    """Read the zip and split it as the run will, so that the preview refuses all that needs no encoder."""
    archive = required(dataset, "a zip of labelled images")
    given: dict[str, Any] = {
        "target": target or None,
        "num_labels": whole_number(num_labels, "The number of classes"),
        "ignore_index": whole_number(ignore_index, "The label to ignore"),
        "depth_scale": _metres(depth_scale),
        "columns": (columns or "").strip() or None,
        "layout": layout or None,
        "bands": ",".join(listed(bands)) or None,
        "value_range": ",".join(listed(value_range)) or None,
        "bags": True if bags else None,
        "protocol": "mil" if bags == "attention" else None,
        "folds": whole_number(folds, "The number of folds"),
    }
    flags = {name: value for name, value in given.items() if value is not None}
    limits.require_at_most(flags.get("num_labels", 0), limits.PROBE_CLASSES, "classes")
    limits.require_at_most(flags.get("folds", 0), limits.PROBE_FOLDS, "folds")
    limits.require_at_most(len(listed(bands)), limits.PROBE_BANDS, "bands")
    preview = preview_archive(archive, scratch, limits.FILE_LIMITS, cache_dir=scratch / ".cache", **flags)
    limits.require_at_most(sum(map(len, preview.data.values())), limits.FILES, "images")
    limits.require_at_most(len(preview.names), limits.PROBE_CLASSES, "classes")
    if preview.task in _ON_MAPS:
        _require_small_maps(preview.data)
    return Upload(archive, flags, preview, [*preview.findings, *preview.check_splits()])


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
