"""The official datasets by name. Each module has CONFIGS, DEFAULT_CONFIG and `source(raw, config)`."""

import dataclasses
import importlib
import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from cmc_eval.data.source import CacheDir, Source
from cmc_eval.data.sources.official.raw_files import RawFiles
from cmc_eval.errors import InputError, some, unknown_name
from cmc_eval.findings import info

OFFICIAL = ("stl10", "ucf101", "hmdb51", "nyu_depth_v2", "imagenet")


def official_configs(name: str) -> list[str]:
    return list(_loader(name).CONFIGS)


def official_source(
    name: str, config: str | int | None, data_dir: str | os.PathLike[str] | None, cache_dir: CacheDir = None
) -> Source:
    """Return the dataset from the user's copy in `data_dir`, or else from its downloads."""
    loader = _loader(name)
    folder = None if data_dir is None else _existing_path(data_dir)
    config_name = loader.DEFAULT_CONFIG if config is None else config_named(name, str(config), loader.CONFIGS)
    source = loader.source(RawFiles(name, folder, cache_dir), config_name)
    facts = dataclasses.replace(
        source.facts, split_origin="the official files", is_official=True, has_settled_groups=True
    )
    return dataclasses.replace(source, facts=facts)


def require_complete(source: Source, *, allow_partial: bool) -> Source:
    """Return the source without its empty splits, marked as partial where that is so and is allowed."""
    shortfalls = source.shortfalls()
    if not shortfalls:
        return source
    summary = "; ".join(shortfalls)
    splits = {name: split for name, split in source.splits.items() if split.size}
    if not allow_partial or not splits:
        missing = f" Missing: {some(source.missing)}." if source.missing else ""
        raise InputError(
            f"This copy of {source.facts.name} is not the official one: {summary}.{missing} Complete it, or pass "
            "allow_partial=True (--allow-partial); its scores will not be comparable with published ones."
        )
    facts = dataclasses.replace(source.facts, partial=True)
    facts = facts.with_findings(info("unofficial_counts", f"partial copy: {summary}"))
    return dataclasses.replace(source, facts=facts, splits=splits)


def config_named(name: str, config: str, known: Sequence[str]) -> str:
    """Return the config of `known` that is meant. A number alone will do: 2 for split2, 40 for 40classes."""
    for candidate in known:
        number = "".join(filter(str.isdigit, candidate))
        if config == candidate or (number and config == number):
            return candidate
    raise unknown_name(f"{name} config", config, known)


def _loader(name: str) -> ModuleType:
    return importlib.import_module(f"cmc_eval.data.sources.official.{name}")


def _existing_path(data_dir: str | os.PathLike[str]) -> Path:
    path = Path(data_dir).expanduser().absolute()
    if not path.exists():
        raise InputError(f"The data_dir {data_dir} does not exist.")
    # Only `..` is resolved: a link to a folder keeps its name and its neighbours.
    return path.resolve() if ".." in path.parts else path
