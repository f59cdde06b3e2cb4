"""Writes a dataset as a folder of Parquet files that stock `datasets` opens, and pushes such a folder to the Hub."""

import re
from collections.abc import Iterable, Iterator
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
        earlier = out / "README.md"
        if earlier.is_file() and not is_as_written(earlier) and read_text(earlier) != readme:
            keep_copy(earlier, Path(f"{out.resolve()}.README.md"))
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
    readme = out / "README.md"
    ours = (
        readme.is_file()
        and FACTS_MARK.encode() in readme.read_bytes()
        and {each.name for each in out.iterdir()} - {".DS_Store"} == {"README.md", "data"}
        and all(_is_shard(path, readme) for path in (out / "data").iterdir() if path.name != ".DS_Store")
    )
    if not ours:
        raise InputError(f"{out} holds other files than an earlier export. Give a new or empty folder.")
    require_unedited(readme)


def _is_shard(path: Path, readme: Path) -> bool:
    """Whether it is named as one of a split that the card lists."""
    named = re.fullmatch(r"(.+)-\d{5}-of-\d{5}\.parquet", path.name)
    return named is not None and path.is_file() and f"data/{named[1]}-*" in read_text(readme)


def _embedded(rows: Iterable[Row], features: datasets.Features) -> Iterator[Row]:
    columns = media_columns(features)
    for row in rows:
        yield row | {column: _embedded_cell(row[column]) for column in columns}


def _embedded_cell(cell: dict[str, Any]) -> dict[str, Any]:
    # The name alone: the folders above it belong to this machine.
    return {"bytes": read_bytes(cell), "path": Path(cell["path"]).name if cell["path"] else None}


def _write_split(rows: Iterable[Row], features: datasets.Features, folder: Path, name: str) -> None:
    tables = buffered_tables(rows, features)
    shards: list[Path] = []
    while (table := next(tables, None)) is not None:
        shards.append(folder / f"{name}-{len(shards)}")
        # No statistics or dictionaries: both would hold whole images.
        options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
        with pq.ParquetWriter(shards[-1], features.arrow_schema, **options) as writer:
            written = 0
            while table is not None:
                writer.write_table(table)
                written += table.nbytes
                table = None  # freed before the next is read
                if written < SHARD_BYTES:
                    table = next(tables, None)
    for number, shard in enumerate(shards):
        shard.rename(folder / f"{name}-{number:05d}-of-{len(shards):05d}.parquet")


def _readme(source: Source, card: Path | None) -> str:
    written = RepoCard(read_text(card)) if card else None
    files = [{"split": name, "path": f"data/{name}-*"} for name in source.splits]
    header = (written.data.to_dict() if written else {}) | {
        "configs": [{"config_name": "default", "data_files": files}],
        # `datasets` hands this description on to the loaded splits, and so the facts travel with them.
        "dataset_info": {"description": facts_as_text(source.facts)},
    }
    text = written.text.strip() if written else "# Exported by cmc-eval"
    counts = ", ".join(f"{name} {split.size:,}" for name, split in source.splits.items())
    copy = f"{'A partial copy' if source.facts.partial else 'This copy'} has these rows: {counts}."
    config = f" Its config is `{source.facts.config}`." if source.facts.config else ""
    return f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n{text}\n\n## This export\n\n{copy}{config}\n"
