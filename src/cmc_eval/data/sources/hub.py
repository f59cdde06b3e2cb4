"""Datasets that stock `datasets` reads: on the Hub, or in a folder of Parquet, Arrow or WebDataset files."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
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
    """Return whether `path` is a Parquet file, or a folder with packed tables and no loose pictures."""
    if not path.is_dir():
        return suffix(path) == ".parquet"
    has_tables = False
    for file in walk_files(path):
        if suffix(file) in _TABLE_SUFFIXES:
            has_tables = True
        # A picture at the top illustrates the dataset's card.
        if suffix(file) in MEDIA_SUFFIXES and Path(file).parent != path:
            return has_tables and any(path.glob("data/*.parquet"))
    return has_tables


def load_tables(path: Path, config: str | None, *, streaming: bool, cache_dir: CacheDir) -> Any:
    """Return the splits of a Parquet file or of a folder of packed tables, by name."""
    if (path / "dataset_dict.json").is_file() or (path / "state.json").is_file():
        return _load_saved(path, streaming)
    if path.is_dir():
        files = list(walk_files(path))
        location = {"path": str(path), "name": config}
    else:
        files = [str(path)]
        location = {"path": "parquet", "data_files": glob.escape(str(path))}
    # `datasets` keys its cache on modification times alone, which a copy can preserve.
    key = short_hash(b"".join(map(file_stamp, files)))
    with sealed(cache_root(cache_dir) / "tables" / key, ignore=is_scratch_of_datasets) as folder:
        writable_folder = str(writable_view(folder))
        with _loading(str(path)):
            return datasets.load_dataset(**location, streaming=streaming, cache_dir=writable_folder)


def load_from_hub(
    repo_id: str, config: str | None, *, revision: str | None, streaming: bool, cache_dir: CacheDir
) -> Any:
    """Return the splits of a dataset on the Hub, by name."""
    # With no cache_dir, the copy that `datasets` may already hold is used.
    folder = None if cache_dir is None else str(writable_view(cache_root(cache_dir) / "hub"))
    with _loading(f"{repo_id!r} from the Hub (there is no folder of that name)"):
        return datasets.load_dataset(repo_id, config, revision=revision, streaming=streaming, cache_dir=folder)


def config_names(path: str) -> list[str]:
    with _loading(path):
        return datasets.get_dataset_config_names(os.path.expanduser(path))  # noqa: PTH111


def _load_saved(path: Path, streaming: bool) -> Any:
    """Return the splits of a folder that `save_to_disk` wrote."""
    with _loading(str(path)):
        saved = datasets.load_from_disk(str(path))
    if not isinstance(saved, dict):
        saved = datasets.DatasetDict(train=saved)
    if streaming:
        return {name: split.to_iterable_dataset() for name, split in saved.items()}
    return saved


@contextmanager
def _loading(what: str) -> Iterator[None]:
    """Turn any error into an `InputError` that names the dataset and gives the cause."""
    try:
        yield
    except Exception as error:  # datasets, pyarrow, YAML and the HTTP client each have their own types
        cause: BaseException = error
        if isinstance(error, datasets.exceptions.DatasetGenerationError):
            cause = error.__cause__ or error
        on_one_line = " ".join(str(cause).split())
        raise InputError(f"Cannot load {what}: {on_one_line[:400]}") from error
