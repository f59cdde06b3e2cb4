"""From what the user gave as a target, a protocol or a score to the thing itself: built in, installed or their own."""

import inspect
from collections.abc import Sequence
from typing import Any

from cmc_eval.core.options.groups import VectorOptions
from cmc_eval.core.plugins import installed_names, is_plugin, load_plugin
from cmc_eval.core.score import Score
from cmc_eval.engine.built_in import METHODS, MethodEntry, TargetEntry, protocol_names, targets_of
from cmc_eval.errors import InputError, explained, unknown_name

_ESTIMATOR_KINDS = ("class", "tags", "number")


def find_target(given: object) -> TargetEntry:
    if isinstance(given, str):
        built_in = {target.name: target for target in targets_of("probe")}
        if given in built_in:
            return built_in[given]
        if not is_plugin("targets", given):
            raise unknown_name("target", given, [*built_in, *installed_names("targets")])
        given = load_plugin("targets", given)

    from cmc_eval.targets.base import Target  # loads datasets, which a built-in name can wait for

    target = _checked_subclass("target", given, Target, attributes=("name", "kind", "scores"))
    if not target.scores or not all(isinstance(score, Score) for score in target.scores):
        raise InputError(f"target: {target.__name__}.scores must hold one score or more, as make_score gives them.")
    return TargetEntry(target.name, target, target.kind, target.column, f"values of {target.column!r}")


def find_methods(given: object) -> list[MethodEntry]:
    """Return the methods of that protocol. A built-in one may have several, for different targets."""
    if isinstance(given, str):
        built_in = [method for method in METHODS if method.protocol == given]
        if built_in:
            return built_in
        if not is_plugin("methods", given):
            raise unknown_name("protocol", given, [*protocol_names(), *installed_names("methods")])
        given = load_plugin("methods", given)

    estimators = list(given) if isinstance(given, list | tuple) else [given]
    if estimators and all(hasattr(estimator, "get_params") for estimator in estimators):
        with explained("protocol: cannot make the estimator", "Give an instance."):
            instances = [estimator() if inspect.isclass(estimator) else estimator for estimator in estimators]
        name = type(instances[0]).__name__
        return [MethodEntry(name, instances, _ESTIMATOR_KINDS, "a scikit-learn estimator", (VectorOptions,))]

    from cmc_eval.methods.base import Method  # loads torch, which a built-in name can wait for

    other_forms = ", a scikit-learn estimator or a list of those"
    method = _checked_subclass("protocol", given, Method, attributes=("name",), other_forms=other_forms)
    return [MethodEntry(method.name, method, tuple(method.kinds), f"--protocol {method.name}", (VectorOptions,))]


def find_scores(given: object) -> list[Score]:
    scores = []
    for entry in given if isinstance(given, Sequence) and not isinstance(given, str) else [given]:
        loaded = entry
        if isinstance(entry, str):
            if not is_plugin("scores", entry):
                installed = ", ".join(installed_names("scores")) or "there is none"
                raise InputError(
                    f"Unknown score {entry!r}. Give package.module:name, or an installed one: {installed}."
                )
            loaded = load_plugin("scores", entry)
        if not (isinstance(loaded, Score) and loaded.function is not None):
            raise InputError(f"scores: expected what cmc_eval.make_score gives, got {loaded!r:.60}.")
        scores.append(loaded)
    return scores


def _checked_subclass(option: str, given: object, base: type, attributes: Sequence[str], other_forms: str = "") -> Any:
    if not (inspect.isclass(given) and issubclass(given, base)):
        raise InputError(
            f"{option}: expected a name, a subclass of cmc_eval.{base.__name__}{other_forms}; got {given!r:.60}."
        )
    lacking = [name for name in attributes if not hasattr(given, name)]
    lacking += sorted(getattr(given, "__abstractmethods__", ()))
    if lacking:
        raise InputError(f"{option}: {given.__name__} has no {' and no '.join(lacking)}. Add it to the class.")
    return given
