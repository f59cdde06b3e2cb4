"""What the Probe tab takes: a zip of labelled images, and the settings that say how to read it."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cmc_eval.cli.arguments import read_columns
from cmc_eval.core.sections import Picture, thumbnail
from cmc_eval.data.content import name_of_row, undecoded
from cmc_eval.data.facts import describe
from cmc_eval.data.load import load_folder
from cmc_eval.engine.run import prepare_run as prepare
from cmc_eval.errors import InputError
from cmc_eval.files.archives import notes_on_names
from cmc_eval.files.images import read_header, read_image
from cmc_eval.files.listing import IMAGE_SUFFIXES, VIDEO_SUFFIXES, walk_files
from cmc_space import limits
from cmc_space.archives import unpacked_upload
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
_SAMPLES = 6


@dataclass(frozen=True)
class Upload:
    archive: Path
    flags: dict[str, Any]  # as the command line takes them
    data: Any
    options: dict[str, Any]  # for `probe`, beside `data`
    method: Any  # the engine's, which has read the data and loaded no encoder

    @property
    def is_on_maps(self) -> bool:
        return self.method.target.task in _ON_MAPS

    @property
    def notes(self) -> list[str]:
        infos = [finding.message for finding in self.method.job.findings if not finding.is_caveat]
        return [*notes_on_names(self.archive), *infos]

    @property
    def caveats(self) -> list[str]:
        return [finding.message for finding in self.method.job.findings if finding.is_caveat]

    def samples(self) -> list[Picture]:
        rows = self.method.job.data[0]
        rows = undecoded(rows.get("train") or next(iter(rows.values())))
        places = sorted({len(rows) * step // _SAMPLES for step in range(_SAMPLES)})
        return [Picture(thumbnail(read_image(rows[at]["image"]), 96), [name_of_row(rows, at)]) for at in places]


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
    folder = unpacked_upload(archive, scratch)
    elsewhere = (
        "This Space probes classes, tags, numbers, masks and depth. For video or captions, run cmc-eval locally."
    )
    if next(walk_files(folder, VIDEO_SUFFIXES), None):
        raise InputError(elsewhere)
    limits.require_small_images(list(walk_files(folder, IMAGE_SUFFIXES)))
    options = flags | {"cache_dir": scratch / ".cache"} | ({"columns": _columns(columns)} if "columns" in flags else {})
    data = load_folder(folder, options)  # type: ignore[arg-type]
    options = {name: value for name, value in options.items() if name not in ("columns", "layout")}
    features = next(iter(data.values())).features
    if "captions" in features and not target:
        raise InputError(elsewhere)
    limits.require_at_most(sum(map(len, data.values())), limits.FILES, "images")
    limits.require_at_most(len(describe(data).class_names), limits.PROBE_CLASSES, "classes")
    upload = Upload(archive, flags, data, options, prepare("probe", "not loaded", data, options))
    if upload.is_on_maps:
        _require_small_maps(data)
    return upload


def _require_small_maps(data: Any) -> None:
    limits.require_at_most(sum(map(len, data.values())), limits.PROBE_MAPS, "images with masks or depth")
    for row in (row for rows in undecoded(data).values() for row in rows):
        size = read_header(row["image"])[0]
        limits.require_at_most(size[0] * size[1], limits.IMAGE_PIXELS, "pixels in an image")
        limits.require_not_elongated(size, row["image"]["path"])


def _metres(text: str | float | None) -> float | None:
    try:
        return float(written.replace(",", ".")) if (written := str(text or "").strip()) else None
    except ValueError:
        raise InputError(f"The metres per unit must be a number, such as 0.001. Got {text!r:.40}.") from None


def _columns(text: str | None) -> dict[str, Any]:
    try:
        return read_columns(text or "")
    except argparse.ArgumentTypeError as error:
        raise InputError(f"--columns: {error}.") from None
