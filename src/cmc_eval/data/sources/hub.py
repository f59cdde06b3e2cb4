"""Datasets that stock `datasets` reads: on the Hub, or in a folder of Parquet, Arrow or WebDataset files."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import datasets
from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

from cmc_eval.data.source import CacheDir, short_hash
from cmc_eval.data.sources.webdataset import SHARD_COUNT, counted_shards, with_conventions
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
        location: dict[str, Any] = {"path": str(path), "name": config}
        if config is None and (shards := counted_shards(path)):
            location = {"path": "webdataset", "data_files": shards}
    else:
        files = [str(path)]
        location = {"path": "parquet", "data_files": glob.escape(str(path))}
    # `datasets` keys its cache on modification times alone, which a copy can preserve.
    key = short_hash(b"".join(map(file_stamp, files)))
    with sealed(cache_root(cache_dir) / "tables" / key, ignore=is_scratch_of_datasets) as folder:
        writable_folder = str(writable_view(folder))
        with _loading(str(path)):
            splits = datasets.load_dataset(**location, streaming=streaming, cache_dir=writable_folder)
    return with_conventions(splits, path)


def load_from_hub(
    repo_id: str, config: str | None, *, revision: str | None, streaming: bool, cache_dir: CacheDir
) -> tuple[Any, str | None]:
    """Return the splits of a dataset on the Hub, by name, and their commit where that is known."""
    # With no cache_dir, the copy that `datasets` may already hold is used.
    folder = None if cache_dir is None else str(writable_view(cache_root(cache_dir) / "hub"))
    with _loading(f"{repo_id!r} from the Hub (there is no folder of that name)"):
        if config is None and not streaming and _counts_its_shards(repo_id, revision):
            copy = Path(snapshot_download(repo_id, repo_type="dataset", revision=revision, cache_dir=folder))
        else:
            splits = datasets.load_dataset(repo_id, config, revision=revision, streaming=streaming, cache_dir=folder)
            return with_conventions(splits, None), _commit_of(splits)
    return load_tables(copy, None, streaming=False, cache_dir=cache_dir), copy.name


def _commit_of(splits: Any) -> str | None:
    """`datasets` names the folder of a dataset's rows by it. A stream has none."""
    files = getattr(next(iter(splits.values())), "cache_files", [])
    name = Path(files[0]["filename"]).parent.name if files else ""
    return name if re.fullmatch(r"[0-9a-f]{40}", name) else None


def _counts_its_shards(repo_id: str, revision: str | None) -> bool:
    """Return whether a dataset on the Hub is laid out as CLIP_benchmark's are."""
    try:
        hf_hub_download(repo_id, f"test/{SHARD_COUNT}", repo_type="dataset", revision=revision)
    except (EntryNotFoundError, HfHubHTTPError):  # `datasets` then names any fault
        return False
    return True


def config_names(path: str, revision: str | None) -> list[str]:
    with _loading(path):
        return datasets.get_dataset_config_names(os.path.expanduser(path), revision)  # noqa: PTH111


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
    except InputError:
        raise
    except Exception as error:  # datasets, pyarrow, YAML and the HTTP client each have their own types
        cause: BaseException = error
        if isinstance(error, datasets.exceptions.DatasetGenerationError):
            cause = error.__cause__ or error
        on_one_line = " ".join(str(cause).split())
        raise InputError(f"Cannot load {what}: {on_one_line[:400]}") from error
