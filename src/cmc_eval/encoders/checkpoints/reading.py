"""A checkpoint's tensors and plain values. No code in the file runs."""

import argparse
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from cmc_eval.errors import InputError

Tensors = Mapping[str, torch.Tensor]

_DEEPEST_ENTRY = 3  # dots in the key of a state dict


class _Unread:
    """Stands in for a value among the bookkeeping, so that not even NumPy's code sees the file's bytes."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


def read_checkpoint(path: Path) -> Any:
    """Return the content of a safetensors or PyTorch file."""
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"The checkpoint {path} {cause}. Give a .safetensors or PyTorch file.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        stand_ins = [(_Unread, name) for name in _bookkeeping_globals()]
        with torch.serialization.safe_globals([argparse.Namespace, *stand_ins]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can raise anything
        raise _unreadable(path, error) from error


def state_dicts(content: object, key: str = "") -> Iterator[tuple[str, Tensors]]:
    """Yield each dict of tensors in a checkpoint's content, after the dotted key that it lies under."""
    if not isinstance(content, Mapping):
        return
    entries = {name: value for name, value in content.items() if isinstance(name, str)}
    tensors = {name: value for name, value in entries.items() if torch.is_tensor(value)}
    if tensors:
        yield key, tensors
    if key.count(".") < _DEEPEST_ENTRY:
        for name, value in entries.items():
            yield from state_dicts(value, f"{key}.{name}" if key else name)


def _bookkeeping_globals() -> list[str]:
    """Return the names that NumPy values, dates and paths have in a pickle, in any version of their libraries."""
    names = ["numpy.dtype", "numpy.ndarray", "datetime.datetime", "datetime.date", "datetime.timedelta"]
    for module in ("numpy.core.multiarray", "numpy._core.multiarray"):
        names += [f"{module}.scalar", f"{module}._reconstruct"]
    for module in ("pathlib", "pathlib._local"):
        for path_class in ("Path", "PosixPath", "WindowsPath", "PurePath", "PurePosixPath", "PureWindowsPath"):
            names.append(f"{module}.{path_class}")
    return names


def _unreadable(path: Path, error: Exception) -> InputError:
    refused_global = re.search(r"GLOBAL ([\w.]+)", str(error))
    if refused_global:
        return InputError(
            f"{path} is damaged or holds the Python object {refused_global[1]}, and loading that could run code. "
            "If you trust the file, save its state_dict alone and use that."
        )
    if "TorchScript" in str(error):
        return InputError(f"{path} is a TorchScript program. If you trust it, save its state_dict alone.")
    return InputError(f"{path} is not a whole PyTorch checkpoint. Download or copy it again.")
