"""extract: an encoder's features as plain arrays, with each row's id and target beside them."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack, cast

import numpy as np
import xxhash

from cmc_eval.core.options.groups import ExtractOptions, Options, PathLike
from cmc_eval.core.options.option import checked_options, declared, refuse
from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.data.examples import Split, find_copies
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.load import DatasetSource
from cmc_eval.data.sources.item_tables import ITEMS
from cmc_eval.data.splits import standard_split
from cmc_eval.data.summary import what_was_read
from cmc_eval.engine.encoder_loading import EncoderSource, check_encoder, load_encoder
from cmc_eval.engine.feature_sources import EncoderFeatures
from cmc_eval.engine.reading import load_data
from cmc_eval.engine.run import dataset_findings, start_runtime
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.features.item_writing import write_items
from cmc_eval.features.precomputed import MANIFEST, MANIFEST_VERSION, PRECOMPUTED
from cmc_eval.features.reader_choice import reading_as
from cmc_eval.features.rows import Rows
from cmc_eval.files.atomic import staged
from cmc_eval.files.listing import walk_files
from cmc_eval.files.ownership import note_written, require_unedited
from cmc_eval.findings import collecting
from cmc_eval.methods.feature_request import request_pooled
from cmc_eval.report.run_folder import require_output_folder
from cmc_eval.report.summary import printable

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = 4096


@full_float32()
def extract(
    encoder: EncoderSource, dataset: DatasetSource, *, out: PathLike, **options: Unpack[ExtractOptions]
) -> Path:
    """Write `out/SPLIT/LAYER.npy`, with each row's id, target and group in `out/SPLIT/items.csv`. Returns `out`.

    Args:
        encoder: A `FrozenEncoder`, or what its `from_pretrained` takes.
        dataset: A `DatasetDict`, or what `load_dataset` takes.
        out: A new or empty folder, or an earlier extraction, which is replaced.
        **options: The flags of `cmc-eval extract`, with underscores: `layers="all"`, `image_size=96` and so on.
    """
    folder = Path(out)
    checked = cast(Options, checked_options(options, declared(ExtractOptions)))
    if encoder == PRECOMPUTED:
        raise InputError(f"{PRECOMPUTED} features are arrays already. Give an encoder to extract them with.")
    require_output_folder(folder)
    _require_ours_or_new(folder)
    runtime = start_runtime(checked)
    with runtime.processes.main_first(), collecting([]) as loading_findings:
        data = load_data(dataset, checked)
    if "video" not in data.facts.columns:
        refuse(checked, ["frames"], f"to {data.facts.name}, which holds no video")
    [rows_by_split] = data.datasets
    logger.info("Read %s.", printable(what_was_read(rows_by_split, "features")))
    names = _split_names(list(rows_by_split), options.get("splits"))
    splits = [Split(name, rows_by_split[name], runtime) for name in names]

    with collecting(dataset_findings(data, loading_findings)) as findings:
        frozen = reading_as(load_encoder(encoder, checked), data.facts)
        check_encoder(frozen, data.facts, checked)
        source = EncoderFeatures(
            request_pooled(frozen, data.facts, checked, checked.get("pooling", "default")), runtime
        )
        for layer in source.layers:
            if Path(layer).name != layer or layer.startswith("."):
                raise InputError(f"The layer {layer!r} cannot name a file. Rename its module.")
        find_copies([split.all_rows() for split in splits], runtime)
        with source.running():
            for split in splits:
                source.extract(split, np.arange(len(split)))
    facts = dataclasses.replace(data.facts, findings=tuple(findings))
    runtime.processes.on_main(lambda: _write(folder, splits, source, facts))
    return folder


def _split_names(known: list[str], asked: str | Sequence[str] | None) -> list[str]:
    if asked is None:
        return [name for name in known if name != "unlabeled"] or known
    names = [standard_split(name) or name for name in (asked.split(",") if isinstance(asked, str) else asked)]
    for name in names or [""]:
        if name not in known:
            raise unknown_name("split", name, known)
    return [name for name in known if name in names]


def _require_ours_or_new(folder: Path) -> None:
    if not folder.exists():
        return
    try:
        written = {MANIFEST, *json.loads((folder / MANIFEST).read_bytes())["files"]}
    except (OSError, ValueError, LookupError, TypeError):
        written = set()
    files = {Path(path).relative_to(folder).as_posix() for path in walk_files(folder)}
    has_hidden_files = any(path.name != ".DS_Store" for path in folder.rglob(".*"))
    if files - written or has_hidden_files:
        raise InputError(f"{folder} holds other files than an earlier extraction. Give a new or empty folder as --out.")
    for table in folder.glob(f"*/{ITEMS}"):
        require_unedited(table)


def _write(folder: Path, splits: Sequence[Split], source: EncoderFeatures, facts: DatasetFacts) -> None:
    digest = xxhash.xxh3_128()
    with staged(folder) as draft:
        for split in splits:
            examples = split.all_rows()
            (draft / split.name).mkdir(parents=True)
            write_items(draft / split.name / ITEMS, split, facts, source.was_pretrained_on(examples))
            features = source.features(examples)
            for layer in source.layers:
                _write_array(draft / split.name / f"{layer}.npy", features[layer], digest)
        manifest = {
            "format_version": MANIFEST_VERSION,
            "files": sorted(path.relative_to(draft).as_posix() for path in draft.glob("*/*")),
            "layers": source.layers,
            "columns": _truth_columns(facts),
            "dataset": dataclasses.asdict(facts),
            "fingerprint": digest.hexdigest(),
            "made": {
                "encoder": source.encoder_record,
                "poolings": {layer: source.pooling(layer) for layer in source.layers},
                "last_blocks": source.last_blocks,
                "sampling": source.frame_sampling,
                **source.number_formats,
            },
        }
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
        _require_ours_or_new(folder)
    for split in splits:
        note_written(folder / split.name / ITEMS)


def _truth_columns(facts: DatasetFacts) -> dict[str, list[str]]:
    """Return the columns of the items' table that hold the truth, by role, so that no reader has to guess."""
    columns = {}
    if "label" in facts.columns:
        columns["class"] = ["label"]
    if "tags" in facts.columns:
        columns["tags"] = ["tags"]
    if "numbers" in facts.columns:
        columns["number"] = list(facts.number_names)
    return columns


def _write_array(path: Path, rows: Rows, digest: xxhash.xxh3_128) -> None:
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": tuple(map(int, rows.shape))}
        )
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            block = np.ascontiguousarray(rows[start : start + _ROWS_AT_ONCE], "<f4").data
            file.write(block)
            digest.update(block)
