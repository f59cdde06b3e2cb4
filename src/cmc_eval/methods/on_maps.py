"""What the methods for masks, depth and normals share: stored maps of the whole image, and a probe that reads them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from tqdm.auto import tqdm

from cmc_eval.core.record_parts import Params
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.patches import whole_patches
from cmc_eval.features.extraction import Readout
from cmc_eval.findings import info, report
from cmc_eval.methods.base import Method, TargetType
from cmc_eval.methods.feature_request import FeatureRequest
from cmc_eval.methods.selection import Candidate
from cmc_eval.methods.training_set import LayerFeatures, TrainingSet
from cmc_eval.models.maps.heads import joined
from cmc_eval.models.maps.model import MapProbe, MapProbeConfig
from cmc_eval.models.registration import register_models


class FittedHead(NamedTuple):
    """A probe with one head, without its encoder and on the CPU, so that it can be sent to other processes."""

    config: MapProbeConfig
    weights: dict[str, torch.Tensor]
    parameter_count: int


class MapMethod(Method[TargetType]):
    """A candidate's model is a `FittedHead`. That head may read several layers, and is named by the deepest."""

    reads_vectors = False
    template: MapProbe  # untrained, with a head for each layer

    @abstractmethod
    def new_probe(self, encoder: FrozenEncoder, rates: Sequence[float] | None = None, seed: int = 0) -> MapProbe:
        """Return an untrained probe, with a head for each layer and learning rate."""

    @property
    def input_options(self) -> dict[str, Any]:
        """The options that say what a probe's heads read."""
        return {
            "layers": self.options.get("layers", "last"),
            "last_blocks": self.options.get("last_blocks"),
            "image_size": self.options.get("image_size"),
        }

    def request_features(self, encoder: FrozenEncoder) -> FeatureRequest:
        register_models()
        self.template = self.new_probe(encoder)
        reader = self.template.reader(self.target.dataset)
        _report_size(reader.preprocessing.resize, self.options.get("image_size"))
        return FeatureRequest(
            encoder,
            layers=tuple(spec["layers"][-1] for spec in self.template.config.heads),
            readout=Readout(tuple(self.template.layers), pooling=None),
            reader=reader,
            description={"preprocessing": self.template.config.whole_image | {"crop": None}},
        )

    def head_index(self, layer: str) -> int:
        """Return the index of the template's head for that layer."""
        return [spec["layers"][-1] for spec in self.template.config.heads].index(layer)

    def build_probe(self, request: FeatureRequest, best: Candidate) -> MapProbe:
        probe = type(self.template)(best.model.config)
        probe.load_state_dict(best.model.weights, assign=True)
        probe.attach(self.template.encoder)
        return probe.eval()

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        return {
            "last_blocks": max(len(spec["layers"]) for spec in self.template.config.heads),
            "reads": best.model.config.heads[0]["layers"],
            "head_parameters": best.model.parameter_count,
        }

    def describe_layer(self, best: Candidate) -> Params:
        config = best.model.config
        return {"reads": config.heads[0]["layers"], "dimensions": sum(config.channels.values())}


class StoredMaps:
    """Each image's (C, H, W) maps by layer, read when they are asked for."""

    def __init__(self, features: LayerFeatures, layers: Sequence[str]) -> None:
        self._features = {layer: features[layer] for layer in layers}
        self._count = len(features[layers[0]])

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {layer: torch.from_numpy(rows[index : index + 1][0]) for layer, rows in self._features.items()}

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        return (self[index] for index in range(len(self)))

    def joined(self, device: torch.device) -> Iterator[torch.Tensor]:
        """Yield one (C, H, W) map for each image, with the channels in the order of the layers."""
        for maps in self:
            yield joined([grid[None].to(device) for grid in maps.values()])[0]


def map_candidate(probe: MapProbe, params: Params, state: object = None) -> Candidate:
    """Return the candidate of a probe with one head."""

    @torch.no_grad()
    def predict(features: LayerFeatures) -> Iterator[torch.Tensor]:
        for maps in tqdm(StoredMaps(features, probe.layers), "Predicting", unit="image", delay=5, leave=False):
            batch = {layer: grid[None].to(probe.device) for layer, grid in maps.items()}
            [logits] = probe.head_logits(batch, heads=[0])
            yield logits[0]

    weights = {key: value.cpu() for key, value in probe.state_dict().items() if not key.startswith("encoder.")}
    head = FittedHead(probe.config, weights, sum(parameter.numel() for parameter in probe.heads.parameters()))
    return Candidate(probe.config.heads[0]["layers"][-1], params, predict, head, state)


def _report_size(size: int | tuple[int, int], asked: int | None) -> None:
    if not isinstance(size, int):
        message = f"The encoder takes one shape only, so every image is squeezed to {size[0]} x {size[1]} pixels."
        report(info("squeezed_images", message))
    elif asked is not None and asked != size:
        report(whole_patches(size, asked))
