"""What retrieval and zero-shot classification share: their options, the scored split and the two towers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.image_text import EMBEDDING, ImageTextEncoder
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.features.extraction import Extractor, Readout
from cmc_eval.features.reading import FrameSampling, StackReader
from cmc_eval.features.texts import TextExtractor
from cmc_eval.loaders.labels import is_unlabeled
from cmc_eval.loaders.splits import standard_split
from cmc_eval.results.record import Result
from cmc_eval.results.tally import Tally
from cmc_eval.tasks.job import Job, describe_encoder
from cmc_eval.tasks.options import PathLike, RunOptions


@dataclass(frozen=True, kw_only=True)
class RetrieveOptions(RunOptions):
    split: str | None = None
    # Zero-shot classification. Each is a list, or a text file with an entry per line.
    templates: Sequence[str] | PathLike | None = None
    class_names: Sequence[str] | PathLike | None = None
    frames: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_counts("frames")


def scored_split(job: Job[RetrieveOptions]) -> str:
    usable = [name for name, rows in job.data.items() if not is_unlabeled(rows)]
    if not usable:
        raise InputError(f"{job.facts.name} has neither captions nor labels. Add one or the other.")
    if job.options.split is not None:
        asked = str(job.options.split)
        if (name := standard_split(asked) or asked) not in usable:
            raise unknown_name("split with captions or labels", asked, usable)
        return name
    name = next((name for name in ("test", "validation") if name in usable), usable[0])
    if name not in ("test", "validation"):
        job.note(f"{job.facts.name} has no test or validation split to score, so its {name} split is scored.")
    return name


@contextmanager
def hosted_towers(job: Job[RetrieveOptions], sampling: FrameSampling | None = None) -> Iterator[Extractor]:
    """The image tower's extractor, while the whole model is on the job's device and checked to stay frozen."""
    source = job.encoder_source
    if isinstance(source, FrozenEncoder) and not isinstance(source, ImageTextEncoder):
        raise InputError(
            f"The FrozenEncoder of {source.origin['id']} has no text tower. Give a CLIP or SigLIP model's name or "
            "folder, or an ImageTextEncoder."
        )
    encoder = job.load_encoder(ImageTextEncoder)
    with job.runtime.hosting(encoder), encoder.checked_frozen():
        yield Extractor(encoder, Readout((EMBEDDING,)), StackReader(encoder.preprocessing, sampling), job.runtime)


def embed_texts(job: Job[RetrieveOptions], images: Extractor, texts: Sequence[str], kind: str) -> np.ndarray:
    encoder = _whole_model(images)
    tokens, cut = encoder.tokenize(texts)
    if cut:
        job.note(f"{cut} of the {len(texts)} {kind} are cut to the model's {encoder.max_length} tokens.")
    return TextExtractor(encoder, job.runtime).extract(tokens)


def logit_scale(images: Extractor) -> float:
    return _whole_model(images).logit_scale


def embedding_result(
    job: Job[RetrieveOptions], images: Extractor, tallies: Mapping[str, Tally], protocol: dict[str, Any], **fields: Any
) -> Result:
    """Nothing is trained or chosen, so there is one layer and no validation."""
    scores = {key: tally.score for key, tally in tallies.items()}
    intervals = {key: tally.interval() for key, tally in tallies.items()}
    return job.result(
        encoder={**describe_encoder(images.encoder), "text": _whole_model(images).describe_text()},
        protocol={
            **protocol,
            "seed": job.options.seed,
            "similarity": "cosine",
            "ties": "first",
            "validation": None,
            "layer_choice": "as the only one that shares a space with the texts",
            "test_crops": 1,
        },
        layers=[{"name": EMBEDDING, "validation": {}, "test": scores, "intervals": intervals, "chosen": {}}],
        selected_layer=EMBEDDING,
        scores=scores,
        intervals=intervals,
        tallies=dict(tallies),
        **fields,
    )


def _whole_model(images: Extractor) -> ImageTextEncoder:
    assert isinstance(images.encoder, ImageTextEncoder)
    return images.encoder
