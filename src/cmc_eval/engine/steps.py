"""The steps of every evaluation, in order. `prepare_run` has read the data, and `execute` does the rest.

What differs between evaluations lives in the `Target` and the `Method`. Nothing here asks which they are.
"""

import logging
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.core.runtime.processes import Processes
from cmc_eval.engine.averaging import Evaluation
from cmc_eval.engine.feature_sources import EncoderFeatures
from cmc_eval.engine.fitting import FinalFit, FitResult, fit_fold, fitted_on
from cmc_eval.engine.folds import Plan, Repetition, fold_of_all, plan_fits
from cmc_eval.engine.identity import checkpoint_dir
from cmc_eval.engine.leakage import refuse_leakage
from cmc_eval.engine.recipe import recipe_of
from cmc_eval.engine.recording import build_result
from cmc_eval.engine.run import Run
from cmc_eval.engine.scoring import TestOutcomes, score_on_test
from cmc_eval.engine.test_sets import FurtherSet
from cmc_eval.findings import collecting
from cmc_eval.methods.base import Method
from cmc_eval.report.result import Result
from cmc_eval.report.summary import printable

logger = logging.getLogger(__name__)

T = TypeVar("T")


@full_float32()
def execute(run: Run, out: Path | None = None, *, plan: Plan | None = None) -> Result:
    """Split, extract, fit, choose on validation, score on test and record. With `out`, the result is saved there.

    `plan` is for a caller that has asked `plan_fits` already, to look at the folds.
    """
    processes = run.runtime.processes
    if processes.is_main:
        logger.info("Read %s.", printable(run.summary))

    with collecting(run.findings):
        with run.stopwatch.timing("loading"):
            repetitions, further_sets = plan or plan_fits(run)
        refuse_leakage(run, repetitions, further_sets)
        recipe = recipe_of(run)

        with run.features.running() as original_device:
            with run.stopwatch.timing("extraction"):
                _extract(run, repetitions, further_sets)
            evaluations = []
            for number, folds in enumerate(repetitions, 1):
                if len(repetitions) > 1 and processes.is_main:
                    logger.info("Fit %d of %d.", number, len(repetitions))
                evaluations.append(_fit_and_score(run, folds, further_sets, with_sections=number == 1))
            final = _fit_on_all(run, repetitions[0])
            result = build_result(run, evaluations, further_sets, final)

    result.recipe = recipe
    if result.probe is not None:
        result.probe.to(original_device)
    if out is not None:
        processes.on_main(lambda: result.save(out))
        result.folder = out
    if run.method.keeps_checkpoints:
        processes.on_main(lambda: _remove_checkpoints(run, [*repetitions, [final.fold] if final else []]))
    return result


def _extract(run: Run, repetitions: Sequence[Repetition], further_sets: Mapping[str, FurtherSet]) -> None:
    """Extract the features of every item that some fit or some test reads, each once."""
    needed = []
    for folds in repetitions:
        for fold in folds:
            if run.method.reads_stored_features:
                needed.append(fitted_on(run.method, fold))
            if fold.validation is not None:
                needed.append(fold.validation)
            needed.append(fold.test)
    needed += [test_set.examples for test_set in further_sets.values()]

    rows_by_split = defaultdict(list)
    for examples in needed:
        if len(examples):
            rows_by_split[examples.split].append(examples.rows)
    for split, rows in rows_by_split.items():
        run.features.extract(split, np.concatenate(rows), whole_bags=run.method.reads_bags)

    prompts = run.method.texts()
    captions = run.target.texts(repetitions[0][0].test)
    if prompts or captions:
        assert isinstance(run.features, EncoderFeatures)
        run.features.extract_texts(prompts or captions, "prompts" if prompts else "captions")


def _fit_and_score(
    run: Run, folds: Repetition, further_sets: Mapping[str, FurtherSet], *, with_sections: bool
) -> Evaluation:
    if folds[0].fraction is not None:
        further_sets = {}

    def work(processes: Processes) -> tuple[list[FitResult], TestOutcomes]:
        with run.stopwatch.timing("fitting"):
            fits = [fit_fold(run, fold, processes) for fold in folds]
        with run.stopwatch.timing("scoring"):
            outcomes = processes.on_main(
                lambda: score_on_test(run, folds, fits, further_sets, with_sections=with_sections)
            )
        return fits, outcomes

    fits, outcomes = _where_it_fits(run, work)
    return Evaluation(folds, fits, outcomes)


def _fit_on_all(run: Run, folds: Repetition) -> FinalFit | None:
    """After cross-validation, fit the probe that is saved. It is tuned as each fold's was."""
    saves_a_probe = run.features.request is not None and type(run.method).build_probe is not Method.build_probe
    if len(folds) == 1 or not saves_a_probe:
        return None
    fold = fold_of_all(run, folds[0])
    with run.stopwatch.timing("fitting"):
        return FinalFit(fold, _where_it_fits(run, partial(fit_fold, run, fold)))


def _where_it_fits(run: Run, work: Callable[[Processes], T]) -> T:
    """Do the work on all processes if the method trains so, and else on the main one, which tells the others."""
    processes = run.runtime.processes
    return work(processes) if run.method.is_collective else processes.on_main(lambda: work(Processes()))


def _remove_checkpoints(run: Run, repetitions: Sequence[Repetition]) -> None:
    """The run is finished, so what was kept to resume it can go."""
    for folds in repetitions:
        for fold in folds:
            shutil.rmtree(checkpoint_dir(run, fold), ignore_errors=True)
