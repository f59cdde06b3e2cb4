"""Applies to a suite what its command says: which encoders, which tasks, where the data is, and on what machine."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from cmc_eval.core.options.groups import PathLike
from cmc_eval.core.options.option import checked_options, flag
from cmc_eval.core.suite_spec import (
    FREE_OPTIONS,
    OPTIONS_OF_WEIGHTS,
    ListedDataset,
    ListedEncoder,
    SuiteSpec,
    default_name,
    folder_name,
)
from cmc_eval.core.typed_paths import TypedPath
from cmc_eval.data.sources.official.catalog import OFFICIAL
from cmc_eval.engine.run_options import known_options
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.suites.suite_file import check_together, is_on_hub, require_free_options


def with_tasks(spec: SuiteSpec, only: str | Sequence[str] | None, data: Mapping[str, PathLike]) -> SuiteSpec:
    """Return the suite with those of its datasets that are asked for, each read from the copy that is given."""
    datasets = {dataset.name: dataset for dataset in spec.datasets}
    if only is not None:
        asked = [name.strip() for name in only.split(",")] if isinstance(only, str) else list(only)
        kept = [_task_name(name, datasets) for name in asked or [""]]
        datasets = {name: dataset for name, dataset in datasets.items() if name in kept}
    for given_name, path in data.items():
        name = _task_name(given_name, [dataset.name for dataset in spec.datasets])
        if name not in datasets:
            raise InputError(f"--data gives a copy for {name}, which --only leaves out. Add it there.")
        datasets[name] = _with_copy(datasets[name], path)

    for dataset in datasets.values():
        # With nothing fixed, it is a slip in the user's own file, which is best mended before any long run.
        if dataset.fault and spec.benchmark is None and not dataset.pins:
            raise InputError(dataset.fault)
    return replace(spec, datasets=tuple(datasets.values()))


def with_encoders(spec: SuiteSpec, given: object, values: Mapping[str, object]) -> SuiteSpec:
    """Return the suite with the `given` encoders in place of its own, and with the command's options."""
    if "encoders" in values:
        raise unknown_name("option", "encoders", ["encoder"])
    options = checked_options(values, known_options())
    _require_free(spec, options)
    if "weights" in options:
        options["weights"] = TypedPath.from_argument(cast(PathLike, options["weights"]))
    listed = spec.encoders if given is None else _listed_encoders(given, options)
    if not listed:
        raise InputError("There is no encoder to run. Give --encoder, once for each.")
    for key in options:
        if key in OPTIONS_OF_WEIGHTS and len(listed) > 1:
            raise InputError(f"{flag(key)} describes one encoder, and there are {len(listed)}. Run them in turn.")

    encoders = tuple(replace(encoder, options={**encoder.options, **options}) for encoder in listed)
    for encoder in encoders:
        for dataset in spec.datasets:
            check_together(encoder, dataset, spec.options)
    return replace(spec, encoders=encoders)


def _task_name(given: str, names: Iterable[str]) -> str:
    by_folded_name = {name.casefold(): name for name in names}
    if given.casefold() not in by_folded_name:
        raise unknown_name("task", given, by_folded_name.values())
    return by_folded_name[given.casefold()]


def _with_copy(dataset: ListedDataset, given: PathLike) -> ListedDataset:
    path = TypedPath.from_argument(given)
    fault = None if Path(path).exists() else f"--data {dataset.name}={os.fspath(given)} does not exist. Correct it."
    dataset = replace(dataset, fault=fault)
    if dataset.source in OFFICIAL:
        return replace(dataset, options={**dataset.options, "data_dir": path})
    return replace(dataset, copy=path) if is_on_hub(dataset) else replace(dataset, source=path)


def _require_free(spec: SuiteSpec, options: Mapping[str, object]) -> None:
    if spec.benchmark is not None:
        require_free_options(options, spec.benchmark)
    for key in options:
        if key not in FREE_OPTIONS:
            raise InputError(f"{flag(key)} is part of the suite's protocol. Write it in the file, under `options:`.")


def _listed_encoders(given: object, options: Mapping[str, object]) -> tuple[ListedEncoder, ...]:
    if isinstance(given, Mapping):
        encoders = [ListedEncoder(source, str(name)) for name, source in given.items()]
    else:
        sources = list(given) if isinstance(given, list | tuple) else [given]
        names = [default_name(_name_of(source), options) for source in sources]
        # Two owners' models may share a name, and so may the last folders of two trainings.
        encoders = [
            ListedEncoder(source, name if names.count(name) == 1 else _with_owner(_name_of(source), name))
            for source, name in zip(sources, names, strict=True)
        ]
    folders = [folder_name(encoder.name).casefold() for encoder in encoders]
    for encoder, folder in zip(encoders, folders, strict=True):
        if folders.count(folder) > 1:
            raise InputError(f"Two encoders are called {encoder.name!r}. Give each once.")
    return tuple(encoders)


def _name_of(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if not hasattr(source, "origin"):
        raise InputError(f"encoder: expected names, folders or FrozenEncoders, got a {type(source).__name__}.")
    return str(source.origin["id"])


def _with_owner(source: str, name: str) -> str:
    return f"{Path(source).parent.name} {name}".strip()
