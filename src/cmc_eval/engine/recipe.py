"""The suite of one run that makes that run again, on any machine."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from cmc_eval.core.options.option import Option
from cmc_eval.core.plugins import is_plugin
from cmc_eval.core.suite_spec import (
    FREE_OPTIONS,
    OPTIONS_OF_ONE_MACHINE,
    ZERO_SHOT,
    DataPins,
    ListedDataset,
    ListedEncoder,
    SuiteSpec,
    Unnamed,
    default_name,
)
from cmc_eval.core.typed_paths import RANDOM, TypedPath
from cmc_eval.data.load import NAMES
from cmc_eval.encoders.spec import format_model_args, read_model_args
from cmc_eval.engine.pins import encoder_pins_of, fingerprints_of, has_pinned_content, sizes_of
from cmc_eval.engine.run import Run
from cmc_eval.engine.run_options import options_of
from cmc_eval.features.precomputed import PRECOMPUTED
from cmc_eval.methods.prompts import read_entries, read_templates


def recipe_of(run: Run) -> SuiteSpec:
    """In a distributed job, every process must call this."""
    command = run.entries[1].command
    known = options_of(command)
    options = {
        name: _as_in_a_file(run, name, known[name], value)
        for name, value in run.given_options.items()
        if name not in OPTIONS_OF_ONE_MACHINE
    }
    if command == "retrieve":
        options["protocol"] = ZERO_SHOT
    dataset = _listed_dataset(run, {name: value for name, value in options.items() if name not in FREE_OPTIONS})
    encoder = _listed_encoder(run, {name: value for name, value in options.items() if name in FREE_OPTIONS})
    return SuiteSpec((encoder,), (dataset,), benchmark=run.suite_entry.benchmark if run.suite_entry else None)


def _listed_dataset(run: Run, options: dict[str, object]) -> ListedDataset:
    entry = run.suite_entry
    if entry is None:
        name = default_name(run.data.facts.name, options)
        listed = ListedDataset(_dataset_source(run.dataset_source, "dataset"), name, options)
    elif entry.benchmark is None:
        listed = replace(entry.dataset, options=options)
    else:
        listed = entry.dataset  # as it is defined

    is_from_hub = run.data.facts.revision and not isinstance(listed.source, TypedPath | Unnamed)
    if is_from_hub and not (entry and entry.benchmark) and not is_plugin("datasets", listed.source):
        listed = replace(listed, options={**listed.options, "dataset_revision": run.data.facts.revision})
    decoded = listed.pins.fingerprints
    stored = {} if has_pinned_content(run, listed.pins) else fingerprints_of(run, decoded=False)
    return replace(listed, pins=DataPins(sizes_of(run), decoded, stored))


def _listed_encoder(run: Run, options: dict[str, object]) -> ListedEncoder:
    record = run.features.encoder_record
    source = _encoder_source(run.encoder_source)
    pins = encoder_pins_of(run)
    if run.features.request is not None:
        options["precision"] = run.runtime.precision  # as `auto` is another on other devices
        # timm looks a name up itself, unless it is given a revision.
        follows_revision = run.features.request.encoder.backbone.library != "timm" or "revision" in options
        is_on_hub = not isinstance(source, TypedPath | Unnamed) and not is_plugin("encoders", source)
        if (
            is_on_hub
            and follows_revision
            and record.get("revision")
            and ("weights" in options or "adapter" not in record)
        ):
            options["revision"] = record["revision"]
            if "weights" not in options and "seed" not in record:
                # A commit fixes the weights, whatever a later transformers calls them.
                pins = replace(pins, weights_fingerprints=())
    name = run.suite_entry.encoder.name if run.suite_entry else default_name(record["id"], options)
    return ListedEncoder(source, name, options, pins)


def _encoder_source(given: object) -> object:
    if isinstance(given, TypedPath):
        return given
    if not isinstance(given, str | os.PathLike):
        return Unnamed("encoder")
    name = os.fspath(given)
    if name == PRECOMPUTED or not os.path.isdir(name.removeprefix(RANDOM)):  # noqa: PTH112 - Path raises on long names
        return name
    path = TypedPath.from_argument(name.removeprefix(RANDOM))
    return path.with_random_weights() if name.startswith(RANDOM) else path


def _dataset_source(given: object, variable: str) -> object:
    if not isinstance(given, str | os.PathLike):
        return Unnamed(variable)
    if given in NAMES or not Path(given).expanduser().exists():
        return os.fspath(given)
    return TypedPath.from_argument(given)


def _as_in_a_file(run: Run, name: str, option: Option, value: Any) -> object:
    """Return an option's value in a form that a suite file reads as the same."""
    if name in ("target", "protocol"):
        return value if isinstance(value, str) else Unnamed(name)
    if name == "scores":
        listed = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
        return [score if isinstance(score, str) else Unnamed(f"score_{score.key}") for score in listed]
    if name == "test_sets":
        return {key: _dataset_source(source, f"test_set_{key}") for key, source in value.items()}
    if name == "templates":
        return read_templates(value, run.data.facts.name)
    if name == "class_names":
        return read_entries(value, name, run.data.facts.name)
    if name == "model_args":
        return format_model_args(read_model_args(value))
    if name == "group_pattern":
        return _with_flags_inside(value)
    if option.kind is Path:
        return TypedPath.from_argument(value)

    checked = cast(Mapping[str, Any], run.options)[name]
    if name == "columns":
        return {role: [names] if isinstance(names, str) else list(names or ["none"]) for role, names in checked.items()}
    return np.asarray(checked).tolist()


def _with_flags_inside(pattern: str | re.Pattern[str]) -> str:
    if isinstance(pattern, str):
        return pattern
    flags = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
    letters = "".join(letter for letter, flag in flags.items() if pattern.flags & flag)
    return f"(?{letters}){pattern.pattern}" if letters else pattern.pattern
