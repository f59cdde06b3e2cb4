"""From the tables of targets and methods: the options of a command, and the two rows that a run uses."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import cast

from cmc_eval.core.options import groups
from cmc_eval.core.options.option import Option, checked_options, declared, refuse
from cmc_eval.errors import InputError
from cmc_eval.methods.table import METHODS, MethodRow
from cmc_eval.targets.table import TARGETS, TargetRow

_SHARED = (groups.EncoderOptions, groups.DatasetOptions, groups.MachineOptions, groups.VideoOptions)
_OWN: dict[str, tuple[type, ...]] = {
    "probe": (groups.FittingOptions, groups.CameraOptions),
    "retrieve": (groups.ScoredSplitOptions,),
}


def option_groups(command: str) -> dict[type, dict[str, Option]]:
    methods = [row for row in METHODS if row.command == command]
    targets = [row for row in TARGETS if any(row.name in method.targets for method in methods)]
    choices = {
        "target": [row.name for row in targets],
        "protocol": list(dict.fromkeys(row.protocol for row in methods if row.protocol)),
    }
    return {
        group: {name: replace(each, choices=choices.get(name, each.choices)) for name, each in declared(group).items()}
        for group in (*_SHARED, *_OWN[command], *_groups_of([*methods, *targets]))
    }


def options_of(command: str) -> dict[str, Option]:
    return {name: option for group in option_groups(command).values() for name, option in group.items()}


def check_options(command: str, values: Mapping[str, object]) -> groups.Options:
    """All that can be told without the dataset."""
    options = cast(groups.Options, checked_options(values, options_of(command)))
    _check_combination(options)
    if named := [row for row in METHODS if row.protocol and row.protocol == options.get("protocol")]:
        _refuse_others(options, METHODS, named, f"to {named[0].title}")
    return options


def _check_combination(options: groups.Options) -> None:
    if "folds" in options:
        refuse(options, ("shots", "fractions", "all_splits", "test_sets", "overlap"), "with --folds")
    if "shots" in options or options.get("protocol") == "mieb":
        refuse(options, ("fractions", "folds", "select"), "to a few-shot run, which sees only its shots")
    if (largest := max(cast(list[float], options.get("fractions") or [0]))) > 1:
        raise InputError(f"--fractions are shares from 0 to 1, such as 0.01 for 1%; got {largest:g}.")
    sets = options.get("test_sets", {})
    if not isinstance(sets, Mapping) or not all(isinstance(name, str) and name.strip() for name in sets):
        raise InputError("test_sets: expected a dict of datasets by name, such as {'shifted': 'path/to/folder'}.")


def default_target(columns: Collection[str]) -> TargetRow:
    """With no target's column at all, it is the labels that are found missing."""
    return next((row for row in TARGETS if row.column in columns), next(row for row in TARGETS if row.name == "class"))


def choose_rows(
    command: str, options: groups.Options, dataset: str, columns: Collection[str]
) -> tuple[TargetRow, MethodRow]:
    target = next((row for row in TARGETS if row.name == options.get("target")), default_target(columns))
    if "target" in options and not any(column in columns for column in (target.column, *target.on_request)):
        has = " and ".join(row.holds for row in TARGETS if row.column in columns) or "no target"
        raise InputError(
            f"--target {target.name} needs {target.holds}, and {dataset} has none; it has {has}. Leave it out."
        )
    able = [row for row in METHODS if target.name in row.targets]
    if not (fitting := [row for row in able if row.command == command]):
        raise InputError(
            f"{dataset} has {target.holds}, which {command} cannot score. Use `cmc-eval {able[0].command}`."
        )
    method = next((row for row in fitting if options.get("protocol") in (None, row.protocol)), None)
    if method is None:
        others = "".join(f", or give {row.protocol}" for row in fitting if row.protocol)
        raise InputError(f"--protocol does not apply to {target.holds} as {options['protocol']}. Leave it out{others}.")
    _refuse_others(options, TARGETS, [target], f"to {dataset}, whose {target.holds} are predicted")
    _refuse_others(options, METHODS, [method], f"to {method.title}")
    if target.name == "none":
        refuse(options, ("shots", "seeds", "fractions", "folds", "test_sets", "overlap"), "where nothing is trained")
    if "video" not in columns:
        refuse(options, ("frames", "clips"), f"to {dataset}, which holds no video")
    return target, method


def _groups_of(rows: Iterable[TargetRow | MethodRow]) -> list[type]:
    return [group for row in rows for group in row.options]


def _refuse_others(
    options: groups.Options, table: Iterable[TargetRow | MethodRow], used: Iterable[TargetRow | MethodRow], reason: str
) -> None:
    taken = _groups_of(used)
    refuse(options, (name for group in _groups_of(table) if group not in taken for name in declared(group)), reason)
