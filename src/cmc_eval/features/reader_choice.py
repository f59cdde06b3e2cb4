"""Picks how an encoder reads a dataset's rows: as images, or as which frames of a video."""

from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.source import CacheDir
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.readers import FrameSampling, StackReader
from cmc_eval.errors import InputError


def reader_for(
    encoder: FrozenEncoder, facts: DatasetFacts, frames: int | None = None, clips: int = 1, cache_dir: CacheDir = None
) -> StackReader:
    """Return the encoder's reader for this dataset. `frames` and `clips` apply to video."""
    holds_video = "video" in facts.columns
    model_frames = encoder.backbone.frames
    if model_frames > 1:  # it takes a whole clip, and so has its own number of frames
        name = encoder.origin["id"]
        if not holds_video:
            raise InputError(
                f"{name} takes clips of {model_frames} frames, and {facts.name} holds no video. Name an image encoder."
            )
        if frames not in (None, model_frames):
            raise InputError(
                f"{name} takes {model_frames} frames, not --frames {frames}. Leave it out, or see --model-args."
            )
        frames = model_frames
    sampling = FrameSampling(frames or FrameSampling.frames, clips) if holds_video else None
    return encoder.backbone.reader(facts, sampling, cache_dir)


def reading_as(encoder: FrozenEncoder, facts: DatasetFacts) -> FrozenEncoder:
    """Return the encoder with the dataset's bands and value range, which a probe on it is then saved with."""
    facts.pixels.require_channels(encoder.preprocessing.channels, facts.name)
    return encoder.with_pixel_reading(facts.pixels)
