"""One call for every dataset: an official name, a folder, an archive or a Hub id."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, cast

import datasets

from cmc_eval.core.options.groups import Columns, DatasetOptions, PathLike
from cmc_eval.core.options.option import checked_options, declared, refuse
from cmc_eval.core.options.pixels import PIXEL_OPTIONS
from cmc_eval.core.plugins import installed_names, is_plugin, load_plugin
from cmc_eval.data.binary_masks import with_binary_masks
from cmc_eval.data.facts import DatasetFacts, attach_facts, carried_facts, describe, with_findings
from cmc_eval.data.headers import with_headers_checked
from cmc_eval.data.pixel_ranges import with_pixel_reading
from cmc_eval.data.request import ReadOptions
from cmc_eval.data.source import CacheDir, Source
from cmc_eval.data.sources.builder import as_source, build
from cmc_eval.data.sources.dataset_dict import standardize
from cmc_eval.data.sources.hub import config_names, holds_tables, load_from_hub, load_tables
from cmc_eval.data.sources.layouts.choice import folder_source
from cmc_eval.data.sources.layouts.known.table import KNOWN_SETS, recognised
from cmc_eval.data.sources.layouts.tree import Tree, below_wrapping_folders
from cmc_eval.data.sources.official.catalog import OFFICIAL, official_configs, official_source, require_complete
from cmc_eval.data.sources.official.digits import digits_source
from cmc_eval.data.sources.torch_datasets import as_rows, is_torch_dataset, require_one_numbering
from cmc_eval.data.sources.webdataset import counted_shards
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.archives import is_archive, unpacked
from cmc_eval.files.listing import list_folders, suffix
from cmc_eval.files.sheets import SHEET_SUFFIXES
from cmc_eval.findings import collecting


class TorchDataset(Protocol):
    """A `torch.utils.data.Dataset`, described without importing torch."""

    def __getitem__(self, index: int, /) -> object: ...


NAMES = (*OFFICIAL, "digits")
DatasetSource = PathLike | TorchDataset | Mapping[str, datasets.Dataset | TorchDataset]
_NUMBERED_SPLIT = re.compile(r"(?:split|fold)[ _-]?(\d+)", re.IGNORECASE)


def load_dataset(
    path: DatasetSource,
    config: str | int | None = None,
    *,
    data_dir: PathLike | None = None,
    allow_partial: bool = False,
    streaming: bool = False,
    cache_dir: CacheDir = None,
    columns: Columns | str | None = None,
    depth_scale: float | None = None,
    revision: str | None = None,
    layout: str | None = None,
    bit_depth: int | None = None,
    group_pattern: str | None = None,
    transform: str | None = None,
    bands: Sequence[int] | str | None = None,
    value_range: Sequence[float] | str | None = None,
    depth_holes: float | None = None,
) -> datasets.DatasetDict:
    """Load a dataset as a `datasets.DatasetDict` with the standard columns.

    Args:
        path: `stl10`, `ucf101`, `hmdb51`, `nyu_depth_v2`, `imagenet` or `digits`; a folder, an archive of one, a
            table or a Parquet file; a Hub id; a plugin's name, or `package.module:name`; or a torch `Dataset`,
            or a dict of them.
        config: STL-10's fold, a video set's split, NYU's number of classes, or a Hub dataset's config.
        data_dir: An official set's files: the unpacked folder, its parent or the archives. Without it they are
            downloaded.
        allow_partial: Accept a copy of an official set that has other than the official counts.
        streaming: Return an `IterableDatasetDict`, and cache no rows.
        cache_dir: Where downloads, unpacked archives and rows are kept.
        columns: Which column or folder is which, such as `{"label": "fine_label", "group": "patient_id"}`.
        depth_scale: Metres per unit of the depth files, such as 0.001 for millimetres.
        revision: The branch, tag or commit of a Hub dataset.
        layout: Settles a folder that can be read in two ways.
        bit_depth: How many bits of a 16-bit image are used, such as 12.
        group_pattern: A regular expression whose first capture, in each file's path, is the group.
        transform: `apply` or `drop` a torch or Hugging Face dataset's own transform.
        bands: The bands or pages that the encoder sees, counted from 0.
        value_range: The stored values of black and white. By default they come from train.
        depth_holes: A stored value that marks no depth, beside 0, NaN and 65,535.
    """
    if depth_scale is not None and not 0 < depth_scale < float("inf"):
        raise InputError(f"Expected depth_scale to be a positive number of metres per unit, got {depth_scale}.")
    given = {
        "config": config,
        "data_dir": data_dir,
        "allow_partial": allow_partial,
        "cache_dir": cache_dir,
        "columns": columns,
        "depth_scale": depth_scale,
        "layout": layout,
        "bit_depth": bit_depth,
        "group_pattern": group_pattern,
        "transform": transform,
        "bands": bands,
        "value_range": value_range,
        "depth_holes": depth_holes,
        "dataset_revision": revision,
    }
    options = cast(DatasetOptions, checked_options(given, declared(DatasetOptions)))
    if isinstance(path, Mapping) or is_torch_dataset(path) or _is_plugin(path):
        return as_dataset(path, options)
    return _load(cast(PathLike, path), options, streaming=streaming)


@with_findings
def as_dataset(source: DatasetSource, options: DatasetOptions) -> datasets.DatasetDict:
    """Return what an entry point is given, with the standard columns and every row at hand.

    `options` may be a whole run's: what it predicts can settle how the data is read.
    """
    if _is_plugin(source):
        data = as_dataset(cast(DatasetSource, load_plugin("datasets", str(source))), options)
        attach_facts(data, dataclasses.replace(describe(data), name=str(source)))
        return data
    if isinstance(source, str | os.PathLike):
        return _load(source, options)

    refuse(options, ("config", "data_dir", "layout", "dataset_revision"), "to a dataset that is already loaded")
    is_unsplit = is_torch_dataset(source)
    if not (is_unsplit or isinstance(source, Mapping)):
        raise InputError(
            "dataset: expected a name, a folder, a DatasetDict of splits, or a torch Dataset or a dict of them; got a "
            f"{type(source).__name__}."
        )
    splits = source if isinstance(source, Mapping) else {"train": source}
    if not all(hasattr(split, "__len__") for split in splits.values()):
        raise InputError("dataset: rows are read by number, so it must be loaded without streaming.")
    require_one_numbering(splits.values())
    read_options = ReadOptions.of(options)
    rows = {
        name: as_rows(split, name, options.get("transform"), read_options.cache_dir) for name, split in splits.items()
    }
    data = standardize(rows, read_options, is_unsplit=is_unsplit)
    return _finished(data, options)


def _is_plugin(source: object) -> bool:
    return isinstance(source, str) and source not in NAMES and is_plugin("datasets", source)


@with_findings
def _load(path: PathLike, options: DatasetOptions, *, streaming: bool = False) -> Any:
    located = _locate(path, options)
    read_options = ReadOptions.of(options)
    if isinstance(located, Source):
        source = require_complete(located, allow_partial=bool(options.get("allow_partial")))
        if path not in NAMES or "video" in source.features:
            source = with_headers_checked(source)
        data = build(source, streaming=streaming, cache_dir=read_options.cache_dir)
        if "label" in source.features and read_options.target in (
            "tags",
            "number",
        ):  # such as class folders named by ages
            data = standardize(data, ReadOptions(target=read_options.target, keeps_ids=read_options.keeps_ids))
    else:
        data = _load_stock(located, read_options, streaming=streaming)
    if streaming:
        refuse(options, PIXEL_OPTIONS, "to a streamed dataset")
        attach_facts(data, _with_depth_options(describe(data), options))
        return data
    return _finished(data, options)


def _finished(data: datasets.DatasetDict, options: DatasetOptions) -> datasets.DatasetDict:
    data = with_pixel_reading(with_binary_masks(data, options), options)
    attach_facts(data, _with_depth_options(describe(data), options))
    return data


def _with_depth_options(facts: DatasetFacts, options: DatasetOptions) -> DatasetFacts:
    if "depth" not in facts.columns:
        refuse(options, ["depth_holes"], f"to {facts.name}, which has no depth")
    return dataclasses.replace(
        facts,
        depth_scale=options.get("depth_scale") or facts.depth_scale,
        depth_holes=options.get("depth_holes", facts.depth_holes),
    )


def official_splits(source: DatasetSource, options: DatasetOptions) -> list[datasets.DatasetDict]:
    """Return the dataset in each of its configs, or a folder's subfolders, that are named like split1 or fold0."""
    refuse(options, ["config"], "with --all-splits")
    path = os.fspath(source) if isinstance(source, str | os.PathLike) and not _is_plugin(source) else ""
    folder = Path(path).expanduser()
    has_card = (folder / "README.md").exists() and holds_tables(folder)
    is_plain_folder = bool(path) and source not in OFFICIAL and folder.is_dir() and not has_card
    subfolders = _numbered([child.name for child in list_folders(folder)]) if is_plain_folder else []
    names = subfolders or _numbered(_config_names(source, path, is_plain_folder, options))
    if len(names) < 2:
        raise InputError(
            "--all-splits needs ucf101, hmdb51, stl10, DTD, or a dataset with configs or subfolders named split1, "
            "split2 and so on. Name one, or leave it out."
        )

    if subfolders:
        loaded = [as_dataset(folder / name, options) for name in names]
        attach_facts(loaded[0], dataclasses.replace(describe(loaded[0]), name=folder.resolve().name))
    else:
        loaded = [as_dataset(source, {**options, "config": name}) for name in names]
    if len({(facts.columns, facts.class_names) for facts in map(describe, loaded)}) > 1:
        raise InputError(f"The splits of {path} differ in their columns or classes. Give each the same.")
    return loaded


