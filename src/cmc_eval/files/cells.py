"""The bytes behind a path, a bytes object or an undecoded `datasets` cell."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from cmc_eval.errors import InputError

SLICE_PROTOCOL = "cmc-slice"
_SLICE = re.compile(rf"{SLICE_PROTOCOL}://(?P<offset>\d+)\+(?P<size>\d+)@(?P<file>.+)/[^/]+")


def file_cell(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the undecoded `datasets` cell of a file."""
    return {"bytes": None, "path": os.fspath(path)}


def slice_path(file: Path, offset: int, size: int, name: str) -> str:
    """Return a path for a run of bytes inside `file`, so that a member of a tar is read where it lies."""
    return f"{SLICE_PROTOCOL}://{offset}+{size}@{file}/{name}"


def backing_file(path: str) -> str:
    """Return the file on disk that holds the bytes of `path`."""
    if match := _SLICE.fullmatch(path):
        return match["file"]
    return path.rpartition("::")[2]  # a member of a zip is written zip://member::file


def source_name(source: object, kind: str) -> str:
    """Return what a message calls `source`."""
    path = source.get("path") if isinstance(source, Mapping) else getattr(source, "filename", source)
    if isinstance(path, str | os.PathLike) and path:
        return os.fspath(path)
    return f"the given {kind}"


def open_source(source: object) -> BinaryIO:
    """Open a path, bytes or cell for reading."""
    if isinstance(source, Mapping):
        source = source["bytes"] if source.get("bytes") is not None else source.get("path")
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected a path, bytes or a cell that holds one, got {type(source).__name__}.")
    path = os.fspath(source)
    try:
        if "://" in path:
            return _open_address(path)
        if Path(path).is_fifo():  # opening one would wait for ever
            raise InputError(f"{path} is a pipe, not a file. Save its content as one.")
        return Path(path).open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Restore the file.") from error


def read_bytes(source: object) -> bytes:
    with open_source(source) as stream:
        return stream.read()


def _open_address(address: str) -> BinaryIO:
    if match := _SLICE.fullmatch(address):
        with Path(match["file"]).open("rb") as stream:
            stream.seek(int(match["offset"]))
            return io.BytesIO(stream.read(int(match["size"])))
    # `datasets` writes these for Hub files and for members of zips. A dataset may not point us at any other host.
    *members, outermost = address.split("::")
    only_enters_zips = all(member.startswith("zip://") for member in members)
    is_local_or_on_hub = "://" not in outermost or outermost.startswith("hf://")
    if not (only_enters_zips and is_local_or_on_hub):
        raise InputError(f"{address} is an address, not a file. Download it, and give its path.")
    import fsspec

    with fsspec.open(address, "rb") as stream:
        return io.BytesIO(stream.read())
