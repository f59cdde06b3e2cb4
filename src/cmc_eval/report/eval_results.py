"""Runs' main scores in the Hub's `.eval_results` form, from which its leaderboards are made."""

import logging
from collections.abc import Sequence
from pathlib import Path

import yaml
from huggingface_hub import EvalResultEntry, eval_result_entries_to_yaml, parse_eval_result_entries

from cmc_eval.errors import explained
from cmc_eval.files.text import read_text
from cmc_eval.report.compare.runs import ComparedRun
from cmc_eval.report.model_card import hub_dataset_id, recipe_in_words
from cmc_eval.report.published import benchmark_in_words

logger = logging.getLogger(__name__)

EVAL_RESULTS = Path(".eval_results", "cmc-eval.yaml")


def eval_results_text(runs: Sequence[ComparedRun], dataset_id: str | None, file: Path) -> str:
    """Return what `file` holds, with these runs' scores in place of any of the same kind."""
    entries = []
    if file.exists():
        with explained(f"Cannot read {file}", "Mend or remove it."):
            entries = parse_eval_result_entries(yaml.safe_load(read_text(file)) or [])
    by_kind = {_kind_of(entry): entry for entry in [*entries, *(_entry(run, dataset_id) for run in runs)]}
    return yaml.safe_dump(eval_result_entries_to_yaml(list(by_kind.values())), sort_keys=False, allow_unicode=True)


def _entry(run: ComparedRun, dataset_id: str | None) -> EvalResultEntry:
    """The form has a value and nothing about it, so the notes say what it is."""
    score = run.scores[run.main_key]
    kind = score.kind
    notes = [f"{kind.label} in percent" if kind.is_percent else kind.title, f"frozen encoder, {recipe_in_words(run)}"]
    if run.benchmark:
        notes.append(benchmark_in_words(run.benchmark))
    if score.interval:
        notes.append("95% interval {} to {}".format(*map(kind.show_bound, score.interval)))
    notes += [f"caveat: {caveat}" for caveat in run.caveats]

    hub_id = hub_dataset_id(run, dataset_id)
    if "/" not in hub_id:
        logger.warning("%s is no dataset's id, so the Hub will not link its score. Give --dataset-id.", hub_id)
    revision = run.benchmark["dataset_revision"] if run.benchmark else run.record.dataset.get("revision")
    return EvalResultEntry(
        dataset_id=hub_id,
        task_id=_task_id(run),
        value=round(kind.scale * score.value, 4),
        dataset_revision=None if dataset_id else revision,
        notes="; ".join(notes),
    )


def _task_id(run: ComparedRun) -> str:
    """A score on a copy that is partial or unchecked must not pass for the task's own."""
    task = run.benchmark["task"] if run.benchmark else " ".join(filter(None, [run.task, run.record.dataset["config"]]))
    doubts = [finding.code for finding in run.record.findings if finding.code in ("partial_copy", "unverified_copy")]
    return "_".join([*task.split(), *doubts])


def _kind_of(entry: EvalResultEntry) -> tuple[str, ...]:
    """The first two notes are the score and the recipe."""
    return entry.dataset_id, entry.task_id, *(entry.notes or "").split("; ")[:2]
