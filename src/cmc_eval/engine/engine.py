"""Every evaluation: split, extract, fit, choose on validation, score on test, record.

What differs between them lives in the `Target` and the `Method`. Nothing here asks which they are.
"""

import logging
import pkgutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cmc_eval.core.options.groups import PathLike
from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.data.load import DatasetSource
from cmc_eval.data.summary import what_was_read
from cmc_eval.engine.choice import check_options, choose_rows
from cmc_eval.engine.dividing import divide, pool_for_folds
from cmc_eval.engine.leakage import refuse_answer_views, refuse_pretrained_overlap
from cmc_eval.engine.plans import folds_for, fraction_plan, plans_for, seeds_of
from cmc_eval.engine.recording import build_result
from cmc_eval.engine.rounds import Round, Setup
from cmc_eval.engine.test_sets import FurtherSet
from cmc_eval.engine.trial import Fold, run_trial
from cmc_eval.job import EncoderSource, Job
from cmc_eval.methods.base import AnyMethod
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import require_writable
from cmc_eval.report.summary import printable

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
            whole = pool_for_folds(method)
            return [Setup(whole, folds_for(method, whole.test, count, seed)) for seed in seeds_of(method)], {}
        divisions, further = divide(method)
        setups = [Setup(each, [Fold(plan, each.test)]) for each in divisions for plan in plans_for(method, each)]
        setups += [
            Setup(each, [Fold(fraction_plan(method, each.train, fraction, seed), each.test)], fraction)
            for fraction in np.ravel(options.get("fractions") or ()).tolist()
            for each in divisions
            for seed in seeds_of(method)
        ]
        return setups, further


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


def _refuse_leakage(method: AnyMethod, setups: Sequence[Setup], further: Mapping[str, FurtherSet]) -> None:
    if not method.target.has_answers:
        return
    refuse_answer_views(method.supply, method.target.answer_views)
    for setup in setups:
        for plan, test in setup.folds:
            train = plan.train if len(setup.folds) > 1 else setup.division.train
            for scored in (test, *(test_set.examples for test_set in further.values())):
                refuse_pretrained_overlap(method.supply, train, scored, setup.division.left_out)


def _extract(method: AnyMethod, setups: Sequence[Setup], further: Mapping[str, FurtherSet]) -> None:
    folds = [fold for setup in setups for fold in setup.folds]
    parts = [each for plan, test in folds for each in (*method.needs(plan), plan.validation, test)]
    needed = defaultdict(list)
    for examples in filter(None, [*parts, *(each.examples for each in further.values())]):
        needed[examples.split].append(examples.rows)
    for split, rows in needed.items():
        method.supply.extract(split, np.concatenate(rows))
