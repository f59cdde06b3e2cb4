"""One call for every dataset: an official name, a folder, an archive or a Hub id."""

import dataclasses
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import datasets

from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.archives import is_archive, unpacked
from cmc_eval.files.listing import list_folders
from cmc_eval.loaders.builder import build
from cmc_eval.loaders.columns import standardize
from cmc_eval.loaders.content import undecoded
from cmc_eval.loaders.facts import attach_facts, carried_facts, describe
from cmc_eval.loaders.headers import with_headers_checked
from cmc_eval.loaders.hub import config_names, holds_tables, load_from_hub, load_tables
from cmc_eval.loaders.layouts.choice import folder_source
from cmc_eval.loaders.layouts.tree import below_wrapping_folders
from cmc_eval.loaders.official.catalog import OFFICIAL, official_configs, official_source, require_complete
from cmc_eval.loaders.official.digits import digits_source
from cmc_eval.loaders.source import CacheDir, Source, Split
from cmc_eval.options.groups import Columns, DatasetOptions, PathLike
from cmc_eval.options.option import declared, refuse

logger = logging.getLogger(__name__)

NAMES = (*OFFICIAL, "digits")
DatasetSource = PathLike | Mapping[str, datasets.Dataset]
_NUMBERED_SPLIT = re.compile(r"(?:split|fold)[ _-]?(\d+)", re.IGNORECASE)


def load_dataset(
    path: PathLike,
    config: str | int | None = None,
    *,
    data_dir: PathLike | None = None,
    allow_partial: bool = False,
    streaming: bool = False,
    cache_dir: CacheDir = None,
    columns: Columns | None = None,
    depth_scale: float | None = None,
    revision: str | None = None,
) -> datasets.DatasetDict:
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
    found = _locate(path, {"config": config, "data_dir": data_dir, "cache_dir": cache_dir, "columns": columns})
    if revision is not None and not isinstance(found, str):
        raise InputError(f"revision applies to Hub datasets only, and {path} is not one.")
    if isinstance(found, Source):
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


def as_dataset(source: DatasetSource, options: DatasetOptions) -> datasets.DatasetDict:
    """What an entry point is given, with the standard columns and every row at hand."""
    if isinstance(source, str | os.PathLike):
        given = {name: value for name, value in options.items() if name in declared(DatasetOptions)}
        return load_dataset(source, **cast(DatasetOptions, given))
    refuse(options, ("config", "data_dir", "depth_scale"), "to a dataset that is already loaded")
    if not isinstance(source, Mapping):
        raise InputError(
            f"dataset: expected a name, a folder or a DatasetDict of splits, got a {type(source).__name__}."
        )
    if not all(hasattr(split, "__len__") for split in source.values()):
        raise InputError("dataset: rows are read by number, so it must be loaded without streaming.")
    return standardize(source, columns=options.get("columns"))


def official_splits(source: DatasetSource, options: DatasetOptions) -> list[datasets.DatasetDict]:
    """The dataset in each of its configs, or a folder's subfolders, that are named like split1 or fold0."""
    refuse(options, ["config"], "with --all-splits")
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    folder = Path(path).expanduser()
    has_card = (folder / "README.md").exists() and holds_tables(folder)
    is_loose = source not in OFFICIAL and folder.is_dir() and not has_card
    names = []
    if source in OFFICIAL:
        names = official_configs(path)
    elif path and path != "digits":
        names = [each.name for each in list_folders(folder)] if is_loose else config_names(path)
    numbers = {name: int(found[1]) for name in names if (found := _NUMBERED_SPLIT.fullmatch(name))}
    if len(numbers) < 2:
        raise InputError(
            "--all-splits needs ucf101, hmdb51, stl10, or a dataset with configs or subfolders named split1, split2 "
            "and so on. Name one, or leave it out."
        )
    every = [
        as_dataset(folder / name, options) if is_loose else as_dataset(source, {**options, "config": name})
        for name in sorted(numbers, key=numbers.__getitem__)
    ]
    if len({(facts.columns, facts.class_names) for facts in map(describe, every)}) > 1:
        raise InputError(f"The splits of {path} differ in their columns or classes. Give each the same.")
    if is_loose:
        attach_facts(every[0], dataclasses.replace(describe(every[0]), name=folder.resolve().name))
    return every


