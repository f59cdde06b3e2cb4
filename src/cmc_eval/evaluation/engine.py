"""Every evaluation: split, extract, fit, choose on validation, score on test, record.

What differs between them lives in the `Target` and the `Method`. Nothing here asks which they are.
"""

import logging
import pkgutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import datasets
import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.evaluation.choice import check_options, choose_rows
from cmc_eval.evaluation.plans import folds_for, fraction_plan, plans_for, seeds_of
from cmc_eval.evaluation.recording import build_result
from cmc_eval.evaluation.rounds import Round, Setup
from cmc_eval.evaluation.test_sets import FurtherSet, further_sets
from cmc_eval.evaluation.trial import Fold, run_trial
from cmc_eval.findings import caveat, report
from cmc_eval.job import EncoderSource, Job
from cmc_eval.loaders.labels import is_unlabeled
from cmc_eval.loaders.load import DatasetSource
from cmc_eval.loaders.splits import SEEDED, holds_without_splits
from cmc_eval.loaders.summary import what_was_read
from cmc_eval.methods.base import AnyMethod
from cmc_eval.options.groups import PathLike
from cmc_eval.results.report.summary import printable
from cmc_eval.results.result import Result
from cmc_eval.results.run_folder import require_writable
from cmc_eval.runtime.precision import full_float32
from cmc_eval.splits.divisions import Division, roles_for_training
from cmc_eval.splits.examples import Split

logger = logging.getLogger(__name__)


def prepare(command: str, encoder: EncoderSource, dataset: DatasetSource, values: Mapping[str, object]) -> AnyMethod:
    """The run's method, which holds its target and its job. The options are checked and the dataset is loaded."""
    job = Job(encoder, dataset, check_options(command, values))
    target, method = choose_rows(command, job.options, job.facts.name, job.facts.columns)
    with job.collecting_findings():
        predicted = pkgutil.resolve_name(target.home)(job)
        job.read = what_was_read(job.data[0], predicted.task, predicted.in_words(), job.options.get("folds"))
        return pkgutil.resolve_name(method.home)(job, predicted)


def set_up(method: AnyMethod) -> tuple[list[Setup], dict[str, FurtherSet]]:
    """Every fit that the run will make, and its further test sets. Faults of the data show here, before any encoder."""
    job, options = method.job, method.options
    with job.timed("loading"), job.collecting_findings():
        if count := options.get("folds"):
            whole = _pooled(method, job.data[0])
            return [Setup(whole, folds_for(method, whole.test, count, seed)) for seed in seeds_of(method)], {}
        divisions = [_divide(method, data) for data in job.data]
        setups = [Setup(each, [Fold(plan, each.test)]) for each in divisions for plan in plans_for(method, each)]
        setups += [
            Setup(each, [Fold(fraction_plan(method, each.train, fraction, seed), each.test)], fraction)
            for fraction in np.ravel(options.get("fractions") or ()).tolist()
            for each in divisions
            for seed in seeds_of(method)
        ]
        return setups, further_sets(job, method.target, divisions[0])


@full_float32()
def evaluate(
    command: str, encoder: EncoderSource, dataset: DatasetSource, out: PathLike | None, values: Mapping[str, object]
) -> Result:
    if out is not None:
        require_writable(Path(out))
    method = prepare(command, encoder, dataset, values)
    job = method.job
    if job.runtime.processes.is_main:
        logger.info("Read %s.", printable(job.read))
    setups, further = set_up(method)
    with job.collecting_findings():
        _refuse_leakage(method, setups, further)
    with job.collecting_findings(), method.supply.running() as home:
        with job.timed("extraction"):
            _extract(method, setups, further)
        rounds = []
        for number, setup in enumerate(setups):
            if len(setups) > 1 and job.runtime.processes.is_main:
                logger.info("Fit %d of %d.", number + 1, len(setups))
            own = further if setup.fraction is None else {}
            rounds.append(
                Round(setup, run_trial(method, setup.folds, setup.division.test, own, with_sections=not number))
            )
        result = build_result(method, rounds, further)
    if result.probe is not None:
        result.probe.to(home)
    if out is not None:
        job.runtime.processes.on_main(lambda: result.save(out))
        result.folder = Path(out)
    job.runtime.processes.on_main(method.finish)
    return result


def _divide(method: AnyMethod, data: Mapping[str, datasets.Dataset]) -> Division:
    job = method.job
    if method.trains:
        names = roles_for_training(data, job.facts.name, method.target.column)
    else:
        names = (method.target.scored_split(data),)
    parts = [method.target.read(Split(name, data[name], job.runtime)) for name in names]
    division = Division(*parts) if method.trains else Division(parts[0].take(np.arange(0)), parts[0])
    method.target.check(division.train, division.test)
    return division.checked()


def _pooled(method: AnyMethod, data: Mapping[str, datasets.Dataset]) -> Division:
    """For cross-validation: every labelled item trains in some folds, and is tested in one."""
    job, target = method.job, method.target
    if not (usable := {name: rows for name, rows in data.items() if not is_unlabeled(rows, [target.column])}):
        raise InputError(f"{job.facts.name} has no labelled items to cross-validate on.")
    job.findings[:] = filter(holds_without_splits, job.findings)
    if len(usable) > 1 and not job.facts.split_origin.endswith(SEEDED):
        report(
            caveat(
                "folds_pool_splits",
                f"The folds are drawn from {' and '.join(usable)} together, so the dataset's own split is not used.",
            )
        )
    items = target.read(Split("all", datasets.concatenate_datasets(list(usable.values())), job.runtime))
    target.check(items, items)
    return Division(items, items)


def _refuse_leakage(method: AnyMethod, setups: Sequence[Setup], further: Mapping[str, FurtherSet]) -> None:
    if not method.target.has_answers:
        return
    for setup in setups:
        for plan, test in setup.folds:
            train = plan.train if len(setup.folds) > 1 else setup.division.train
            for scored in (test, *(each.examples for each in further.values())):
                method.supply.refuse_leakage(method.target.answer_views, train, scored, method.job.facts.name)


def _extract(method: AnyMethod, setups: Sequence[Setup], further: Mapping[str, FurtherSet]) -> None:
    folds = [fold for setup in setups for fold in setup.folds]
    parts = [each for plan, test in folds for each in (*method.needs(plan), plan.validation, test)]
    needed = defaultdict(list)
    for examples in filter(None, [*parts, *(each.examples for each in further.values())]):
        needed[examples.split].append(examples.rows)
    for split, rows in needed.items():
        method.supply.extract(split, np.concatenate(rows))
