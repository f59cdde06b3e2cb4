"""The `datasets` builder behind every loader: a `Source` in, a cached or streaming `DatasetDict` out."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import xxhash

from cmc_eval.data.content import undecoded
from cmc_eval.data.facts import attach_facts, describe
from cmc_eval.data.source import CacheDir, Row, Source, SourceSplit
from cmc_eval.errors import InputError
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.read_only import writable_view
from cmc_eval.files.seals import is_scratch_of_datasets, sealed
from cmc_eval.version import __version__

WRITE_BUFFER_BYTES = 16 << 20
_MOST_ROWS = 10_000


class SplitBuilder(datasets.ArrowBasedBuilder):
    """Builds one split, so that configs which share a split share its cache."""

    def __init__(self, split_name: str, split: SourceSplit, features: datasets.Features, folder: Path) -> None:
        self._split_name = split_name
        self._split = split
        self._features = features
        super().__init__(cache_dir=str(folder), dataset_name="rows", config_name=folder.name)

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(features=self._features)

    def _split_generators(self, dl_manager: object) -> list[datasets.SplitGenerator]:
        generator = datasets.SplitGenerator(self._split_name)
        generator.split_info.num_examples = self._split.size  # gives the progress bar its time left
        return [generator]

    def _generate_tables(self) -> Iterator[tuple[int, pa.Table]]:
        yield from enumerate(buffered_tables(self._split.rows(), self._features))


def build(source: Source, *, streaming: bool = False, cache_dir: CacheDir = None) -> Any:
    """Return the source's splits as a `DatasetDict`, or with `streaming` as an `IterableDatasetDict`."""
    data = datasets.IterableDatasetDict() if streaming else datasets.DatasetDict()
    for name, split in source.splits.items():
        key = xxhash.xxh3_128_hexdigest(f"{__version__} {name} {source.features.to_dict()} {split.key()}".encode())
        with sealed(cache_root(cache_dir) / "datasets" / key, ignore=is_scratch_of_datasets) as folder:
            builder = SplitBuilder(name, split, source.features, writable_view(folder))
            data[name] = builder.as_streaming_dataset(name) if streaming else _prepared(builder, name)
        data[name].info.dataset_name = source.facts.name
        data[name].info.config_name = source.facts.config
    attach_facts(data, source.facts)
    return data


def as_source(data: datasets.DatasetDict) -> Source:
    """Return built splits as a source of their undecoded rows."""
    splits = {name: SourceSplit(len(split), split.__iter__, files=tuple) for name, split in undecoded(data).items()}
    first_split = next(iter(data.values()))
    return Source(describe(data), first_split.features, splits)


def buffered_tables(rows: Iterable[Row], features: datasets.Features) -> Iterator[pa.Table]:
    """Yield the rows as tables of about `WRITE_BUFFER_BYTES`, however large each row is."""
    batch: list[Row] = []
    batch_bytes = 0
    for row in rows:
        batch.append(row)
        batch_bytes += sum(len(cell["bytes"] or b"") for cell in row.values() if isinstance(cell, dict))
        if batch_bytes >= WRITE_BUFFER_BYTES or len(batch) == _MOST_ROWS:
            yield pa.Table.from_pylist(batch, features.arrow_schema)
            batch = []
            batch_bytes = 0
    if batch:
        yield pa.Table.from_pylist(batch, features.arrow_schema)


def _prepared(builder: SplitBuilder, name: str) -> datasets.Dataset:
    try:
        builder.download_and_prepare()
    except datasets.exceptions.DatasetGenerationError as error:
        if isinstance(error.__cause__, InputError | OSError):
            raise error.__cause__ from None
        if isinstance(error.__cause__, UnicodeEncodeError):
            raise InputError(f"The name {error.__cause__.object!a} is not valid Unicode. Rename the file.") from None
        raise
    return builder.as_dataset(name)
