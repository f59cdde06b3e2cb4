"""Picks the reader that an encoder's views need."""

from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.features.reading import FrameSampling, StackReader
from cmc_eval.loaders.facts import DatasetFacts
from cmc_eval.loaders.source import CacheDir


def reader_for(
    encoder: FrozenEncoder, facts: DatasetFacts, sampling: FrameSampling | None = None, cache_dir: CacheDir = None
) -> StackReader:
    """`sampling` is given for video datasets alone."""
    return StackReader(encoder.preprocessing, sampling)
