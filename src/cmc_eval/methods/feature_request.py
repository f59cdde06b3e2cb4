"""What a method asks of the encoder. The engine extracts it."""

from dataclasses import asdict, dataclass

from cmc_eval.core.options.groups import Options
from cmc_eval.core.record_parts import Params
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.readers import StackReader
from cmc_eval.features.extraction import Readout
from cmc_eval.features.reader_choice import reader_for
from cmc_eval.files.cache_root import cache_root


@dataclass(frozen=True)
class FeatureRequest:
    encoder: FrozenEncoder
    layers: tuple[str, ...]  # those that validation chooses among, shallow to deep
    readout: Readout  # the layers that are extracted, and how they are pooled
    reader: StackReader  # how a row becomes the encoder's input
    description: Params  # additions to the record's `encoder`

    @property
    def frame_sampling(self) -> Params:
        """The frames and clips that are taken from each video. It is empty for images."""
        return asdict(self.reader.sampling) if self.reader.sampling else {}


def request_as_mieb(encoder: FrozenEncoder, dataset: DatasetFacts, options: Options) -> FeatureRequest:
    """MIEB reads CLIP after its projection."""
    usual_pooling = "projected" if encoder.backbone.has_projection else "default"
    return request_pooled(encoder, dataset, options, options.get("pooling", usual_pooling))


def request_pooled(encoder: FrozenEncoder, dataset: DatasetFacts, options: Options, pooling: str) -> FeatureRequest:
    """Return a request for the layers that the options name, on the encoder's own test crop."""
    layers = tuple(encoder.resolve_layers(options.get("layers", "last")))
    readout = Readout(layers, pooling, options.get("last_blocks") or 1)
    cache_dir = cache_root(options.get("cache_dir"))
    reader = reader_for(encoder, dataset, options.get("frames"), options.get("clips") or 1, cache_dir)
    return FeatureRequest(encoder, layers, readout, reader, {"preprocessing": encoder.preprocessing.to_dict()})
