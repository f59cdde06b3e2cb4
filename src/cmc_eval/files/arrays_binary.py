"""NumPy and safetensors files."""

import math
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import safetensors

from cmc_eval.errors import InputError, explained
from cmc_eval.files.array_file import ArrayFile, NamedArray
from cmc_eval.files.limits import Limits


def read_npy(path: Path, limits: Limits) -> ArrayFile:
    with damage_named(path, "a NumPy .npy"), path.open("rb") as stream:
        _check_header(stream, path.stat().st_size, path)
        values = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        return ArrayFile(path, [NamedArray("", _with_text_as_objects(values))])


def read_npz(path: Path, limits: Limits) -> ArrayFile:
    arrays = []
    with damage_named(path, "a NumPy .npz"), zipfile.ZipFile(path) as archive:
        limits.check_bytes(sum(member.file_size for member in archive.infolist()), path)
        for member in archive.infolist():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("NumPy does not write this compression")  # the others inflate without a bound
            with archive.open(member) as stream:
                _check_header(stream, member.file_size, path)
                stream.seek(0)
                values = np.lib.format.read_array(stream, allow_pickle=False)
            arrays.append(NamedArray(member.filename.removesuffix(".npy"), _with_text_as_objects(values)))
    return ArrayFile(path, arrays)


def read_safetensors(path: Path, limits: Limits) -> ArrayFile:
    import ml_dtypes  # gives NumPy bfloat16, and takes a second to import

    arrays = []
    with damage_named(path, "a safetensors"), safetensors.safe_open(path, "numpy") as file:
        for name in sorted(file.keys()):
            values = file.get_tensor(name)
            if values.dtype == ml_dtypes.bfloat16:
                values = values.astype(np.float32)
            arrays.append(NamedArray(name, values))
    return ArrayFile(path, arrays)


@contextmanager
def damage_named(path: Path, kind: str) -> Iterator[None]:
    """Turn a parser's error into one that names the file and its `kind`."""
    # A damaged header is parsed as Python text, which warns before it fails.
    with explained(f"Cannot read {path} as {kind} file", "Save it again."), warnings.catch_warnings(action="ignore"):
        yield


def _check_header(stream: IO[bytes], size: int, path: Path) -> None:
    version = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{path} holds pickled Python objects, which could run code. Save plain arrays of numbers or strings; "
            "masks of several sizes go in an .npz, one array each."
        )
    if dtype.kind not in "biufUS" or dtype.itemsize == 0:
        raise InputError(f"{path}: expected numbers or strings, got the type {str(dtype)[:60]}.")
    promised = math.prod(shape) * dtype.itemsize
    stored = size - stream.tell()
    if promised != stored:
        raise ValueError(f"its header promises {promised:,} bytes of data and it has {stored:,}")


def _with_text_as_objects(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "U":
        little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
        little_endian.tobytes().decode("utf-32-le")  # NumPy itself lets through what is no character
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8")
    return values.astype(object) if values.dtype.kind == "U" else values
