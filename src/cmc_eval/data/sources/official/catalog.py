"""The official datasets by name. Each module has CONFIGS, DEFAULT_CONFIG and `source(raw, config)`."""

import dataclasses
import importlib
import os
from collections.abc import Sequence
from pathlib import Path

from cmc_eval.data.source import CacheDir, Source
from cmc_eval.data.sources.official.raw_files import RawFiles
from cmc_eval.errors import InputError, some, unknown_name
from cmc_eval.findings import info

OFFICIAL = ("stl10", "ucf101", "hmdb51", "nyu_depth_v2", "imagenet")


def official_configs(name: str) -> list[str]:
    return list(importlib.import_module(f"cmc_eval.data.sources.official.{name}").CONFIGS)


def official_source(
    name: str, config: str | int | None, data_dir: str | os.PathLike[str] | None, cache_dir: CacheDir = None
) -> Source:
    loader = importlib.import_module(f"cmc_eval.data.sources.official.{name}")
    folder = None if data_dir is None else Path(data_dir).expanduser().absolute()
    if folder is not None and not folder.exists():
        raise InputError(f"The data_dir {data_dir} does not exist.")
    chosen = loader.DEFAULT_CONFIG if config is None else config_named(name, str(config), loader.CONFIGS)
    # Only `..` is resolved: a link to a folder keeps its name and its neighbours.
    folder = folder.resolve() if folder is not None and ".." in folder.parts else folder
    source = loader.source(RawFiles(name, folder, cache_dir), chosen)
    facts = dataclasses.replace(
        source.facts, split_origin="the official files", is_official=True, has_settled_groups=True
    )
    return dataclasses.replace(source, facts=facts)


def require_complete(source: Source, *, allow_partial: bool) -> Source:
    """The source without its empty splits, marked as partial where that is so and is allowed."""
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
    """A number alone will do: 2 for split2, 40 for 40classes."""
    for each in known:
        if config in (each, "".join(filter(str.isdigit, each)) or each):
            return each
    raise unknown_name(f"{name} config", config, known)