def load_folder(folder: Path, *, cache_dir: CacheDir = None) -> datasets.DatasetDict:
    """Load loose files only. For untrusted uploads: Parquet rows and dataset cards can point at other files."""
    return build(with_headers_checked(folder_source(folder.absolute(), cache_dir)), cache_dir=cache_dir)


def load_source(path: str, options: DatasetOptions) -> Source:
    """Any dataset as rows that are read straight from its files, whatever its counts."""
    config, cache_dir, columns = options.get("config"), options.get("cache_dir"), options.get("columns")
    found = _locate(path, options)
    if not isinstance(found, Source):
        data = _load_stock(found, config, columns, None, streaming=False, cache_dir=cache_dir)
        splits = {name: Split(len(split), split.__iter__, tuple) for name, split in undecoded(data).items()}
        found = Source(describe(data), next(iter(data.values())).features, splits)
    scale = options.get("depth_scale") or found.facts.depth_scale
    return dataclasses.replace(found, facts=dataclasses.replace(found.facts, depth_scale=scale))


def _locate(path: PathLike, options: DatasetOptions) -> Source | Path | str:
    """A `Source` where we read the files ourselves; else the path or the Hub id that stock `datasets` reads."""
    config, data_dir, cache_dir = options.get("config"), options.get("data_dir"), options.get("cache_dir")
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"Expected a dataset's name, folder or Hub id, got {path!r:.80}.")
    if isinstance(path, str) and path in OFFICIAL:
        if data_dir is None and Path(path).is_dir():
            raise InputError(
                f"{path!r} is both an official dataset and a folder here. Pass data_dir={path!r} (--data-dir {path}) "
                f"if the folder holds the official files, or write ./{path} if it is laid out in your own way."
            )
        found: Source | Path | str = official_source(path, config, data_dir, cache_dir)
    else:
        is_local = path == "digits" or Path(path).expanduser().exists()
        found = "" if is_local else _hub_id(path)
        if data_dir is not None:
            raise InputError(f"data_dir applies to {', '.join(OFFICIAL)} only. Leave it out for {path}.")
        if is_local:
            found = digits_source() if path == "digits" else _local(Path(path).expanduser().resolve(), cache_dir)
        if config is not None and isinstance(found, Source):
            raise InputError(f"{path} has no configs, but {config!r} was asked for.")
    if options.get("columns") and isinstance(found, Source):
        raise InputError(f"columns applies to Hub and Parquet datasets only, and {path} is not one.")
    return found


def _local(path: Path, cache_dir: CacheDir) -> Source | Path:
    if path.is_file() and is_archive(path):
        path = unpacked(path, cache_dir)
    if holds_tables(path):
        return path if path.is_file() or (path / "README.md").exists() else _table_root(path)
    if not path.is_dir():
        raise InputError(f"{path} is not a folder, an archive or a Parquet file. Give the folder that holds the data.")
    return folder_source(path, cache_dir)


def _table_root(folder: Path) -> Path:
    root = below_wrapping_folders(folder)
    return root.parent if root.name == "data" and root != folder else root


def _hub_id(path: PathLike) -> str:
    name = os.fspath(path)
    if isinstance(path, str) and re.fullmatch(r"[\w-]+", name):
        error = unknown_name("dataset", name, NAMES)
        raise InputError(f"{error} Or give a folder that exists, or a Hub id such as owner/name.")
    is_id = isinstance(path, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not is_archive(name)
    if not is_id:
        raise InputError(f"The dataset folder {name} does not exist.")
    return name


def _load_stock(
    found: Path | str, config: str | int | None, columns: Columns | None, revision: str | None, **options: Any
) -> datasets.DatasetDict:
    chosen = None if config is None else str(config)
    if isinstance(found, Path):
        name, loaded = found.name, load_tables(found, chosen, **options)
    else:
        name, loaded = found, load_from_hub(found, chosen, revision=revision, **options)
    data = standardize(loaded, columns=columns)
    if carried_facts(loaded) is None:  # a folder that we exported knows its own name
        attach_facts(data, dataclasses.replace(describe(data), name=name, config=chosen))
    return data
