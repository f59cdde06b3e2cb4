"""predict: a saved probe's answers for new files."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd
import torch

from cmc_eval.core.options.groups import DatasetOptions, Options, PathLike, PredictOptions
from cmc_eval.core.options.option import checked_options, declared
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.data.content import media_column
from cmc_eval.data.draws import members_of
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.new_items import NewItems, read_new_items
from cmc_eval.engine.predicted_maps import require_folder_for_maps, write_maps
from cmc_eval.engine.run import start_runtime
from cmc_eval.engine.saved_probes import open_probe
from cmc_eval.errors import InputError
from cmc_eval.features.bag_features import WholeBags, mean_features
from cmc_eval.features.extraction import TOKENS, Extractor, Readout
from cmc_eval.features.reader_choice import reader_for
from cmc_eval.features.rows import Rows
from cmc_eval.files.inert import table_as_csv
from cmc_eval.files.ownership import replace_own_file, require_replaceable
from cmc_eval.methods.mil import bag_logits
from cmc_eval.models.attentive_probe import AttentiveProbe
from cmc_eval.models.bag_probe import BagProbe
from cmc_eval.models.linear_probe import VectorProbe
from cmc_eval.models.maps.model import MapProbe
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import require_output_folder
from cmc_eval.targets.outputs import PROBLEM_TYPES
from cmc_eval.targets.prediction_tables import prediction_table

_ROWS_AT_ONCE = 64


@full_float32()
def predict(
    run: Result | PathLike, inputs: object, *, out: PathLike | None = None, **options: Unpack[PredictOptions]
) -> pd.DataFrame:
    """Label new items with a run's probe. Returns the table of `predictions.csv`, without `label`.

    Args:
        run: A `Result`, a run's folder or a saved probe's.
        inputs: A folder, a table that lists files, a `Dataset`, or a list of files, folders or PIL images.
        out: A CSV file for the table. For masks, depth and normals it is a new folder, and must be given; the table
            then has each item's `id` and its `file` there.
        **options: The flags of `cmc-eval predict`, with underscores.
    """
    checked = cast(Options, checked_options(options, declared(PredictOptions)))
    runtime = start_runtime(checked)
    probe = open_probe(run)
    path = None if out is None else Path(out)
    if isinstance(probe, MapProbe):
        path = require_folder_for_maps(path)
    elif path is not None:
        _require_table_file(path)

    grouping = probe.config.grouping or {}
    items = _read_items(inputs, checked, grouping)
    takes_video = getattr(probe.config, "frames", None) is not None
    if takes_video != ("video" in items.rows.features):
        trained_on = "videos" if takes_video else "images"
        raise InputError(f"This probe was trained on {trained_on}, and {items.ids[0]} is not one. Give {trained_on}.")

    original_device = probe.device
    try:
        probe.to(runtime.device)
        if isinstance(probe, MapProbe):
            return write_maps(probe, items, cast(Path, path))
        table = _table_of(cast(VectorProbe, probe), items, runtime, in_bags=bool(grouping.get("bags")))
    finally:
        probe.to(original_device)
    if path is not None:
        runtime.processes.on_main(lambda: replace_own_file(path, table_as_csv(table), _looks_like_ours))
    return table


def _read_items(inputs: object, options: Options, grouping: Mapping[str, Any]) -> NewItems:
    """Bags are found as in the run, unless the options say otherwise."""
    stated: dict[str, Any] = {name: options.get(name) for name in ("columns", "group_pattern", "cache_dir")}
    has_own_rule = stated["group_pattern"] or "group" in (stated["columns"] or {})
    if grouping.get("bags") and not has_own_rule:
        stated["group_pattern"] = grouping["pattern"]
        if grouping["columns"]:
            stated["columns"] = {**(stated["columns"] or {}), "group": grouping["columns"]}
    reading = cast(DatasetOptions, {name: value for name, value in stated.items() if value})
    return read_new_items(inputs, reading, needs_bags=bool(grouping.get("bags")))


def _table_of(probe: VectorProbe, items: NewItems, runtime: Runtime, *, in_bags: bool) -> pd.DataFrame:
    config = probe.config
    features = _extract(probe, items, runtime)
    ids, groups = items.ids, items.groups
    if in_bags:
        names, bag_of_item = np.unique(np.array(groups), return_inverse=True)
        ids = groups = names.tolist()
        bags = [Rows(features, rows) for rows in members_of(bag_of_item, len(names))]
        features = Rows(WholeBags(bags) if isinstance(probe, BagProbe) else mean_features(bags), np.arange(len(bags)))

    [kind] = [kind for kind, problem_type in PROBLEM_TYPES.items() if problem_type == _problem_type(config)]
    class_names = [config.id2label[label] for label in range(config.num_labels)]
    outputs = _head_outputs(probe, features)
    return prediction_table(kind, class_names, ids, groups, outputs, config.gives_probabilities, config.tag_threshold)


def _problem_type(config: Any) -> str | None:
    return None if config.problem_type == "single_label_classification" else config.problem_type


def _extract(probe: VectorProbe, items: NewItems, runtime: Runtime) -> Rows:
    """The features go through the cache as a run's do, so that items which it holds are not encoded again."""
    config = probe.config
    layer = config.heads[probe.selected_index]["layer"]
    readout = Readout((layer,), TOKENS if isinstance(probe, AttentiveProbe) else config.pooling, config.last_blocks)
    facts = DatasetFacts("the inputs", columns=(media_column(items.rows.features),))
    facts = replace(probe.with_saved_camera(facts), pixels=probe.encoder.preprocessing.pixels)
    reader = reader_for(probe.encoder, facts, config.frames, config.clips, runtime.cache_dir)
    with runtime.hosting(probe.encoder):
        return Extractor(probe.encoder, readout, reader, runtime).extract(items.rows, "the inputs")[layer]


@torch.no_grad()
def _head_outputs(probe: VectorProbe, features: Rows) -> np.ndarray:
    head = probe.heads[probe.selected_index]
    if isinstance(probe, BagProbe):
        return bag_logits(head, features)
    outputs = []
    for start in range(0, len(features), _ROWS_AT_ONCE):
        block = torch.as_tensor(features[start : start + _ROWS_AT_ONCE], dtype=torch.float32, device=probe.device)
        outputs.append(head(block).cpu().numpy())
    return np.concatenate(outputs)


def _require_table_file(path: Path) -> None:
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise InputError(f"--out {os.fspath(path)}: this probe gives a table. Name a file that ends in .csv.")
    require_output_folder(path.parent)
    require_replaceable(path, _looks_like_ours)


def _looks_like_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(64).startswith(b"id,group,prediction,confidence")