def _numbered(names: list[str]) -> list[str]:
    """Return the names like split1 or fold0, in the order of their numbers."""
    numbers = {name: int(match[1]) for name in names if (match := _NUMBERED_SPLIT.fullmatch(name))}
    return sorted(numbers, key=numbers.__getitem__)


def _config_names(source: DatasetSource, path: str, is_plain_folder: bool, options: DatasetOptions) -> list[str]:
    if not path or path == "digits":
        return []
    if source in OFFICIAL:
        return official_configs(path)
    if not is_plain_folder:
        return config_names(path, options.get("dataset_revision"))
    published = recognised(Tree(Path(path).expanduser().resolve(), ReadOptions()))
    return list(KNOWN_SETS[published[0]].configs) if published else []


@with_findings
def load_folder(folder: Path, options: DatasetOptions | None = None) -> datasets.DatasetDict:
    """Load loose files only. For untrusted uploads: Parquet rows and dataset cards can point at other files."""
    options = options or {}
    source = with_headers_checked(folder_source(folder.absolute(), ReadOptions.of(options)))
    return _finished(build(source, cache_dir=options.get("cache_dir")), options)


def load_source(path: str, options: DatasetOptions) -> Source:
    """Return any dataset as rows that are read straight from its files, whatever its counts."""
    with collecting([]) as findings:
        if _is_plugin(path) or any(name in options for name in PIXEL_OPTIONS):
            source = as_source(as_dataset(path, options))
        elif isinstance(located := _locate(path, options), Source):
            source = located
        else:
            source = as_source(_load_stock(located, ReadOptions.of(options), streaming=False))
    facts = _with_depth_options(dataclasses.replace(source.facts, columns=tuple(source.features)), options)
    return dataclasses.replace(source, facts=facts.with_findings(*findings))


