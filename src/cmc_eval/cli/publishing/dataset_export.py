"""Writes a dataset as a folder of Parquet files that stock `datasets` opens, and pushes such a folder to the Hub."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import datasets
import pyarrow.parquet as pq
import yaml
from huggingface_hub import HfApi, RepoCard
from huggingface_hub.errors import HfHubHTTPError
from tqdm.auto import tqdm

from cmc_eval.data.content import media_columns
from cmc_eval.data.facts import FACTS_MARK, facts_as_text
from cmc_eval.data.source import Row, Source
from cmc_eval.data.sources.builder import buffered_tables
from cmc_eval.errors import InputError
from cmc_eval.files.atomic import staged
from cmc_eval.files.cells import read_bytes
from cmc_eval.files.ownership import is_as_written, keep_copy, note_written, require_unedited
from cmc_eval.files.text import read_text

SHARD_BYTES = 500 << 20
# No statistics or dictionaries: both would hold whole images.
_PARQUET_OPTIONS = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}


def export_source(source: Source, out: Path, *, card: Path | None = None) -> None:
    """Write `out`, whole or not at all. Memory holds one write buffer, whatever the dataset's size."""
    _require_ours_or_new(out)
    readme = _readme(source, card)
    with staged(out) as draft:
        (draft / "data").mkdir(parents=True)
        for name, split in source.splits.items():
            rows = tqdm(split.rows(), desc=f"Writing {name}", total=split.size, unit="item", delay=1)
            _write_split(_embedded(rows, source.features), source.features, draft / "data", name)
        (draft / "README.md").write_text(readme, encoding="utf-8")
        _require_ours_or_new(out)  # again, as writing may take hours
        earlier_readme = out / "README.md"
        may_be_edited = earlier_readme.is_file() and not is_as_written(earlier_readme)
        if may_be_edited and read_text(earlier_readme) != readme:
            keep_copy(earlier_readme, Path(f"{out.resolve()}.README.md"))
    note_written(out / "README.md")


def push_folder(folder: Path, repo_id: str, *, private: bool = True) -> str:
    """Upload an exported folder, replacing an earlier export in that repository. Returns its address."""
    api = HfApi()
    try:
        address = api.create_repo(repo_id, repo_type="dataset", private=private, exist_ok=True)
        if private and not api.dataset_info(address.repo_id).private:  # `private` is ignored for one that exists
            raise InputError("it exists and is public. Make it private in its settings, or give --public.")
        api.upload_folder(
            repo_id=address.repo_id, repo_type="dataset", folder_path=folder, delete_patterns="data/*.parquet"
        )
    except Exception as error:  # the HTTP client's types differ between releases of huggingface_hub
        advice = " Check `hf auth login` and the name." if isinstance(error, HfHubHTTPError) else ""
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"Cannot push to {repo_id}: {cause}{advice} The export is kept in {folder}.") from error
    return str(address)


def _require_ours_or_new(out: Path) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not _holds_only_an_export(out):
        raise InputError(f"{out} holds other files than an earlier export. Give a new or empty folder.")
    require_unedited(out / "README.md")


def _holds_only_an_export(folder: Path) -> bool:
    readme = folder / "README.md"
    if not readme.is_file() or FACTS_MARK.encode() not in readme.read_bytes():
        return False
    if _names_in(folder) != {"README.md", "data"}:
        return False
    return all(_is_shard(folder / "data" / name, readme) for name in _names_in(folder / "data"))


def _names_in(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir()} - {".DS_Store"}


def _is_shard(path: Path, readme: Path) -> bool:
    """Return whether the file is named as one of a split that the card lists."""
    match = re.fullmatch(r"(?P<split>.+)-\d{5}-of-\d{5}\.parquet", path.name)
    return match is not None and path.is_file() and f"data/{match['split']}-*" in read_text(readme)


def _embedded(rows: Iterable[Row], features: datasets.Features) -> Iterator[Row]:
    """Yield the rows with the bytes of their images and videos, in place of paths."""
    columns = media_columns(features)
    for row in rows:
        yield row | {column: _embedded_cell(row[column]) for column in columns}


def _embedded_cell(cell: dict[str, Any]) -> dict[str, Any]:
    # The name alone: the folders above it belong to this machine.
    name = Path(cell["path"]).name if cell["path"] else None
    return {"bytes": read_bytes(cell), "path": name}


def _write_split(rows: Iterable[Row], features: datasets.Features, folder: Path, name: str) -> None:
    """Write the rows in shards of about `SHARD_BYTES`. They get their names at the end, when their number is known."""
    shards: list[Path] = []
    writer = None
    shard_bytes = 0
    with ExitStack() as open_shard:
        for table in buffered_tables(rows, features):
            if writer is None or shard_bytes >= SHARD_BYTES:
                open_shard.close()
                shards.append(folder / f"{name}-{len(shards)}")
                writer = pq.ParquetWriter(shards[-1], features.arrow_schema, **_PARQUET_OPTIONS)
                open_shard.enter_context(writer)
                shard_bytes = 0
            writer.write_table(table)
            shard_bytes += table.nbytes
            del table  # freed before the next is read
    for number, shard in enumerate(shards):
        shard.rename(folder / f"{name}-{number:05d}-of-{len(shards):05d}.parquet")


def _readme(source: Source, card_file: Path | None) -> str:
    """Return the export's card: the given one, if any, with its files' metadata and a section on this copy."""
    metadata = {}
    text = "# Exported by cmc-eval"
    if card_file:
        card = RepoCard(read_text(card_file))
        metadata = card.data.to_dict()
        text = card.text.strip()
    data_files = [{"split": name, "path": f"data/{name}-*"} for name in source.splits]
    metadata["configs"] = [{"config_name": "default", "data_files": data_files}]
    # `datasets` hands this description on to the loaded splits, and so the facts travel with them.
    metadata["dataset_info"] = {"description": facts_as_text(source.facts)}

    subject = "A partial copy" if source.facts.partial else "This copy"
    counts = ", ".join(f"{name} {split.size:,}" for name, split in source.splits.items())
    about_copy = f"{subject} has these rows: {counts}."
    if source.facts.config:
        about_copy += f" Its config is `{source.facts.config}`."
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---\n\n{text}\n\n## This export\n\n{about_copy}\n"
