"""The first step: loads a run's dataset and its further test sets."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from datasets import Dataset, DatasetDict

from cmc_eval.core.options.groups import Columns, EncoderOptions, Options
from cmc_eval.core.options.option import declared, refuse
from cmc_eval.core.options.pixels import PIXEL_OPTIONS
from cmc_eval.data.facts import DatasetFacts, attach_facts, describe
from cmc_eval.data.groups import UnmatchedPatternError
from cmc_eval.data.load import DatasetSource, as_dataset, official_splits
from cmc_eval.data.pixel_ranges import check_further_set
from cmc_eval.data.request import RAW_TARGET, AbsentColumnError, ReadOptions, stated_columns
from cmc_eval.engine.built_in import TARGETS, TargetEntry
from cmc_eval.errors import InputError
from cmc_eval.features.camera import read_camera
from cmc_eval.features.precomputed import PRECOMPUTED, Precomputed
from cmc_eval.findings import info, report

_OPTIONS_FOR_TEST_SETS = ("cache_dir", "target", "num_labels", "ignore_index", "group_pattern", "transform")
_OPTIONS_THAT_NEED_AN_ENCODER = (
    *declared(EncoderOptions),
    *("pooling", "last_blocks", "frames", "clips", "all_splits", "config", "data_dir", "layout", *PIXEL_OPTIONS),
    *("storage", "eager", "transform", "dataset_revision"),
)


@dataclass(frozen=True)
class LoadedData:
    datasets: list[DatasetDict]  # one, or with `--all-splits` one for each official split
    test_sets: dict[str, DatasetDict]  # the further ones, by name
    facts: DatasetFacts
    arrays: Precomputed | None  # the features, where they come in place of an encoder


def load_data(
    dataset: DatasetSource, options: Options, target: TargetEntry | None = None, *, is_precomputed: bool = False
) -> LoadedData:
    """`target` is the one that the user stated, which can settle how the data is read."""
    arrays = None
    if is_precomputed:
        refuse(options, _OPTIONS_THAT_NEED_AN_ENCODER, "to precomputed features")
        arrays = Precomputed(_folder(dataset))
    if target is not None:
        options = _options_for_reading(options, target)
    options = cast(Options, {**options, "keeps_ids": True})

    loaded = official_splits(dataset, options) if options.get("all_splits") else [_load(dataset, options, arrays)]
    test_sets = {}
    for name, source in (options.get("test_sets") or {}).items():
        test_sets[name] = _load_test_set(name, source, options, arrays, describe(loaded[0]))
    if target is not None:
        loaded = [_with_targets_column(data, target) for data in loaded]
        test_sets = {name: _with_targets_column(data, target) for name, data in test_sets.items()}

    facts = describe(loaded[0])
    if "depth" not in facts.columns:
        refuse(options, ["intrinsics"], f"to {facts.name}, which has no depth")
    camera = options.get("intrinsics")
    if camera:
        for data in loaded:
            attach_facts(data, replace(describe(data), intrinsics=read_camera(camera)))
    return LoadedData(loaded, test_sets, describe(loaded[0]), arrays)


def _options_for_reading(options: Options, target: TargetEntry) -> Options:
    """Return the options in the loaders' terms, which know only the built-in targets."""
    if target in TARGETS:
        return options
    for built_in in TARGETS:
        if built_in.column == target.column:
            return options | {"target": built_in.name}
    # A column of the target's own is read as it is. `--columns` may say what the dataset calls it.
    columns = dict(cast(Columns, options.get("columns") or {}))
    columns[RAW_TARGET] = columns.pop(target.column, target.column)
    return options | {"target": None, "columns": columns}


def _with_targets_column(data: DatasetDict, target: TargetEntry) -> DatasetDict:
    if RAW_TARGET in describe(data).columns:
        return data.rename_column(RAW_TARGET, target.column)
    return data


def _load(dataset: DatasetSource, options: Options, arrays: Precomputed | None) -> DatasetDict:
    if arrays is None:
        return as_dataset(dataset, options)
    return arrays.load(_folder(dataset), ReadOptions.of(options))


def _load_test_set(
    name: str, source: object, options: Options, arrays: Precomputed | None, main: DatasetFacts
) -> DatasetDict:
    """Of the options for the run's own dataset, those on what is predicted apply, and the columns that it has."""
    shared = {key: value for key, value in options.items() if key in _OPTIONS_FOR_TEST_SETS}
    if arrays is None:
        stated = {"bands": main.pixels.bands, "value_range": main.stated_value_range}
        shared |= {key: value for key, value in stated.items() if value is not None}
    dataset = cast(DatasetSource, {"test": source} if isinstance(source, Dataset) else source)
    columns = stated_columns(cast(Columns, options.get("columns") or {}))
    while True:
        try:
            data = _load(dataset, cast(Options, shared | {"columns": columns or None}), arrays)
            check_further_set(describe(data), main)
            return data
        except UnmatchedPatternError:
            del shared["group_pattern"]
            message = f"The names in the test set {name} do not match --group-pattern, so it is read without that."
        except InputError as error:
            roles = _roles_of_absent_column(error, columns)
            if not roles:
                raise InputError(f"--test-set {name}: {error}") from error
            columns = {role: names for role, names in columns.items() if role not in roles}
            absent = cast(AbsentColumnError, error).column
            message = f"The test set {name} has no column {absent!r}, so it is read without --columns {roles[0]}."
        report(info("test_set_lacks_column", message))


def _roles_of_absent_column(error: InputError, columns: Mapping[str, list[str]]) -> list[str]:
    """Return the stated roles that a test set could do without, so as to mend this error."""
    if not isinstance(error, AbsentColumnError):
        return []
    return [role for role, names in columns.items() if error.column in names and role != RAW_TARGET]


def _folder(dataset: DatasetSource) -> Path:
    if not isinstance(dataset, str | os.PathLike):
        raise InputError(f"dataset: {PRECOMPUTED} features come in a folder, got a {type(dataset).__name__}.")
    return Path(dataset).expanduser()
