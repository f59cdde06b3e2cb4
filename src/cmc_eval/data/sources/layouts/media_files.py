"""Which of a folder's files are images or videos, and which are pictures in a format that is not read."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from cmc_eval.errors import InputError, some
from cmc_eval.files.cells import open_source
from cmc_eval.files.dicom import SIGNATURE_END, is_dicom
from cmc_eval.files.listing import ARRAY_SUFFIX, IMAGE_SUFFIXES, MEDIA_SUFFIXES, suffix

# Each with what to do about it.
_UNREAD_FORMATS = {
    (".jxl", ".svg", ".dng", ".cr2", ".nef", ".arw", ".exr", ".psd"): "Convert to PNG or TIFF, or remove.",
    (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd", ".mrc"): "Save each slice as a TIFF or a .npy array.",
    (".svs", ".ndpi", ".mrxs", ".scn", ".czi", ".nd2", ".lif", ".fits"): "Save tiles as TIFF or PNG.",
}


def find_media(files: Sequence[str]) -> list[str]:
    """Return the images and videos among a tree's files, in the same order."""
    pictures = {path for path in files if suffix(path) in MEDIA_SUFFIXES or _is_unnamed_dicom(path)}
    arrays = [path for path in files if suffix(path) == ARRAY_SUFFIX]
    if arrays and pictures:
        # Beside pictures, an array may be one picture's features, or a table that lies above the class folders.
        stems = {path.rpartition(".")[0] for path in pictures}
        folders = {Path(path.rpartition(os.sep)[0]) for path in pictures}
        above_pictures = {parent for folder in folders for parent in folder.parents}
        arrays = [
            path for path in arrays if path.rpartition(".")[0] not in stems and Path(path).parent not in above_pictures
        ]
    media = pictures.union(arrays)
    return [path for path in files if path in media]


def is_picture_file(path: str) -> bool:
    return suffix(path) in IMAGE_SUFFIXES or _is_unnamed_dicom(path)


def refuse_unread_formats(paths: Iterable[str]) -> None:
    """Left out, such files would be samples that are skipped."""
    paths = list(paths)
    for endings, advice in _UNREAD_FORMATS.items():
        unread = [path for path in paths if path.lower().endswith(endings)]
        if unread:
            raise InputError(f"Cannot decode the format of {some(unread)}. {advice}")


def _is_unnamed_dicom(path: str) -> bool:
    """Scanners name their files IM0001 or by a long number with dots."""
    has_suffix = suffix(path) and not suffix(path)[1:].isdecimal()
    if has_suffix or Path(path).name == "DICOMDIR" or not Path(path).is_file():
        return False
    with open_source(path) as stream:
        return is_dicom(stream.read(SIGNATURE_END))
