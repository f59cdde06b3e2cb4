"""Picks the reader that an encoder's views need."""

from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.features.reading import FrameSampling, StackReader
from cmc_eval.loaders.facts import DatasetFacts
from cmc_eval.loaders.source import CacheDir
from cmc_eval.views.view_set import ViewSet


def reader_for(
    encoder: FrozenEncoder, facts: DatasetFacts, sampling: FrameSampling | None = None, cache_dir: CacheDir = None
) -> StackReader:
    sampling = (sampling or FrameSampling()) if "video" in facts.columns else None
    if ViewSet(encoder.views).color_only:
        return StackReader(encoder.preprocessing, sampling)
    from cmc_eval.features.view_reader import ViewReader  # loads transformers, which a timm encoder does not need

    config = encoder.backbone.network.config
    return ViewReader(config, config.view_set(encoder.views), encoder.preprocessing, facts, sampling, cache_dir)
