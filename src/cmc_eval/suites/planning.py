"""From a suite's entry to its run: by which command, on which copy of the data, and with which options."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from cmc_eval.core.options.groups import Options
from cmc_eval.core.suite_spec import ZERO_SHOT, SuiteEntry, command_asked_by
from cmc_eval.data.facts import describe
from cmc_eval.data.load import DatasetSource, as_dataset
from cmc_eval.encoders.backbone import NoTextTowerError
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.image_text import ImageTextEncoder
from cmc_eval.engine.built_in import TARGETS
from cmc_eval.engine.choice import commands_for, default_target
from cmc_eval.engine.encoder_loading import EncoderSource, load_encoder
from cmc_eval.engine.run_options import options_of
from cmc_eval.errors import InputError
from cmc_eval.features.precomputed import PRECOMPUTED
from cmc_eval.findings import Finding, caveat, collecting, info, report
from cmc_eval.suites.batch import PlannedRun

# Whoever states one of these expects other items, another target or other features than the run has without it.
_CHANGE_WHAT_IS_SCORED = ("split", "target", "pooling", "last_blocks", "clips", "folds", "all_splits", "test_sets")
_OPTIONS_OF_THE_HUB = ("config", "dataset_revision")


def plan_run(entry: SuiteEntry, folder: Path) -> PlannedRun:
    if entry.dataset.fault:
        raise InputError(f"{entry.dataset.fault} Or give --data {shlex.quote(entry.dataset.name)}=PATH.")
    dataset = cast(DatasetSource, entry.dataset.copy or entry.dataset.source)
    stated = dict(entry.options)
    if entry.dataset.copy:
        stated = {key: value for key, value in stated.items() if key not in _OPTIONS_OF_THE_HUB}
    command = _command_for(entry, dataset, stated)
    options = {key: value for key, value in stated.items() if key in options_of(command)}
    findings = _findings_on_unused(unused_options(entry, command), command)
    for finding in findings:
        report(replace(finding, message=f"{entry}: {finding.message}"))
    encoder = cast(EncoderSource, entry.encoder.source)
    return PlannedRun(str(entry), folder, encoder, dataset, options, command, findings, entry)


def unused_options(entry: SuiteEntry, command: str) -> list[str]:
    return [key for key, value in entry.options.items() if key not in options_of(command) and value != ZERO_SHOT]


def needs_text_tower(entry: SuiteEntry) -> bool:
    return entry.options.get("protocol") == ZERO_SHOT


def has_text_tower(entries: Sequence[SuiteEntry]) -> bool:
    """Load the one encoder of these entries, so that a wrong name shows before any dataset is fetched."""
    entry = next(filter(needs_text_tower, entries), entries[0])
    encoder_class = ImageTextEncoder if needs_text_tower(entry) else FrozenEncoder
    try:
        with collecting([]):
            load_encoder(cast(EncoderSource, entry.encoder.source), cast(Options, entry.options), encoder_class)
    except NoTextTowerError:
        return False
    return encoder_class is ImageTextEncoder


def _command_for(entry: SuiteEntry, dataset: DatasetSource, options: Mapping[str, object]) -> str:
    """Return `probe`, unless the suite asks for zero-shot or the dataset has nothing that a probe could learn."""
    asked = command_asked_by(entry.options)
    has_plugin_target = options.get("target") not in (None, *(target.name for target in TARGETS))
    if entry.benchmark or options.get("all_splits") or entry.encoder.source == PRECOMPUTED or has_plugin_target:
        return asked
    columns = describe(as_dataset(dataset, cast(Options, options))).columns
    commands = commands_for(default_target(columns))
    return asked if asked in commands else commands[0]


def _findings_on_unused(unused: Sequence[str], command: str) -> list[Finding]:
    """A suite's options are shared, so `probe` is given those of `retrieve`, and the reverse."""
    doing = "trains a probe" if command == "probe" else "trains no probe"
    findings = []
    for key in unused:
        message = f"This run {doing}, so it does not use the suite's {key}."
        if key in _CHANGE_WHAT_IS_SCORED:
            findings.append(caveat("option_not_applied", message))
        else:
            findings.append(info("option_not_needed", message))
    return findings
