"""Reads scores, labels and embeddings from any of the supported formats. No format can run code."""

import os
from collections.abc import Callable
from pathlib import Path

from cmc_eval.errors import InputError
from cmc_eval.files.array_file import ArrayFile
from cmc_eval.files.arrays_binary import read_npy, read_npz, read_safetensors
from cmc_eval.files.arrays_json import read_json_arrays
from cmc_eval.files.arrays_table import read_table_columns
from cmc_eval.files.limits import NO_LIMITS, Limits

_TEXT_GROWTH = 8  # parsed text takes several times its size on disk


def _read_parquet(path: Path, limits: Limits) -> ArrayFile:
    from cmc_eval.files.arrays_parquet import read_parquet  # pyarrow alone takes longer than scoring a small file

    return read_parquet(path, limits)


_Reader = Callable[[Path, Limits], ArrayFile]
_BINARY_READERS: dict[str, _Reader] = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".safetensors": read_safetensors,
    ".parquet": _read_parquet,
}
_TEXT_READERS: dict[str, _Reader] = {
    ".json": read_json_arrays,
    ".jsonl": read_json_arrays,
    ".csv": read_table_columns,
    ".tsv": read_table_columns,
    ".txt": read_table_columns,
}
_READERS = _BINARY_READERS | _TEXT_READERS


def read_arrays(path: str | os.PathLike[str], *, limits: Limits = NO_LIMITS) -> ArrayFile:
    """Return the file's arrays or columns. There is at least one, and none is empty."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a file.")
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise InputError(f"Cannot read {path}: save it as one of {', '.join(_READERS)}.")
    growth = _TEXT_GROWTH if suffix in _TEXT_READERS else 1
    limits.check_bytes(path.stat().st_size * growth, path)
    try:
        file = _READERS[suffix](path, limits)
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Save it as .npy, which is read in parts.") from None
    if not file.arrays:
        raise InputError(f"{path} is empty.")
    for array in file.arrays:
        if array.values.size == 0:
            raise InputError(f"{path}: {array.name or 'the array'} is empty, with shape {array.values.shape}.")
    return file
