"""Runs' scores as the `model-index` metadata of a Hub model card."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCardData, metadata_load, metadata_save

from cmc_eval.errors import InputError, explained
from cmc_eval.files.atomic import staged
from cmc_eval.files.text import read_text
from cmc_eval.findings import Finding
from cmc_eval.report.compare.runs import ComparedRun, RunSource, as_results, read_run
from cmc_eval.report.compare.suite_order import as_in_their_suites

_HUB_TASKS = {
    "image retrieval": "image-feature-extraction",
    "clustering": "image-feature-extraction",
    "classification": "image-classification",
    "video": "video-classification",
    "segmentation": "image-segmentation",
    "tagging": "image-classification",
    "depth": "depth-estimation",
    "unlabelled": "image-feature-extraction",
    "retrieval": "image-text-retrieval",
}
_HUB_METRICS = {"top1_accuracy": "accuracy"}


def model_card_data(
    runs: RunSource | Iterable[RunSource], *, model_name: str | None = None, dataset_id: str | None = None
) -> ModelCardData:
    """Return one encoder's scores, as in their records, for `huggingface_hub.ModelCard` or `metadata_update`.

    Args:
        runs: A run folder or `Result`, or several of the same encoder.
        model_name: The default is the last part of the encoder's id.
        dataset_id: The dataset's id on the Hub. The default is its name in the record.
    """
    results = as_results(runs)
    compared = as_in_their_suites([read_run(result) for result in results])
    entries = [entry for run in compared for entry in _eval_results(run, dataset_id)]
    if len({run.weights for run in compared}) > 1:
        raise InputError("A card describes one model, and these runs have different weights. Give one encoder's runs.")
    if dataset_id is not None and len({entry.dataset_name for entry in entries}) > 1:
        raise InputError("--dataset-id names one dataset, and these runs have several. Give them one at a time.")
    identities = [(entry.unique_identifier, entry.metric_type, entry.metric_config) for entry in entries]
    if len(set(identities)) < len(identities):
        raise InputError("Two of these runs have the same dataset, protocol, layer and image size. Give one of them.")
    return ModelCardData(model_name=model_name or Path(results[0].encoder["id"]).name, eval_results=entries)


def add_to_card(card: Path, data: ModelCardData) -> None:
    """Add scores to a card, in place of any of the same kind. Its text, its model's name and other metadata stay."""
    [new_model] = data.to_dict()["model-index"]
    with staged(card) as draft:
        draft.write_text(read_text(card) if card.exists() else "", encoding="utf-8", newline="")
        with explained(f"Cannot read the metadata at the top of {card}", "Mend it."):
            metadata = metadata_load(draft) or {}
            model = metadata.setdefault("model-index", [{"name": new_model["name"]}])[0]
            for new_result in new_model["results"]:
                _merge(model.setdefault("results", []), new_result)
        metadata_save(draft, metadata)


def _merge(card_results: list[dict[str, Any]], new_result: dict[str, Any]) -> None:
    """Add the metrics to the card's entry for the same task and dataset, or else add a new entry."""
    for result in card_results:
        if result.get("task") == new_result["task"] and result.get("dataset") == new_result["dataset"]:
            replaced = [(metric["type"], metric["config"]) for metric in new_result["metrics"]]
            kept = [metric for metric in result["metrics"] if (metric["type"], metric.get("config")) not in replaced]
            result["metrics"] = [*kept, *new_result["metrics"]]
            return
    card_results.append(new_result)


def _eval_results(run: ComparedRun, dataset_id: str | None) -> list[EvalResult]:
    """Return the Hub's entry for each of the run's scores."""
    caveats = run.record.caveats
    recipe = recipe_in_words(run)
    remark = f"frozen encoder; {recipe}"
    # The Hub shows a metric's name and value alone, so the name lists the caveats, and the arguments have their text.
    if caveats:
        codes = dict.fromkeys(finding.code.replace("_", " ") for finding in caveats)
        remark += f"; caveats: {', '.join(codes)}"
    return [
        EvalResult(
            task_type=_HUB_TASKS.get(run.task, run.task),
            dataset_type=hub_dataset_id(run, dataset_id),
            dataset_name=run.dataset,
            dataset_config=_dataset_config(run),
            metric_type=_HUB_METRICS.get(key, key),
            metric_name=f"{score.kind.label} ({remark})",
            metric_config=recipe,
            metric_value=round(score.value, 6),
            metric_args=_metric_args(score.interval, caveats),
        )
        for key, score in run.scores.items()
    ]


def hub_dataset_id(run: ComparedRun, given: str | None) -> str:
    return given or (run.benchmark and run.benchmark["dataset"]) or str(run.record.dataset["name"])


def recipe_in_words(run: ComparedRun) -> str:
    """Return the protocol, the layer, the image size and any views other than RGB."""
    parts = [run.protocol, run.layer, run.settings["image size"], run.views]
    return ", ".join(part for part in parts if part)


def _dataset_config(run: ComparedRun) -> str | None:
    config = run.record.dataset["config"]
    if not run.record.dataset["partial"]:
        return config or None
    # A partial copy must not pass for the official set on a leaderboard.
    return f"{config} partial" if config else "partial"


def _metric_args(interval: Sequence[float] | None, caveats: Sequence[Finding]) -> dict[str, object] | None:
    args: dict[str, object] = {}
    if interval:
        args["interval_95"] = [round(bound, 6) for bound in interval]
    if caveats:
        args["caveats"] = [finding.message for finding in caveats]
    return args or None
