"""Chooses and makes a run's target and method, once the dataset's columns are known."""

import pkgutil
from collections.abc import Collection, Mapping
from typing import Any

import datasets

from cmc_eval.core.options.groups import Options
from cmc_eval.core.options.option import flag, refuse
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.roles import UNKNOWN_TAGS
from cmc_eval.engine.built_in import METHODS, TARGETS, MethodEntry, TargetEntry
from cmc_eval.engine.lookup import find_methods, find_target
from cmc_eval.engine.run_options import refuse_options_of_others
from cmc_eval.errors import InputError
from cmc_eval.methods.base import AnyMethod
from cmc_eval.targets.base import AnyTarget
from cmc_eval.targets.outputs import ARRAY_KINDS


def default_target(columns: Collection[str]) -> TargetEntry:
    for target in TARGETS:
        if target.column in columns:
            return target
    return find_target("class")  # with no target's column at all, it is the labels that are found missing


def commands_for(target: TargetEntry) -> list[str]:
    """Return the commands that can score the target."""
    return [method.command for method in METHODS if target.kind in method.kinds]


def choose_target(stated: TargetEntry | None, dataset: DatasetFacts) -> TargetEntry:
    if stated is None:
        return default_target(dataset.columns)
    if not any(column in dataset.columns for column in (stated.column, *stated.other_columns)):
        present = " and ".join(target.description for target in TARGETS if target.column in dataset.columns)
        raise InputError(
            f"--target {stated.name} needs {stated.description}, and {dataset.name} has none; it has "
            f"{present or 'no target'}. Leave it out."
        )
    return stated


def choose_method(command: str, target: TargetEntry, dataset: DatasetFacts, options: Options) -> MethodEntry:
    commands = commands_for(target)
    if commands and command not in commands:
        raise InputError(
            f"{dataset.name} has {target.description}, which {command} cannot score. Use `cmc-eval {commands[0]}`."
        )
    built_in = [method for method in METHODS if target.kind in method.kinds and method.command == command]
    if "protocol" not in options:
        if not built_in:
            raise InputError(f"No built-in protocol fits a target of the kind {target.kind!r}. Give --protocol.")
        return built_in[0]

    stated = find_methods(options["protocol"])
    for method in stated:
        if target.kind in method.kinds:
            return method
    others = "".join(f", or give {method.protocol}" for method in built_in if method.protocol)
    raise InputError(
        f"--protocol does not apply to {target.description} as {stated[0].protocol}. Leave it out{others}."
    )


def target_for_method(target: TargetEntry, method: MethodEntry) -> TargetEntry:
    if method.scored_as is None:
        return target
    if target not in TARGETS:
        raise InputError(f"--protocol {method.protocol} has its own scores, and none of {target.name}. Leave one out.")
    return method.scored_as


def refuse_idle_options(target: TargetEntry, method: MethodEntry, dataset: DatasetFacts, options: Options) -> None:
    if method.scored_as is not None:
        refuse(options, ["positive"], f"to {method.title}")
    refuse_options_of_others(options, TARGETS, [target], f"to {dataset.name}, whose {target.description} are predicted")
    refuse_options_of_others(options, METHODS, [method], f"to {method.title}")
    if target.kind == "none":
        refuse(options, ("shots", "seeds", "fractions", "folds", "test_sets", "overlap"), "where nothing is trained")
    if "video" not in dataset.columns:
        refuse(options, ("frames", "clips"), f"to {dataset.name}, which holds no video")


def make_target(
    entry: TargetEntry, data: Mapping[str, datasets.Dataset], dataset: DatasetFacts, options: Options
) -> AnyTarget:
    target_class = _class_of(entry)
    target_class.check_dataset(data, options)
    return target_class(dataset, options)


def make_method(entry: MethodEntry, target: AnyTarget, options: Options) -> AnyMethod:
    method: AnyMethod
    if isinstance(entry.source, list):
        from cmc_eval.methods.estimators import Estimators  # scikit-learn takes a second to import

        method = Estimators(entry.source, target, options)
    else:
        method = _class_of(entry)(target, options)

    if not (method.reads_vectors and target.kind in ARRAY_KINDS):
        refuse(options, ["bags"], f"to {entry.title}")
    if method.reads_bags and "bags" not in options:
        raise InputError(f"{method.name} learns from bags. Give --bags.")
    target.output_kind = "probabilities" if method.gives_probabilities else "ranking"
    target.tunes_penalty = method.tunes_penalty
    if UNKNOWN_TAGS in target.dataset.columns and target.kind == "tags" and not method.takes_unknown_tags:
        raise InputError(f"{method.name} cannot leave out unknown tags. Use --protocol logreg, or fill in the cells.")
    for name, score in (("select", target.selection_score), ("main_score", target.scores[0])):
        if name in options and score.needs == "probabilities" and not method.gives_probabilities:
            raise InputError(f"{flag(name)} {score.key} needs probabilities, which {method.name} does not give.")

    for score in target.scores:
        # A tag is predicted where its probability is over a half.
        needs_probabilities = score.needs == "probabilities" or target.kind == "tags"
        if score.function is not None and needs_probabilities and not method.gives_probabilities:
            raise InputError(
                f"The score {score.key} needs probabilities, which {method.name} does not give. Leave it out, or use "
                "--protocol logreg."
            )
    return method


def _class_of(entry: TargetEntry | MethodEntry) -> Any:
    return pkgutil.resolve_name(entry.source) if isinstance(entry.source, str) else entry.source
