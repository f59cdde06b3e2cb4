"""For a server that takes files from strangers. Nothing here runs their code, or reads outside what they sent.

Each function unpacks into a folder that the caller gives, and that the caller removes.
"""

import importlib
import importlib.util
import math
import pkgutil
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Unpack, cast

from cmc_eval.core.options.groups import DatasetOptions, ProbeOptions
from cmc_eval.core.options.option import checked_options, declared
from cmc_eval.data.load import load_folder
from cmc_eval.data.sources.layouts.media_files import is_picture_file
from cmc_eval.engine.preview import READING_OPTIONS, Preview, preview
from cmc_eval.errors import InputError
from cmc_eval.files import archives
from cmc_eval.files.animations import report_animations
from cmc_eval.files.arrays import read_arrays
from cmc_eval.files.cells import source_name
from cmc_eval.files.limits import Limits
from cmc_eval.files.listing import VIDEO_SUFFIXES, walk_files
from cmc_eval.files.stored_images import read_header
from cmc_eval.findings import collecting, info
from cmc_eval.report.compare.runs import records_in
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import OUTCOMES

__all__ = [
    "Limits",
    "collecting",
    "image_sizes",
    "import_libraries",
    "preview_archive",
    "read_runs",
    "report_animations",
]

_MOST_RECORD_BYTES = 2_000_000
_BANDS_PER_PIXEL = 4  # an image of more bands counts as several
_IMPORTED_ON_FIRST_USE = (
    *("cv2", "filelock", "fsspec", "matplotlib.figure", "ml_dtypes", "pillow_heif", "scipy.special"),
    *("sklearn.datasets", "timm", "torchvision.datasets", "transformers.pipelines"),
    *("imagecodecs", "tifffile"),
)


def image_sizes(images: Iterable[object], limits: Limits) -> list[tuple[int, int]]:
    """Return each file's stored width and height, from its header alone. Refuses what passes the limits."""
    sizes = []
    total = 0
    for image in images:
        (width, height), _, band_count = read_header(image)
        pixels = width * height * math.ceil(band_count / _BANDS_PER_PIXEL)
        total += pixels
        limits.check_pixels(pixels, total, source_name(image, "image"))
        sizes.append((width, height))
    return sizes


def preview_archive(archive: Path, folder: Path, limits: Limits, **options: Unpack[ProbeOptions]) -> Preview:
    """Unpack a dataset of images below `folder`, and read it as `preview` does.

    Only loose files are read: Parquet rows and dataset cards could point at the server's own.
    """
    unpacked = _unpack(archive, folder, limits)
    _require_loose_files(unpacked, archive.name)
    if next(walk_files(unpacked, VIDEO_SUFFIXES), None):
        raise InputError(
            f"{archive.name} holds video, whose cost cannot be told before it is decoded. For video, run cmc-eval "
            "locally."
        )
    image_sizes([path for path in walk_files(unpacked) if is_picture_file(path)], limits)
    data = load_folder(unpacked, cast(DatasetOptions, checked_options(options, declared(ProbeOptions))))
    later_options = {name: value for name, value in options.items() if name not in READING_OPTIONS}
    dataset = preview(data, **cast(ProbeOptions, later_options))
    on_names = [info("archive_names", note) for note in archives.notes_on_names(archive)]
    return replace(dataset, findings=[*on_names, *dataset.findings])


def read_runs(upload: Path, folder: Path, limits: Limits, most: int) -> Iterator[Result]:
    """Yield the run of a `result.json`, or the `most` runs of an archive, which is unpacked below `folder`.

    The runs share `limits.max_bytes` for their outcomes. Their `folder` is their place in the upload.
    """
    if not archives.is_archive(upload):
        yield _read_run(upload, Path(upload.name), limits, most)
        return
    unpacked = _unpack(upload, folder, limits)
    records = records_in(unpacked, upload.name)
    if len(records) > most:
        raise InputError(f"{upload.name} is over the limit of {most:,} runs: it has {len(records):,}.")
    for record in records:
        yield _read_run(record, record.parent.relative_to(folder), limits, most)
    shutil.rmtree(unpacked)  # so that a request never holds more than one archive's contents


def import_libraries() -> None:
    """Import now all that would be imported on first use.

    When two threads import one library at once, it can stay half-made for every later request.
    """
    package = importlib.import_module("cmc_eval")
    own_modules = [module.name for module in pkgutil.walk_packages(package.__path__, "cmc_eval.")]
    for name in (*_IMPORTED_ON_FIRST_USE, *own_modules):
        if not name.endswith("__main__"):
            importlib.import_module(name)
    if importlib.util.find_spec("pydicom"):  # an extra
        importlib.import_module("pydicom.pixels")


def _unpack(archive: Path, parent: Path, limits: Limits) -> Path:
    """The new folder is named after the archive, and is never a hidden one."""
    folder = parent / (archive.stem.strip(". ") or "upload")
    return archives.unpack(archive, folder, max_bytes=limits.max_bytes, max_files=limits.max_files)


def _require_loose_files(folder: Path, name: str) -> None:
    files = [Path(path) for path in walk_files(folder)]
    if not files:
        raise InputError(f"{name} is empty. Zip a folder that has a folder of images for each class.")
    inner = next(filter(archives.is_archive, files), None)
    if inner and not any(is_picture_file(str(file)) for file in files):
        raise InputError(
            f"{name} holds another archive, {inner.name}, and no images. Upload that one, or unpack it and zip its "
            "folders."
        )


def _read_run(record: Path, known_as: Path, limits: Limits, most: int) -> Result:
    Limits(max_bytes=_MOST_RECORD_BYTES).check_bytes(record.stat().st_size, record)
    outcomes = record.with_name(OUTCOMES)
    if outcomes.is_file() and limits.max_bytes is not None:
        read_arrays(outcomes, limits=Limits(max_bytes=limits.max_bytes // most))  # refuses by its headers
    result = Result.load(record)
    result.folder = known_as
    return result
