"""Reads a suite file: its encoders, its datasets or tasks, and their options, each checked at its line."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from cmc_eval.core.options.option import flag
from cmc_eval.core.suite_spec import (
    FREE_OPTIONS,
    OPTIONS_OF_ONE_MACHINE,
    OPTIONS_OF_WEIGHTS,
    ZERO_SHOT,
    BenchmarkName,
    ListedDataset,
    ListedEncoder,
    SuiteSpec,
    command_asked_by,
    default_name,
    folder_name,
)
from cmc_eval.core.typed_paths import TypedPath
from cmc_eval.engine.run_options import check_options, known_options, options_of
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.suites.suite_pins import read_published, take_data_pins, take_encoder_pins
from cmc_eval.suites.suite_values import existing_path, read_dataset, read_encoder, read_options
from cmc_eval.suites.yaml_node import Node

_SECTIONS = ("name", "version", "encoders", "datasets", "tasks", "options")

Listed = TypeVar("Listed", ListedEncoder, ListedDataset)


def read_suite(file: Path, *, is_typed: bool = True, with_encoders: bool = True) -> SuiteSpec:
    """A dataset that cannot be found gets a `fault`, as the command line may still say where it is.

    Args:
        is_typed: Whether the user typed the file's path, and did not name an installed suite.
        with_encoders: False where others are given in their place.
    """
    root = Node.read(file, known_options(), frozenset(file.parts if is_typed else ()))
    sections = _read_sections(root)
    benchmark = _read_benchmark_name(sections)
    has_options = "options" in sections and not sections["options"].is_empty
    shared = read_options(sections["options"].mapping()) if has_options else {}

    encoders: list[tuple[Node, ListedEncoder]] = []
    if with_encoders and "encoders" in sections:
        encoders = _read_list(sections["encoders"], "encoder", _read_encoder)
    if with_encoders and not encoders and benchmark is None:
        raise InputError(f"{file} lists no encoders. Add `encoders:` and a `- NAME` for each, or give --encoder.")
    datasets = _read_list(sections["datasets"], "dataset", _read_dataset) if "datasets" in sections else []
    if not datasets:
        raise InputError(f"{file} lists no datasets. Add `datasets:` and, below it, a `- NAME` for each.")

    if benchmark is None:
        _refuse_parts_of_benchmarks(datasets)
    else:
        datasets = [(node, _as_task(node, dataset, shared)) for node, dataset in datasets]
        shared = {}
        for node, encoder in encoders:
            with node.locating_errors():
                require_free_options(encoder.options, benchmark)
    for node, dataset in datasets:
        for _, encoder in encoders:
            with node.locating_errors():
                check_together(encoder, dataset, shared)
    return SuiteSpec(
        tuple(listed for _, listed in encoders), tuple(listed for _, listed in datasets), shared, benchmark
    )


def require_free_options(options: Mapping[str, object], benchmark: BenchmarkName) -> None:
    for key in options:
        if key not in FREE_OPTIONS:
            raise InputError(
                f"{flag(key)} would change the protocol of {benchmark}, so its scores could not stand beside others'. "
                "Leave it out, or use `cmc-eval probe`."
            )


def check_together(encoder: ListedEncoder, dataset: ListedDataset, shared: Mapping[str, object]) -> None:
    for key, value in encoder.options.items():
        if dataset.options.get(key, value) != value:
            raise InputError(f"{dataset.name} and {encoder.name} both set {key}, differently. Set it on one.")
    options = {**shared, **encoder.options, **dataset.options}
    if options.get("protocol") != ZERO_SHOT:
        try:
            check_options("probe", {key: value for key, value in options.items() if key in options_of("probe")})
        except InputError as error:
            raise InputError(f"with {encoder.name}, {error}") from None


def _read_sections(root: Node) -> dict[str, Node]:
    sections = root.mapping()
    for key, node in sections.items():
        if key in known_options():
            raise node.error(f"{key} is an option. Indent it under `options:`, an encoder or a dataset.")
        if key not in _SECTIONS:
            raise node.error(unknown_name("section", key, _SECTIONS))
    if "tasks" in sections:
        if "datasets" in sections:
            raise sections["tasks"].error("`tasks` is another word for `datasets`. Keep one list.")
        sections["datasets"] = sections.pop("tasks")
    return sections


def _read_benchmark_name(sections: Mapping[str, Node]) -> BenchmarkName | None:
    for key, other_key in (("name", "version"), ("version", "name")):
        if key in sections and other_key not in sections:
            raise sections[key].error(f"a benchmark has a name and a version. Add `{other_key}:`, or remove this line.")
    return BenchmarkName(sections["name"].text(), sections["version"].text()) if "name" in sections else None


def _read_list(section: Node, kind: str, read: Callable[[dict[str, Node]], Listed]) -> list[tuple[Node, Listed]]:
    """`kind` is "encoder" or "dataset"."""
    by_folder: dict[str, tuple[Node, Listed]] = {}
    for node in section.items():
        keys = node.mapping() if node.is_mapping else {kind: node}
        if kind not in keys:
            raise node.error(f"this entry names no {kind}. Begin it with `- {kind}: NAME`.")
        listed = read(keys)
        folder = folder_name(listed.name).casefold()
        if folder in by_folder:
            raise node.error(f"two {kind}s are called {listed.name!r}. Give each a `name:` of its own.")
        by_folder[folder] = (node, listed)
    return list(by_folder.values())


def _read_encoder(keys: dict[str, Node]) -> ListedEncoder:
    source = keys.pop("encoder")
    given_name = keys.pop("name", None)
    pins = take_encoder_pins(keys)
    options = read_options(keys)
    name = given_name.text() if given_name else default_name(source.text(), options)
    return ListedEncoder(read_encoder(source), name, options, pins)


def _read_dataset(keys: dict[str, Node]) -> ListedDataset:
    source = keys.pop("dataset")
    given_name = keys.pop("name", None)
    data_dir = keys.pop("data_dir", None)
    copy = keys.pop("copy", None)
    published = tuple(map(read_published, keys.pop("published").items())) if "published" in keys else ()
    pins = take_data_pins(keys)
    options = read_options(keys)
    name = given_name.text() if given_name else default_name(source.text(), options)
    listed = ListedDataset(None, name, options, pins, published=published)
    try:
        listed = replace(listed, source=read_dataset(source))
        if data_dir is not None:
            listed = replace(listed, options=options | read_options({"data_dir": data_dir}))
        return listed if copy is None else replace(listed, copy=existing_path(copy))
    except InputError as error:
        return replace(listed, fault=str(error))


def _refuse_parts_of_benchmarks(datasets: list[tuple[Node, ListedDataset]]) -> None:
    for node, dataset in datasets:
        if dataset.published:
            raise node.error("only a benchmark has published scores. Give the file a `name:` and a `version:`.")


def _as_task(node: Node, dataset: ListedDataset, shared: Mapping[str, object]) -> ListedDataset:
    """Return the dataset with all of its options, which must suit it whatever the encoder is."""
    options = {**shared, **dataset.options}
    if "revision" in options:
        raise node.error("`revision` is an encoder's. Write `dataset_revision`.")
    command = command_asked_by(options)
    for key in options:
        if key in (*OPTIONS_OF_WEIGHTS, *OPTIONS_OF_ONE_MACHINE):
            raise node.error(f"{key} belongs to an encoder or a machine, and a task must suit any. Remove it.")
        if key != "protocol" and key not in options_of(command):
            raise node.error(f"{dataset.name} is scored by {command}, which has no {key}. Set it on other tasks alone.")
    with node.locating_errors():
        check_options(command, {key: value for key, value in options.items() if key in options_of(command)})

    task = replace(dataset, options=options)
    if is_on_hub(task) and "dataset_revision" not in options and not task.pins.fingerprints:
        cause = f"{task.source} is no path from here, and on the Hub it may change. Give its `dataset_revision`."
        return replace(task, fault=str(node.error(cause)))
    return task


def is_on_hub(dataset: ListedDataset) -> bool:
    return isinstance(dataset.source, str) and not isinstance(dataset.source, TypedPath) and "/" in dataset.source
