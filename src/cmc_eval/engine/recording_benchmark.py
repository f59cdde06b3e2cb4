"""The record's `benchmark`: which task a run is, and what has been published for its encoder."""

from cmc_eval.core.record_parts import BenchmarkRecord, EncoderRecord, PublishedRecord
from cmc_eval.core.suite_spec import OPTIONS_OF_WEIGHTS, ListedDataset, PublishedScore
from cmc_eval.core.typed_paths import TypedPath
from cmc_eval.encoders.fingerprints import json_fingerprint
from cmc_eval.engine.pins import has_pinned_content
from cmc_eval.engine.run import Run
from cmc_eval.engine.task_definition import task_definition
from cmc_eval.findings import collecting, info, report


def benchmark_record(run: Run) -> BenchmarkRecord | None:
    entry = run.suite_entry
    if entry is None or entry.benchmark is None:
        return None
    task = entry.dataset
    content = None
    if has_pinned_content(run, task.pins):
        content = json_fingerprint(task.pins.fingerprints)
    return BenchmarkRecord(
        name=entry.benchmark.name,
        version=entry.benchmark.version,
        task=task.name,
        definition=task_definition(task),
        dataset=None if isinstance(task.source, TypedPath) else str(task.source),
        dataset_revision=str(task.options["dataset_revision"]) if "dataset_revision" in task.options else None,
        content=content,
        published=_published_for(run, task),
    )


def _published_for(run: Run, task: ListedDataset) -> list[PublishedRecord]:
    encoder = run.features.encoder_record
    is_altered = any(name in run.options for name in OPTIONS_OF_WEIGHTS if name != "revision") or "adapter" in encoder
    of_model = [score for score in task.published if score.encoder.casefold() == encoder["id"].casefold()]
    if is_altered or not of_model:
        return []
    of_revision = [score for score in of_model if _has_revision(encoder, score)]
    if not of_revision:
        revision = of_model[0].revision
        message = f"The published score is that of another revision. To stand beside it, give --revision {revision}."
        with collecting(run.findings):
            report(info("other_revision_published", message))
    main = run.target.scores[0]
    return [
        PublishedRecord(
            score=main.key,
            value=round(score.score / main.scale, 12),
            draws=[round(value / main.scale, 12) for value in score.draws],
            source=score.source,
        )
        for score in of_revision
    ]


def _has_revision(encoder: EncoderRecord, score: PublishedScore) -> bool:
    return (encoder.get("revision") or "").startswith(score.revision)
