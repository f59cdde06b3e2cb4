"""probe and retrieve: the calls behind the commands of those names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Unpack

from cmc_eval.core.options.groups import PathLike, ProbeOptions, RetrieveOptions
from cmc_eval.data.load import DatasetSource
from cmc_eval.engine.encoder_loading import EncoderSource
from cmc_eval.engine.run import prepare_run
from cmc_eval.engine.steps import execute
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import require_writable


def probe(
    encoder: EncoderSource, dataset: DatasetSource, *, out: PathLike | None = None, **options: Unpack[ProbeOptions]
) -> Result:
    """Score a frozen encoder's features. The dataset's columns tell the task, unless `target` does.

    Args:
        encoder: A `FrozenEncoder`, or what its `from_pretrained` takes.
        dataset: A `DatasetDict`, or what `load_dataset` takes.
        out: A folder for `result.json`, the per-item outcomes, the trained probe and `report.html`.
        **options: The flags of `cmc-eval probe`, with underscores: `layers="all"`, `protocol="knn"`, `image_size=96`,
            `shots=16`, `data_dir=...` and so on. `protocol` may also be a scikit-learn estimator, a list of them or a
            `Method`; `target` a `Target`; and `scores` a list of what `make_score` gives.
    """
    return _evaluate("probe", encoder, dataset, out, options)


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
    return _evaluate("retrieve", encoder, dataset, out, options)


def _evaluate(
    command: str, encoder: EncoderSource, dataset: DatasetSource, out: PathLike | None, options: Mapping[str, object]
) -> Result:
    folder = None if out is None else Path(out)
    if folder is not None:
        require_writable(folder)  # before the work, not after it
    return execute(prepare_run(command, encoder, dataset, options), folder)
