"""Runs' scores as the `model-index` metadata of a Hub model card."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCardData, metadata_load, metadata_save

from cmc_eval.errors import InputError, explained
from cmc_eval.files.atomic import staged
from cmc_eval.files.text import read_text
from cmc_eval.findings import Finding
from cmc_eval.report.compare.runs import RunSource, as_results, read_run
from cmc_eval.report.result import Result

_HUB_TASKS = {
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
    """One encoder's scores, as in their records, for `huggingface_hub.ModelCard` or `metadata_update`.

    Args:
        runs: A run folder or `Result`, or several of the same encoder.
        model_name: The default is the last part of the encoder's id.
        dataset_id: The dataset's id on the Hub. The default is its name in the record.
    """
    results = as_results(runs)
    entries = [entry for result in results for entry in _eval_results(result, dataset_id)]
    if len({str(result.encoder.get("weights_fingerprint")) for result in results}) > 1:
        raise InputError("A card describes one model, and these runs have different weights. Give one encoder's runs.")
    if dataset_id is not None and len({entry.dataset_name for entry in entries}) > 1:
        raise InputError("--dataset-id names one dataset, and these runs have several. Give them one at a time.")
    identities = [(entry.unique_identifier, entry.metric_type, entry.metric_config) for entry in entries]
    if len(set(identities)) < len(identities):
        raise InputError("Two of these runs have the same dataset, protocol, layer and image size. Give one of them.")
    return ModelCardData(model_name=model_name or Path(results[0].encoder["id"]).name, eval_results=entries)


def add_to_card(card: Path, data: ModelCardData) -> None:
    """Scores of the same kind are replaced; the card's text, its model's name and its other metadata stay."""
    [ours] = data.to_dict()["model-index"]
    with staged(card) as draft:
        draft.write_text(read_text(card) if card.exists() else "", encoding="utf-8", newline="")
        with explained(f"Cannot read the metadata at the top of {card}", "Mend it."):
            metadata = metadata_load(draft) or {}
            model = metadata.setdefault("model-index", [{"name": ours["name"]}])[0]
            for result in ours["results"]:
                _merge(model.setdefault("results", []), result)
        metadata_save(draft, metadata)


def _merge(results: list[dict[str, Any]], new: dict[str, Any]) -> None:
    for old in results:
        if all(old.get(part) == new[part] for part in ("task", "dataset")):
            replaced = [(metric["type"], metric["config"]) for metric in new["metrics"]]
            kept = [metric for metric in old["metrics"] if (metric["type"], metric.get("config")) not in replaced]
            old["metrics"] = [*kept, *new["metrics"]]
            return
    results.append(new)


def _eval_results(result: Result, dataset_id: str | None) -> list[EvalResult]:
    run = read_run(result)
    views = "+".join(result.encoder.get("views", ["RGB"]))
    recipe = ", ".join(filter(None, [run.protocol, run.layer, run.settings["image size"], views * (views != "RGB")]))
    # A partial copy must not pass for the official set on a leaderboard.
    config = " ".join(filter(None, [result.dataset.get("config"), "partial" * result.dataset["partial"]]))
    # The Hub shows a metric's name and value alone, so the name lists the caveats, and the arguments have their text.
    codes = ", ".join(dict.fromkeys(finding.code.replace("_", " ") for finding in result.caveats))
    warning = f"; caveats: {codes}" if codes else ""
    return [
        EvalResult(
            task_type=_HUB_TASKS.get(run.task, run.task),
            dataset_type=dataset_id or str(result.dataset["name"]),
            dataset_name=run.dataset,
            dataset_config=config or None,
            metric_type=_HUB_METRICS.get(key, key),
            metric_name=f"{score.kind.label} (frozen encoder; {recipe}{warning})",
            metric_config=recipe,
            metric_value=round(score.value, 6),
            metric_args=_metric_args(score.interval, result.caveats),
        )
        for key, score in run.scores.items()
    ]


def _metric_args(interval: Sequence[float] | None, caveats: Sequence[Finding]) -> dict[str, Any] | None:
    args: dict[str, Any] = {}
    if interval:
        args["interval_95"] = [round(bound, 6) for bound in interval]
    if caveats:
        args["caveats"] = [finding.message for finding in caveats]
    return args or None
