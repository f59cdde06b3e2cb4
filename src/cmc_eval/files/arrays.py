"""Reads scores, labels and embeddings from any of the supported formats. No format can run code."""

import importlib
import os
from pathlib import Path

from cmc_eval.errors import InputError
from cmc_eval.files.array_file import NO_LIMITS, ArrayFile, Limits

# Imported when needed: pyarrow alone takes longer than scoring a small file.
_READERS = {
    ".npy": ("arrays_binary", "read_npy"),
    ".npz": ("arrays_binary", "read_npz"),
    ".safetensors": ("arrays_binary", "read_safetensors"),
    ".parquet": ("arrays_parquet", "read_parquet"),
    ".json": ("arrays_json", "read_json"),
    ".jsonl": ("arrays_json", "read_json_lines"),
    ".csv": ("arrays_table", "read_table_columns"),
    ".tsv": ("arrays_table", "read_table_columns"),
    ".txt": ("arrays_table", "read_table_columns"),
}
_TEXT_GROWTH = 8  # parsed text takes several times its size on disk


def read_arrays(path: str | os.PathLike[str], *, limits: Limits = NO_LIMITS) -> ArrayFile:
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file." if path.is_dir() else f"{path} does not exist.")
    if path.suffix.lower() not in _READERS:
        raise InputError(f"Cannot read {path}: save it as one of {', '.join(_READERS)}.")
    module, function = _READERS[path.suffix.lower()]
    growth = _TEXT_GROWTH if module in ("arrays_json", "arrays_table") else 1
    limits.check_bytes(path.stat().st_size * growth, path)
    try:
        file: ArrayFile = getattr(importlib.import_module(f"{__package__}.{module}"), function)(path, limits)
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Save it as .npy, which is read in parts.") from None
    if not file.entries:
        raise InputError(f"{path} is empty.")
    for entry in file.entries:
        if entry.values.size == 0:
            raise InputError(f"{path}: {entry.name or 'the array'} is empty, with shape {entry.values.shape}.")
    return file
