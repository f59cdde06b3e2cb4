"""sweep: a run for each checkpoint, of which validation chooses one."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cmc_eval.core.options.groups import PathLike
from cmc_eval.core.options.option import refuse
from cmc_eval.core.plugins import is_plugin
from cmc_eval.core.score import Score
from cmc_eval.data.load import DatasetSource
from cmc_eval.engine.folds import Fold, plan_fits
from cmc_eval.engine.run import prepare_run
from cmc_eval.errors import InputError
from cmc_eval.findings import collecting
from cmc_eval.report.run_folder import SWEEP_RECORD
from cmc_eval.report.sweep import Sweep, require_sweep_folder
from cmc_eval.suites.batch import Batch, PlannedRun
from cmc_eval.suites.checkpoints import find_checkpoints, how_to_load
from cmc_eval.targets.base import AnyTarget


def sweep(
    encoder: PathLike, weights: PathLike | Sequence[PathLike], dataset: DatasetSource, *, out: PathLike, **options: Any
) -> Sweep:
    """Probe each checkpoint into a folder of `out`, and choose one on validation. Finished runs are not made again.

    A checkpoint that fails is named in the result's `failures`, and the others go on. If it finished
    earlier, or if all fail, an earlier `sweep.json` and report stay as they are.

    Args:
        encoder: The checkpoints' architecture, as `FrozenEncoder.from_pretrained` takes it.
        weights: Checkpoint files, model or adapter folders, or folders of those. They are put in natural order.
        dataset: A `DatasetDict`, or what `load_dataset` takes.
        **options: Those of `probe`.
    """
    folder = Path(out)
    run_names = find_checkpoints([weights] if isinstance(weights, str | os.PathLike) else weights)
    require_sweep_folder(folder)
    if not isinstance(encoder, str | os.PathLike):
        raise InputError(f"encoder: expected the architecture's name or folder, got a {type(encoder).__name__}.")
    if is_plugin("encoders", encoder):
        raise InputError(f"{encoder} comes with its own weights. Give the architecture's name or folder as --encoder.")
    selection_score = _check_run(encoder, dataset, options)

    runs = []
    for checkpoint, run_name in run_names.items():
        source, loading_options = how_to_load(Path(checkpoint), encoder)
        runs.append(PlannedRun(checkpoint, folder / run_name, source, dataset, options | loading_options))
    batch = Batch(folder)
    with batch.running(runs):
        results = {run.name: batch.results[run.folder] for run in runs if run.folder in batch.results}
        failures = {run.name: batch.failures[run.folder] for run in runs if run.folder in batch.failures}
        would_lose_runs = batch.on_main(
            lambda: (folder / SWEEP_RECORD).exists() and (not results or batch.failed_after_finishing())
        )
        summary = Sweep(results, failures, selection_score, is_saved=not would_lose_runs)
        if summary.is_saved:
            batch.on_main(lambda: summary.save(folder))
    return summary


def _check_run(encoder: PathLike, dataset: DatasetSource, options: Mapping[str, object]) -> Score:
    """Refuse a run that could not choose fairly, and return the score that chooses."""
    run = prepare_run("probe", encoder, dataset, options)
    refuse(run.options, ("folds", "all_splits"), "to a sweep, as the items that validate would also be scored")
    if run.method.trains:
        with collecting(run.findings):
            repetitions, _ = plan_fits(run)
        if repetitions[0][0].validation is None:
            raise InputError(
                "A sweep chooses on validation, and this run has none. Add data, or leave out few-shot options."
            )
        _require_both_kinds(run.target, repetitions[0][0])
    elif run.target.has_answers:
        raise InputError(
            f"A sweep chooses on validation, and --protocol {run.method.name} scores only test. Use --protocol knn."
        )
    return run.target.selection_score


def _require_both_kinds(target: AnyTarget, fold: Fold) -> None:
    """AUROC has no value on items of one class."""
    score = target.selection_score
    for examples in (fold.validation, fold.test):
        if examples is not None and score.optional and len(np.unique(examples.truth)) < 2:
            raise InputError(
                f"The items of {examples.split.name} are all of one kind, so a sweep cannot use {score.label}. Give "
                "another score with --select."
            )