def _locate(path: PathLike, options: DatasetOptions) -> Source | Path | str:
    """Return a `Source` where we read the files ourselves, or else the path or Hub id that stock `datasets` reads."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"Expected a dataset's name, folder or Hub id, got {path!r:.80}.")
    if "dataset_revision" in options and (path in NAMES or Path(path).expanduser().exists()):
        raise InputError(f"A revision applies to Hub datasets only, and {path} is not one.")
    data_dir = options.get("data_dir")
    request = ReadOptions.of(options)
    if path in NAMES:
        refuse(options, ("columns", "layout", "group_pattern"), f"to {path}, whose layout is known")
    if isinstance(path, str) and path in OFFICIAL:
        if data_dir is None and Path(path).is_dir():
            raise InputError(
                f"{path!r} is both an official dataset and a folder here. Pass data_dir={path!r} (--data-dir {path}) "
                f"if the folder holds the official files, or write ./{path} if it is laid out in your own way."
            )
        return official_source(path, request.config, data_dir, request.cache_dir)

    hub_id = None if path == "digits" or Path(path).expanduser().exists() else _hub_id(path)
    if data_dir is not None:
        raise InputError(f"data_dir applies to {', '.join(OFFICIAL)} only. Leave it out for {path}.")
    if path == "digits":
        if request.config is not None:
            raise InputError(f"{path} has no configs, but {request.config!r} was asked for.")
        return digits_source()
    located = hub_id or _local(Path(path).expanduser().resolve(), request)
    if not isinstance(located, Source):
        refuse(options, ["layout"], f"to {path}, which is no folder of loose files")
    return located


def _local(path: Path, request: ReadOptions) -> Source | Path:
    if path.is_file() and suffix(path) in SHEET_SUFFIXES:
        return folder_source(path.parent, request, path)
    if path.is_file() and is_archive(path):
        path = unpacked(path, request.cache_dir)
    if holds_tables(path):
        return path if path.is_file() or (path / "README.md").exists() else _table_root(path)
    if not path.is_dir():
        raise InputError(
            f"{path} is not a folder, an archive, a CSV or JSON table or a Parquet file. Give the folder that holds "
            "the data, or save the table as CSV."
        )
    return folder_source(path, request)


def _table_root(folder: Path) -> Path:
    if counted_shards(folder):
        return folder
    root = below_wrapping_folders(folder)
    return root.parent if root.name == "data" and root != folder else root


def _hub_id(path: PathLike) -> str:
    name = os.fspath(path)
    if isinstance(path, str) and re.fullmatch(r"[\w-]+", name):
        error = unknown_name("dataset", name, [*NAMES, *installed_names("datasets")])
        raise InputError(f"{error} Or give a folder that exists, or a Hub id such as owner/name.")
    is_id = isinstance(path, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not is_archive(name)
    if suffix(name) in SHEET_SUFFIXES:
        raise InputError(f"The table {name} does not exist.")
    if not is_id:
        raise InputError(f"The dataset folder {name} does not exist.")
    return name


def _load_stock(location: Path | str, request: ReadOptions, *, streaming: bool) -> datasets.DatasetDict:
    config = request.config
    commit = None
    if isinstance(location, Path):
        name = location.name
        loaded = load_tables(location, config, streaming=streaming, cache_dir=request.cache_dir)
    else:
        name = location
        loaded, commit = load_from_hub(
            location, config, revision=request.revision, streaming=streaming, cache_dir=request.cache_dir
        )
    data = standardize(loaded, request)
    facts = dataclasses.replace(describe(data), revision=commit)
    if carried_facts(loaded) is None:  # a folder that we exported knows its own name
        facts = dataclasses.replace(facts, name=name, config=config)
    attach_facts(data, facts)
    return data
