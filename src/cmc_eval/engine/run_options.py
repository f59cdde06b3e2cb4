"""The options that `probe` and `retrieve` take, and the checks that need no dataset."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import cast

from cmc_eval.core.options import groups
from cmc_eval.core.options.option import Option, checked_options, declared, refuse
from cmc_eval.engine.built_in import METHODS, MethodEntry, TargetEntry, protocol_names, targets_of
from cmc_eval.engine.lookup import find_methods, find_scores, find_target
from cmc_eval.errors import InputError

_SHARED_GROUPS = (groups.EncoderOptions, groups.DatasetOptions, groups.MachineOptions, groups.VideoOptions)
_GROUPS_OF_COMMAND: dict[str, tuple[type, ...]] = {
    "probe": (groups.FittingOptions, groups.ScoreOptions, groups.CameraOptions),
    "retrieve": (groups.ScoredSplitOptions, groups.ScoreOptions),
}

Entries = Iterable[TargetEntry | MethodEntry]


def option_groups(command: str) -> dict[type, dict[str, Option]]:
    methods = [method for method in METHODS if method.command == command]
    targets = targets_of(command)
    all_groups = (*_SHARED_GROUPS, *_GROUPS_OF_COMMAND[command], *_groups_of([*methods, *targets]))
    options_by_group = {group: dict(declared(group)) for group in all_groups}

    names = {"target": [target.name for target in targets], "protocol": protocol_names(command)}
    for options in options_by_group.values():
        for key in names.keys() & options.keys():
            help_text = f"{', '.join(names[key])}, or a plugin; {options[key].help}"
            options[key] = replace(options[key], help=help_text)
    return options_by_group


def options_of(command: str) -> dict[str, Option]:
    return {name: option for group in option_groups(command).values() for name, option in group.items()}


def known_options() -> dict[str, Option]:
    """Return those of both commands, as a suite takes them."""
    return options_of("retrieve") | options_of("probe")


def check_options(command: str, values: Mapping[str, object]) -> groups.Options:
    """Return the options that are not at their defaults. Their `scores` are then `Score`s."""
    options = cast(groups.Options, checked_options(values, options_of(command)))
    if "target" in options:
        find_target(options["target"])
    methods = find_methods(options["protocol"]) if "protocol" in options else []
    if "scores" in options:
        options["scores"] = find_scores(options["scores"])
    if options.get("protocol") == "mil":
        options["bags"] = True
    _check_combination(options)
    if methods:
        refuse_options_of_others(options, METHODS, methods, f"to {methods[0].title}")
    return options


def refuse_options_of_others(options: groups.Options, entries: Entries, used: Entries, reason: str) -> None:
    """Refuse any option that some of `entries` take, and none of those that are `used`."""
    used_groups = _groups_of(used)
    for group in _groups_of(entries):
        if group not in used_groups:
            refuse(options, declared(group), reason)


def _check_combination(options: groups.Options) -> None:
    if "bags" in options:
        refuse(options, ["clips"], "with --bags")
    if "folds" in options:
        refuse(options, ("shots", "fractions", "all_splits", "test_sets", "overlap"), "with --folds")
    if "shots" in options or options.get("protocol") == "mieb":
        refuse(options, ("fractions", "folds", "select"), "to a few-shot run, which sees only its shots")
    largest_fraction = max(cast(list[float], options.get("fractions") or [0]))
    if largest_fraction > 1:
        raise InputError(f"--fractions are shares from 0 to 1, such as 0.01 for 1%; got {largest_fraction:g}.")
    test_sets = options.get("test_sets", {})
    if not isinstance(test_sets, Mapping) or not all(isinstance(name, str) and name.strip() for name in test_sets):
        raise InputError("test_sets: expected a dict of datasets by name, such as {'shifted': 'path/to/folder'}.")


def _groups_of(entries: Entries) -> list[type]:
    return [group for entry in entries for group in entry.option_groups]
