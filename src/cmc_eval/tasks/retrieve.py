"""retrieve: the one call behind `cmc-eval retrieve`."""

from typing import Any

from cmc_eval.errors import InputError
from cmc_eval.results.record import Result
from cmc_eval.tasks.job import Job
from cmc_eval.tasks.options import PathLike
from cmc_eval.tasks.retrieval.setup import RetrieveOptions
from cmc_eval.tasks.retrieval.task import retrieve_pairs
from cmc_eval.tasks.retrieval.zero_shot import classify_zero_shot


def retrieve(encoder: Any, dataset: Any, *, out: PathLike | None = None, **options: Any) -> Result:
    """Score an image-text model: retrieval where the dataset has captions, zero-shot where it has labels.

    Args:
        encoder: A CLIP, SigLIP or like model in transformers' format: a Hub id, a folder or an `ImageTextEncoder`.
        dataset: A `DatasetDict`, or what `load_dataset` takes.
        out: A folder for `result.json`, the per-item outcomes and `report.html`.
        **options: The flags of `cmc-eval retrieve`, with underscores: `split="validation"`,
            `templates=["a photo of a {}."]`, `class_names=[...]`, `data_dir=...` and so on.
    """
    checked = RetrieveOptions.of(options)
    checked.refuse(("views", "depth_scale"), "to an image-text model, which reads RGB")
    job = Job(encoder, dataset, checked, out)
    if job.facts.task == "segmentation":
        raise InputError(f"{job.facts.name} has masks, not captions or labels. Use `cmc-eval probe`.")
    return job.keep(retrieve_pairs(job) if job.facts.task == "retrieval" else classify_zero_shot(job))
