"""audit: the call behind `check-dataset --encoder`."""

import logging
import os
from pathlib import Path
from typing import Unpack, cast

import datasets
import numpy as np
import pandas as pd

from cmc_eval.audits.label_suspects import Suspects, find_suspects
from cmc_eval.audits.near_duplicates import NearPairs, find_near_pairs
from cmc_eval.audits.pictures import duplicate_sections, suspect_section
from cmc_eval.audits.result import Audit, require_audit_folder
from cmc_eval.core.options.groups import AuditOptions, Options, PathLike
from cmc_eval.core.options.option import checked_options, declared
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.data.examples import Examples, Split, find_copies
from cmc_eval.data.item_ids import ids_of
from cmc_eval.data.labels import column_values
from cmc_eval.data.load import DatasetSource
from cmc_eval.data.summary import what_was_read
from cmc_eval.engine.encoder_loading import EncoderSource, check_encoder, load_encoder
from cmc_eval.engine.feature_sources import EncoderFeatures, FeatureSource, PrecomputedFeatures
from cmc_eval.engine.reading import LoadedData, load_data
from cmc_eval.engine.run import dataset_findings, start_runtime
from cmc_eval.errors import InputError
from cmc_eval.features.precomputed import PRECOMPUTED
from cmc_eval.features.reader_choice import reading_as
from cmc_eval.features.rows import Rows
from cmc_eval.findings import collecting, info, report
from cmc_eval.methods.feature_request import request_pooled
from cmc_eval.report.summary import printable

logger = logging.getLogger(__name__)


@full_float32()
def audit(
    encoder: EncoderSource, dataset: DatasetSource, *, out: PathLike | None = None, **options: Unpack[AuditOptions]
) -> Audit:
    """Rank a dataset's near-duplicates and suspect labels by an encoder's features. The data is never changed.

    Args:
        encoder: A `FrozenEncoder`, or what its `from_pretrained` takes.
        dataset: A `DatasetDict`, or what `load_dataset` takes.
        out: A folder for `near_duplicates.csv`, `label_suspects.csv` and `report.html`.
        **options: The flags of `cmc-eval check-dataset`, with underscores.
    """
    checked = cast(Options, checked_options(options, declared(AuditOptions)))
    if out is not None:
        require_outside_dataset(Path(out), dataset)
        require_audit_folder(Path(out))
    runtime = start_runtime(checked)
    with runtime.processes.main_first(), collecting([]) as loading_findings:
        data = load_data(dataset, checked, is_precomputed=encoder == PRECOMPUTED)
    [all_splits] = data.datasets
    logger.info("Read %s.", printable(what_was_read(all_splits, "an audit")))

    splits = {name: rows for name, rows in all_splits.items() if name != "unlabeled"} or dict(all_splits)
    items = Split("all", datasets.concatenate_datasets(list(splits.values())), runtime).all_rows()
    # The two tables name items as a run's predictions do.
    names = pd.concat([pd.DataFrame({"id": ids_of(rows), "split": name}) for name, rows in splits.items()])
    names = names.reset_index(drop=True)

    with collecting(dataset_findings(data, loading_findings)) as findings:
        source = _feature_source(encoder, data, checked, options.get("layer") or "last", runtime)
        with source.running():
            source.extract(items.split, items.rows)
        layer = source.layers[-1]
        features = source.features(items)[layer]

        rows_of_splits = [np.flatnonzero(names["split"] == name) for name in splits]
        pairs = find_near_pairs(features, rows_of_splits, runtime.device)
        labelled, suspects = _suspects_among(items, features, runtime, checked.get("seed", 0))

    class_names = np.array(data.facts.class_names, object)
    duplicates_table = _duplicates_table(names, pairs)
    suspects_table = (
        names.iloc[labelled.rows[suspects.indices]]
        .reset_index(drop=True)
        .assign(
            label=class_names[labelled.truth[suspects.indices]],
            suggested=class_names[suspects.suggested],
            score=suspects.scores,
        )
    )
    sections = duplicate_sections(items, pairs, duplicates_table)
    if len(labelled):
        sections.append(suspect_section(labelled, suspects, suspects_table))
    subject = f"{len(items):,} items, by layer {layer} of {source.encoder_record['id']}"
    result = Audit(data.facts.name, subject, duplicates_table, suspects_table, findings, sections)
    if out is not None:
        runtime.processes.on_main(lambda: result.save(out))
    return result


def require_outside_dataset(folder: Path, dataset: DatasetSource) -> None:
    """The audit's tables name the files and their labels, and would be read as a part of the dataset."""
    if isinstance(dataset, str | os.PathLike) and folder.resolve().is_relative_to(Path(dataset).expanduser().resolve()):
        raise InputError(f"--out {folder} is inside the dataset, which an audit never changes. Choose another folder.")


def _feature_source(
    encoder: EncoderSource, data: LoadedData, options: Options, layer: str, runtime: Runtime
) -> FeatureSource:
    if data.arrays is not None:
        return PrecomputedFeatures(data.arrays, [layer])
    frozen = reading_as(load_encoder(encoder, options), data.facts)
    check_encoder(frozen, data.facts, options)
    request = request_pooled(frozen, data.facts, options | {"layers": [layer]}, options.get("pooling", "default"))
    return EncoderFeatures(request, runtime)


def _suspects_among(items: Examples, features: Rows, runtime: Runtime, seed: int) -> tuple[Examples, Suspects]:
    """Return the items that have a class, and the suspects among those."""
    dataset = items.split.dataset
    labels = column_values(dataset, "label").to_numpy() if "label" in dataset.features else np.full(len(items), -1)
    labelled = items.split.all_rows(labels.astype(np.int64)).where(labels >= 0)
    if not len(labelled):
        report(info("labels_unchecked", "No labels are checked, as the dataset has no classes."))
        return labelled, Suspects(np.arange(0), np.arange(0), np.zeros(0))
    find_copies([labelled], runtime)
    return labelled, find_suspects(Rows(features, labelled.rows), labelled, runtime.device, seed)


def _duplicates_table(names: pd.DataFrame, pairs: NearPairs) -> pd.DataFrame:
    first = names.iloc[pairs.rows].reset_index(drop=True)
    second = names.iloc[pairs.other_rows].reset_index(drop=True).add_prefix("other_")
    return first.join(second).assign(similarity=pairs.similarities)
