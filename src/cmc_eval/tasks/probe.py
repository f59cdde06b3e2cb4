"""probe: the one call behind `cmc-eval probe`."""

from typing import Any

from cmc_eval.errors import InputError
from cmc_eval.results.record import Result
from cmc_eval.tasks.classification.task import classify
from cmc_eval.tasks.job import Job
from cmc_eval.tasks.options import PathLike, ProbeOptions


def probe(encoder: Any, dataset: Any, *, out: PathLike | None = None, **options: Any) -> Result:
    """Score a frozen encoder's features. The dataset's columns tell the task: classification, video or segmentation.

    Args:
        encoder: A `FrozenEncoder`, or what its `from_pretrained` takes.
        dataset: A `DatasetDict`, or what `load_dataset` takes.
        out: A folder for `result.json`, the per-item outcomes, the trained probe and `report.html`.
        **options: The flags of `cmc-eval probe`, with underscores: `layers="all"`, `protocol="knn"`, `image_size=96`,
            `shots=16`, `data_dir=...` and so on.
    """
    job = Job(encoder, dataset, ProbeOptions.of(options), out)
    if job.facts.task == "retrieval":
        raise InputError(f"{job.facts.name} has captions and no labels. Use `cmc-eval retrieve`.")
    if job.facts.task == "segmentation":
        from cmc_eval.tasks.segmentation.task import segment  # imports Trainer, which takes seconds

        return job.keep(segment(job))
    return job.keep(classify(job))
