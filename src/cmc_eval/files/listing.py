"""What a folder holds, without the litter of operating systems, in the same order on every machine."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from cmc_eval.errors import InputError

DICOM_SUFFIXES = frozenset({".dcm", ".dicom", ".ima"})
IMAGE_SUFFIXES = DICOM_SUFFIXES | frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .tif .tiff .gif .ppm .pgm .pbm .pnm .avif .jp2 .heic .heif".split()  # noqa: SIM905
)
VIDEO_SUFFIXES = frozenset(".avi .mp4 .m4v .mov .mkv .webm .mpg .mpeg .wmv .flv .ogv .3gp".split())  # noqa: SIM905
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
ARRAY_SUFFIX = ".npy"  # an image or a map, or else any other array
_JUNK = frozenset({"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "icon\r", "@eadir", "$recycle.bin"})


def is_junk(name: str) -> bool:
    """Return whether a file or folder of this name is hidden, or an operating system's own."""
    return name.startswith(".") or name.lower() in _JUNK


def composed(name: str) -> str:
    """Return `name` with each accented letter as one character. macOS stores them as two."""
    return unicodedata.normalize("NFC", name)


def suffix(path: str | os.PathLike[str]) -> str:
    """Return the path's suffix in lower case, with its dot."""
    return os.path.splitext(path)[1].lower()  # noqa: PTH122 - a Path for each of a million files is slow


def without_caption_number(name: str) -> str:
    """Return photo.jpg for photo.jpg#0, which is how Flickr's lists write it."""
    return re.sub(r"(\.\w+)#\d+$", r"\1", name) if "#" in name else name


def is_media_name(value: object) -> bool:
    return isinstance(value, str) and suffix(without_caption_number(value)) in MEDIA_SUFFIXES | {ARRAY_SUFFIX}


def entries(folder: str | os.PathLike[str]) -> list[os.DirEntry[str]]:
    """Return the files and folders directly in `folder`, without junk, sorted by name."""
    try:
        with os.scandir(folder) as all_entries:
            kept = [entry for entry in all_entries if not is_junk(entry.name)]
    except OSError as error:
        raise InputError(f"Cannot list the folder {os.fspath(folder)}: {error.strerror}.") from error
    return sorted(kept, key=lambda entry: composed(entry.name))


def list_folders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in entries(folder) if entry.is_dir()]


def list_files(folder: Path, suffixes: frozenset[str] | None = None) -> list[Path]:
    """Return the files directly in `folder`. A broken link counts, so that it is reported and not dropped."""
    files = (entry for entry in entries(folder) if not entry.is_dir())
    return [Path(entry.path) for entry in files if suffixes is None or suffix(entry.name) in suffixes]


def walk_files(folder: str | os.PathLike[str], suffixes: frozenset[str] | None = None) -> Iterator[str]:
    """Yield the paths of the files at any depth. Links are followed."""
    yield from _walk(os.fspath(folder), suffixes, ())


def _walk(folder: str, suffixes: frozenset[str] | None, real_ancestors: tuple[str, ...]) -> Iterator[str]:
    real_path = os.path.realpath(folder)
    if real_path in real_ancestors:
        raise InputError(f"{folder} is a link to a folder that holds it. Remove the link.")
    for entry in entries(folder):
        if entry.is_dir():
            yield from _walk(entry.path, suffixes, (*real_ancestors, real_path))
        elif suffixes is None or suffix(entry.name) in suffixes:
            if not entry.is_file() and os.path.exists(entry.path):  # noqa: PTH110 - a broken link is reported later
                raise InputError(f"{entry.path} is a pipe, a socket or a device, not a file. Remove it.")
            yield entry.path


def file_stamp(path: str | os.PathLike[str]) -> bytes:
    """Return bytes that change whenever the file does. Unlike its modification time, its ctime cannot be set back."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError as error:
        raise InputError(f"Cannot read {os.fspath(path)}: {error.strerror}. Restore the file.") from error
    return os.fsencode(f"{os.fspath(path)}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0")


def natural_sort_key(name: str) -> list[tuple[str, int]]:
    """Return a key that sorts epoch2 before epoch10."""
    key = []
    for text, digits in re.findall(r"(\D*)(\d*)", composed(name).casefold(), re.ASCII):
        key.append((text, int(digits) if digits else -1))
    return key
