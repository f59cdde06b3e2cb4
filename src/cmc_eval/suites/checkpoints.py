"""Finds the checkpoints of a sweep, names their runs, and says how each is loaded."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from cmc_eval.core.options.groups import PathLike
from cmc_eval.encoders.families.peft_adapter import ADAPTER_CONFIG
from cmc_eval.errors import InputError
from cmc_eval.files.listing import entries, natural_sort_key, suffix
from cmc_eval.report.run_folder import PREVIOUS, REPORT, SWEEP_RECORD

_SUFFIXES = frozenset({".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar"})
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_PROCESSOR = "preprocessor_config.json"


def find_checkpoints(given: Sequence[PathLike]) -> dict[str, str]:
    """Return each checkpoint's path, in natural order, with the name of its run's folder."""
    by_absolute_path = {}
    for entry in given:
        for path in _checkpoints_at(os.fspath(entry)):
            by_absolute_path[os.path.abspath(path)] = path  # noqa: PTH100 - a link is a checkpoint of its own
    paths = sorted(by_absolute_path.values(), key=natural_sort_key)
    if not paths:
        raise InputError("weights is empty. Give the checkpoints, or their folder.")
    return dict(zip(paths, _run_names([Path(path).absolute() for path in paths]), strict=True))


def how_to_load(checkpoint: Path, encoder: PathLike) -> tuple[PathLike, dict[str, object]]:
    """Return the encoder and the options that load this checkpoint.

    A model's folder is an encoder of its own. But a Trainer's may lack the image processor, which `encoder` then gives.
    """
    weight_files = [checkpoint / name for name in _WEIGHT_FILES if (checkpoint / name).is_file()]
    lacks_processor = bool(weight_files) and not (checkpoint / _PROCESSOR).is_file()
    encoder_has_processor = (Path(encoder) / _PROCESSOR).is_file() or not Path(encoder).exists()
    if (checkpoint / "config.json").is_file() and not (lacks_processor and encoder_has_processor):
        return checkpoint, {}
    return encoder, {"weights": weight_files[0] if weight_files else checkpoint}


def _checkpoints_at(path: str) -> list[str]:
    if not Path(path).exists():
        raise InputError(f"--weights {path} does not exist. Correct it, or leave it out.")
    if not Path(path).is_dir():
        return [path]
    models = [entry.path for entry in entries(path) if entry.is_dir() and _is_model_folder(Path(entry.path))]
    if _is_model_folder(Path(path)):
        return [*models, path]  # it may also hold those of its training, as `pretrain` leaves them
    files = [entry.path for entry in entries(path) if entry.is_file() and suffix(entry.name) in _SUFFIXES]
    if not (models or files):
        raise InputError(f"{path} holds no checkpoints. Give .pt, .pth, .ckpt or .safetensors files, or model folders.")
    return [*models, *files]


def _is_model_folder(path: Path) -> bool:
    return any((path / name).is_file() for name in (*_WEIGHT_FILES, "model.safetensors.index.json", ADAPTER_CONFIG))


def _run_names(paths: Sequence[Path]) -> list[str]:
    """Return the shortest kind of name that tells all the checkpoints apart."""
    stems = [path.stem if suffix(path) in _SUFFIXES else path.name for path in paths]
    with_parents = [f"{path.parent.name}-{path.name}" for path in paths]
    for candidates in (stems, with_parents):
        names = [re.sub(r"[^\w.+=-]+", "-", name).strip(".") for name in candidates]
        folded = {name.casefold() for name in names}
        if len(folded) == len(names) and not folded & {"", SWEEP_RECORD, REPORT, PREVIOUS}:
            return names
    return [f"{number}-{path.name}" for number, path in enumerate(paths, 1)]
