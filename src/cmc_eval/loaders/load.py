"""One call for every dataset: an official name, a folder, an archive or a Hub id."""

import dataclasses
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.archives import is_archive, unpacked
from cmc_eval.loaders.builder import build
from cmc_eval.loaders.columns import standardize
from cmc_eval.loaders.content import undecoded
from cmc_eval.loaders.facts import attach_facts, carried_facts, describe
from cmc_eval.loaders.folders import folder_source, with_headers_checked
from cmc_eval.loaders.hub import holds_tables, load_from_hub, load_tables
from cmc_eval.loaders.official import OFFICIAL, official_source, require_complete
from cmc_eval.loaders.source import CacheDir, Source, Split
from cmc_eval.loaders.tree import below_wrapping_folders

logger = logging.getLogger(__name__)

NAMES = (*OFFICIAL, "digits")
Columns = Mapping[str, str | Sequence[str]]


def load_dataset(
    path: str | os.PathLike[str],
    config: str | int | None = None,
    *,
    data_dir: str | os.PathLike[str] | None = None,
    allow_partial: bool = False,
    streaming: bool = False,
    cache_dir: CacheDir = None,
    columns: Columns | None = None,
    depth_scale: float | None = None,
    revision: str | None = None,
) -> Any:
    """Load a dataset as a `datasets.DatasetDict` with the standard columns.

    Args:
        path: `stl10`, `ucf101`, `hmdb51`, `nyu_depth_v2`, `imagenet` or `digits`; a folder, an archive of one
            or a Parquet file; or a Hub id.
        config: STL-10's fold, a video set's split, NYU's number of classes, or a Hub dataset's config.
        data_dir: An official set's files: the unpacked folder, its parent or the archives. Without it they are
            downloaded.
        allow_partial: Accept a copy of an official set that has other than the official counts.
        streaming: Return an `IterableDatasetDict`, and cache no rows.
        cache_dir: Where downloads, unpacked archives and rows are kept.
        columns: For a Hub or Parquet dataset with ambiguous columns, such as `{"label": "fine_label"}`.
        depth_scale: Metres per unit of the depth files, such as 0.001 for millimetres.
        revision: The branch, tag or commit of a Hub dataset.
    """
    if depth_scale is not None and not 0 < depth_scale < float("inf"):
        raise InputError(f"Expected depth_scale to be a positive number of metres per unit, got {depth_scale}.")
    found = _locate(path, config, data_dir=data_dir, cache_dir=cache_dir)
    if revision is not None and not isinstance(found, str):
        raise InputError(f"revision applies to Hub datasets only, and {path} is not one.")
    if isinstance(found, Source):
        if columns:
            raise InputError(f"columns applies to Hub and Parquet datasets only, and {path} is not one.")
        source = require_complete(found, allow_partial=allow_partial)
        if path not in NAMES or "video" in source.features:
            source = with_headers_checked(source)
        data = build(source, streaming=streaming, cache_dir=cache_dir)
    else:
        data = _load_stock(found, config, columns, revision, streaming=streaming, cache_dir=cache_dir)
    facts = describe(data)
    attach_facts(data, dataclasses.replace(facts, depth_scale=depth_scale or facts.depth_scale))
    for note in facts.notes:
        logger.warning("%s: %s", facts.name, note)
    return data


def load_folder(folder: Path, *, cache_dir: CacheDir = None) -> Any:
    """Load loose files only. For untrusted uploads: Parquet rows and dataset cards can point at other files."""
    return build(with_headers_checked(folder_source(folder.absolute())), cache_dir=cache_dir)


def load_source(
    path: str, config: str | None = None, *, data_dir: str | None = None, cache_dir: CacheDir = None
) -> Source:
    """Any dataset as rows that are read straight from its files, whatever its counts."""
    found = _locate(path, config, data_dir=data_dir, cache_dir=cache_dir)
    if isinstance(found, Source):
        return found
    data = _load_stock(found, config, None, None, streaming=False, cache_dir=cache_dir)
    splits = {name: Split(len(split), split.__iter__, tuple) for name, split in undecoded(data).items()}
    return Source(describe(data), next(iter(data.values())).features, splits)


def _locate(
    path: str | os.PathLike[str],
    config: str | int | None,
    *,
    data_dir: str | os.PathLike[str] | None,
    cache_dir: CacheDir,
) -> Source | Path | str:
    """A `Source` where we read the files ourselves; else the path or the Hub id that stock `datasets` reads."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"Expected a dataset's name, folder or Hub id, got {path!r:.80}.")
    if isinstance(path, str) and path in OFFICIAL:
        if data_dir is None and Path(path).is_dir():
            raise InputError(
                f"{path!r} is both an official dataset and a folder here. Pass data_dir={path!r} (--data-dir {path}) "
                f"if the folder holds the official files, or write ./{path} if it is laid out in your own way."
            )
        return official_source(path, config, data_dir, cache_dir)
    local = Path(path).expanduser()
    if path != "digits" and not local.exists():
        return _hub_id(path, data_dir)
    if data_dir is not None:
        raise InputError(f"data_dir applies to {', '.join(OFFICIAL)} only. Leave it out for {path}.")
    if path == "digits":
        from cmc_eval.loaders.digits import digits_source  # scikit-learn takes a second to import

        found: Source | Path = digits_source()
    else:
        found = _local(local.resolve(), cache_dir)
    if config is not None and isinstance(found, Source):
        raise InputError(f"{path} has no configs, but {config!r} was asked for.")
    return found


def _local(path: Path, cache_dir: CacheDir) -> Source | Path:
    if path.is_file() and is_archive(path):
        path = unpacked(path, cache_dir)
    if holds_tables(path):
        return path if path.is_file() or (path / "README.md").exists() else _table_root(path)
    if not path.is_dir():
        raise InputError(f"{path} is not a folder, an archive or a Parquet file. Give the folder that holds the data.")
    return folder_source(path)


def _table_root(folder: Path) -> Path:
    root = below_wrapping_folders(folder)
    return root.parent if root.name == "data" and root != folder else root


def _hub_id(path: str | os.PathLike[str], data_dir: str | os.PathLike[str] | None) -> str:
    name = os.fspath(path)
    if isinstance(path, str) and re.fullmatch(r"[\w-]+", name):
        error = unknown_name("dataset", name, NAMES)
        raise InputError(f"{error} Or give a folder that exists, or a Hub id such as owner/name.")
    is_id = isinstance(path, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not is_archive(name)
    if not is_id:
        raise InputError(f"The dataset folder {name} does not exist.")
    if data_dir is not None:
        raise InputError(f"data_dir applies to {', '.join(OFFICIAL)} only. Leave it out for {name}.")
    return name


def _load_stock(
    found: Path | str, config: str | int | None, columns: Columns | None, revision: str | None, **options: Any
) -> Any:
    chosen = None if config is None else str(config)
    if isinstance(found, Path):
        name, loaded = found.name, load_tables(found, chosen, **options)
    else:
        name, loaded = found, load_from_hub(found, chosen, revision=revision, **options)
    data = standardize(loaded, columns=columns)
    if carried_facts(loaded) is None:  # a folder that we exported knows its own name
        attach_facts(data, dataclasses.replace(describe(data), name=name, config=chosen))
    return data
