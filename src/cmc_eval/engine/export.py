"""extract: an encoder's features as plain arrays, with each row's id and target beside them."""

import dataclasses
import json
import logging
from pathlib import Path
from typing import Unpack, cast

import numpy as np
import xxhash

from cmc_eval.core.options.groups import ExtractOptions, Options, PathLike
from cmc_eval.core.options.option import checked_options, declared, refuse
from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.data.examples import Split, find_copies
from cmc_eval.data.load import DatasetSource
from cmc_eval.data.splits import standard_split
from cmc_eval.data.summary import what_was_read
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.features.extraction import Extractor, Readout
from cmc_eval.features.item_tables import ITEMS
from cmc_eval.features.item_writing import number_columns, write_items
from cmc_eval.features.precomputed import MANIFEST, MANIFEST_VERSION
from cmc_eval.features.reader_choice import reader_for
from cmc_eval.features.rows import Rows
from cmc_eval.files.atomic import staged
from cmc_eval.files.listing import walk_files
from cmc_eval.files.ownership import note_written, require_unedited
from cmc_eval.job import EncoderSource, Job
from cmc_eval.methods.supply import FromEncoder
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
    folder, checked = Path(out), checked_options(options, declared(ExtractOptions))
    require_output_folder(folder)
    _require_ours_or_new(folder)
    job = Job(encoder, dataset, cast(Options, checked))
    [data] = job.data
    if "video" not in job.facts.columns:
        refuse(checked, ["frames"], f"to {job.facts.name}, which holds no video")
    logger.info("Read %s.", printable(what_was_read(data, "features")))
    splits = [Split(name, data[name], job.runtime) for name in _split_names(list(data), options.get("splits"))]
    with job.collecting_findings():
        frozen = job.load_encoder(FrozenEncoder, job.options.get("image_size"))
    layers = tuple(frozen.resolve_layers(job.options.get("layers", "last")))
    if odd := [layer for layer in layers if Path(layer).name != layer or layer.startswith(".")]:
        raise InputError(f"The layer {odd[0]!r} cannot name a file. Rename its module.")
    readout = Readout(layers, job.options.get("pooling", "default"), job.options.get("last_blocks") or 1)
    reader = reader_for(frozen, job.facts, job.options.get("frames"), 1, job.runtime.cache_dir)
    supply = FromEncoder(
        Extractor(frozen, readout, reader, job.runtime), {"preprocessing": frozen.preprocessing.to_dict()}
    )
    find_copies([split.all_rows() for split in splits], job.runtime)
    with job.collecting_findings(), supply.running():
        for split in splits:
            supply.extract(split, np.arange(len(split.dataset)))
    job.runtime.processes.on_main(lambda: _write(folder, job, splits, supply, layers))
    return folder


def _split_names(known: list[str], asked: object) -> list[str]:
    if asked is None:
        return [name for name in known if name != "unlabeled"] or known
    names = [
        standard_split(name) or name for name in (asked.split(",") if isinstance(asked, str) else cast(list, asked))
    ]
    for name in names or [""]:
        if name not in known:
            raise unknown_name("split", name, known)
    return [name for name in known if name in names]


def _require_ours_or_new(folder: Path) -> None:
    files = {Path(path).relative_to(folder).as_posix() for path in walk_files(folder)} if folder.exists() else set()
    try:
        written = {MANIFEST, *json.loads((folder / MANIFEST).read_bytes())["files"]}
    except (OSError, ValueError, LookupError, TypeError):
        written = set()
    if files - written or (folder.exists() and any(each.name != ".DS_Store" for each in folder.rglob(".*"))):
        raise InputError(f"{folder} holds other files than an earlier extraction. Give a new or empty folder as --out.")
    for table in folder.glob(f"*/{ITEMS}"):
        require_unedited(table)


def _write(folder: Path, job: Job, splits: list[Split], supply: FromEncoder, layers: tuple[str, ...]) -> None:
    facts, digest = dataclasses.replace(job.facts, findings=tuple(job.findings)), xxhash.xxh3_128()
    with staged(folder) as draft:
        for split in splits:
            (draft / split.name).mkdir(parents=True)
            seen = supply.was_pretrained_on(split.all_rows())
            write_items(draft / split.name / ITEMS, split.dataset, facts, split.digests, split.copy_keys, seen)
            for layer in layers:
                _write_array(draft / split.name / f"{layer}.npy", split.features[layer], digest)
        first = splits[0].dataset
        columns = {role: [name] for role, name in (("class", "label"), ("tags", "tags")) if name in facts.columns}
        columns |= {"number": number_columns(facts, first["numbers"][:1])} if "numbers" in facts.columns else {}
        manifest = {
            "format_version": MANIFEST_VERSION,
            "files": sorted(path.relative_to(draft).as_posix() for path in draft.glob("*/*")),
            "layers": layers,
            "columns": columns,
            "dataset": dataclasses.asdict(facts),
            "fingerprint": digest.hexdigest(),
            "made": {
                "encoder": supply.encoder_facts,
                "poolings": {layer: supply.pooling(layer) for layer in layers},
                "last_blocks": supply.last_blocks,
                "sampling": supply.sampling,
                "precision": job.runtime.precision,
                "storage": job.runtime.storage,
            },
        }
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
        _require_ours_or_new(folder)
    for split in splits:
        note_written(folder / split.name / ITEMS)


def _write_array(path: Path, rows: Rows, digest: xxhash.xxh3_128) -> None:
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": tuple(map(int, rows.shape))}
        )
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            block = np.ascontiguousarray(rows[start : start + _ROWS_AT_ONCE], "<f4").data
            file.write(block)
            digest.update(block)
