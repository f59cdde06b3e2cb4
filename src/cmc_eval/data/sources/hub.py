"""Datasets that stock `datasets` reads: on the Hub, or in a folder of Parquet, Arrow or WebDataset files."""

import glob
import os
from pathlib import Path
from typing import Any

import datasets

from cmc_eval.data.source import CacheDir, short_hash
from cmc_eval.errors import InputError
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.listing import MEDIA_SUFFIXES, file_stamp, suffix, walk_files
from cmc_eval.files.read_only import writable_view
from cmc_eval.files.seals import is_scratch_of_datasets, sealed

_TABLE_SUFFIXES = frozenset({".parquet", ".arrow", ".tar"})


def holds_tables(path: Path) -> bool:
    """Whether `path` is a Parquet file, or a folder with packed tables and no loose pictures."""
    if not path.is_dir():
        return suffix(path) == ".parquet"
    found = False
    for file in walk_files(path):
        found |= suffix(file) in _TABLE_SUFFIXES
        # A picture at the top illustrates the dataset's card.
        if suffix(file) in MEDIA_SUFFIXES and Path(file).parent != path:
            return found and any(path.glob("data/*.parquet"))
    return found


def load_tables(path: Path, config: str | None, *, streaming: bool, cache_dir: CacheDir) -> Any:
    if (path / "dataset_dict.json").is_file() or (path / "state.json").is_file():
        saved = _named_errors(str(path), datasets.load_from_disk, str(path))
        saved = saved if isinstance(saved, dict) else datasets.DatasetDict(train=saved)
        return {name: split.to_iterable_dataset() for name, split in saved.items()} if streaming else saved
    # `datasets` keys its cache on modification times alone, which a copy can preserve.
    stamps = b"".join(map(file_stamp, walk_files(path) if path.is_dir() else [path]))
    one_file = {"path": "parquet", "data_files": glob.escape(str(path))}
    source = {"path": str(path), "name": config} if path.is_dir() else one_file
    with sealed(cache_root(cache_dir) / "tables" / short_hash(stamps), ignore=is_scratch_of_datasets) as folder:
        view = str(writable_view(folder))
        return _named_errors(str(path), datasets.load_dataset, **source, streaming=streaming, cache_dir=view)


def load_from_hub(
    repo_id: str, config: str | None, *, revision: str | None, streaming: bool, cache_dir: CacheDir
) -> Any:
    # With no cache_dir, the copy that `datasets` may already hold is used.
    folder = None if cache_dir is None else str(writable_view(cache_root(cache_dir) / "hub"))
    what = f"{repo_id!r} from the Hub (there is no folder of that name)"
    options = {"revision": revision, "streaming": streaming, "cache_dir": folder}
    return _named_errors(what, datasets.load_dataset, repo_id, config, **options)


def config_names(path: str) -> list[str]:
    return _named_errors(path, datasets.get_dataset_config_names, os.path.expanduser(path))  # noqa: PTH111


def _named_errors(what: str, load: Any, *args: Any, **options: Any) -> Any:
    try:
        return load(*args, **options)
    except Exception as error:  # datasets, pyarrow, YAML and the HTTP client each have their own types
        cause = error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else error
        raise InputError(f"Cannot load {what}: {' '.join(str(cause or error).split())[:400]}") from error
