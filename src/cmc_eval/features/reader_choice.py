"""Picks the reader that an encoder's views need."""

from cmc_eval.cmc.views.view_set import ViewSet
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.source import CacheDir
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError
from cmc_eval.features.reading import FrameSampling, StackReader


def reader_for(
    encoder: FrozenEncoder, facts: DatasetFacts, frames: int | None = None, clips: int = 1, cache_dir: CacheDir = None
) -> StackReader:
    """`frames` and `clips` apply to video. A model that takes a whole clip has its own number of frames."""
    own, name = encoder.backbone.frames, encoder.origin["id"]
    if own > 1 and "video" not in facts.columns:
        raise InputError(f"{name} takes clips of {own} frames, and {facts.name} holds no video. Name an image encoder.")
    if own > 1 and frames not in (None, own):
        raise InputError(f"{name} takes {own} frames, not --frames {frames}. Leave it out, or see --model-args.")
    sampling = (
        FrameSampling(own if own > 1 else frames or FrameSampling.frames, clips) if "video" in facts.columns else None
    )
    if ViewSet(encoder.views).color_only:
        return StackReader(encoder.preprocessing, sampling)
    from cmc_eval.cmc.views.reader import ViewReader  # loads transformers, which a timm encoder does not need

    config = encoder.backbone.network.config
    return ViewReader(config, config.view_set(encoder.views), encoder.preprocessing, facts, sampling, cache_dir)
