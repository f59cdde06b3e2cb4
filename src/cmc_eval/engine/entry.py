"""probe and retrieve: the calls behind the commands of those names."""

from typing import Unpack

from cmc_eval.core.options.groups import PathLike, ProbeOptions, RetrieveOptions
from cmc_eval.data.load import DatasetSource
from cmc_eval.engine.engine import evaluate
from cmc_eval.job import EncoderSource
from cmc_eval.report.result import Result


def probe(
    encoder: EncoderSource, dataset: DatasetSource, *, out: PathLike | None = None, **options: Unpack[ProbeOptions]
) -> Result:
    """Score a frozen encoder's features. The dataset's columns tell the task, unless `target` does.

    Args:
        encoder: A `FrozenEncoder`, or what its `from_pretrained` takes.
        dataset: A `DatasetDict`, or what `load_dataset` takes.
        out: A folder for `result.json`, the per-item outcomes, the trained probe and `report.html`.
        **options: The flags of `cmc-eval probe`, with underscores: `layers="all"`, `protocol="knn"`, `image_size=96`,
            `shots=16`, `data_dir=...` and so on.
    """
    return evaluate("probe", encoder, dataset, out, options)


def retrieve(
    encoder: EncoderSource, dataset: DatasetSource, *, out: PathLike | None = None, **options: Unpack[RetrieveOptions]
) -> Result:
    """Score an image-text model: retrieval where the dataset has captions, zero-shot where it has labels.

    Args:
        encoder: A CLIP, SigLIP or like model in transformers' format: a Hub id, a folder or an `ImageTextEncoder`.
        dataset: A `DatasetDict`, or what `load_dataset` takes.
        out: A folder for `result.json`, the per-item outcomes and `report.html`.
        **options: The flags of `cmc-eval retrieve`, with underscores: `split="validation"`,
            `templates=["a photo of a {}."]`, `class_names=[...]`, `data_dir=...` and so on.
    """
    return evaluate("retrieve", encoder, dataset, out, options)
