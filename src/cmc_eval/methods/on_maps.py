"""What the methods for masks, depth and normals share: stored maps of the whole image, and a probe that reads them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from tqdm.auto import tqdm

from cmc_eval.data.examples import Examples
from cmc_eval.encoders.patches import whole_patches
from cmc_eval.features.extraction import Extractor, Readout
from cmc_eval.findings import info, report
from cmc_eval.methods.base import Candidate, Method, Plan, TargetType
from cmc_eval.models.maps.heads import joined
from cmc_eval.models.maps.model import MapProbe
from cmc_eval.models.registration import register_models
from cmc_eval.targets.base import Facts


class MapMethod(Method[TargetType]):
    reads_vectors = False

    @abstractmethod
    def new_probe(self, rates: Sequence[float] | None = None, seed: int = 0) -> MapProbe:
        """Untrained, with a head for each layer and rate."""

    @property
    def reading(self) -> dict[str, Any]:
        """The options that say what a probe's heads read."""
        return {"layers": self.options.get("layers", "last")} | {
            name: self.options.get(name) for name in ("last_blocks", "image_size")
        }

    @cached_property
    def layout(self) -> MapProbe:
        """An untrained probe, which tells what the heads read."""
        register_models()
        return self.new_probe()

    @cached_property
    def layers(self) -> tuple[str, ...]:
        return tuple(spec["layers"][-1] for spec in self.layout.config.heads)

    @cached_property
    def extractor(self) -> Extractor:
        reader = self.layout.reader(self.job.facts)
        size, asked = reader.preprocessing.resize, self.options.get("image_size")
        if not isinstance(size, int):
            report(
                info(
                    "squeezed_images",
                    f"The encoder takes one shape only, so every image is squeezed to {size[0]} x {size[1]} pixels.",
                )
            )
        elif asked is not None and asked != size:
            report(whole_patches(size, asked))
        return Extractor(self.encoder, Readout(tuple(self.layout.layers), pooling=None), reader, self.job.runtime)

    def probe(self, selected: Candidate) -> MapProbe:
        assert isinstance(selected.head, MapProbe)
        return selected.head

    def describe(self, plan: Plan, selected: Candidate) -> Facts:
        probe = self.probe(selected)
        return {
            "last_blocks": max(len(spec["layers"]) for spec in self.layout.config.heads),
            "reads": probe.config.heads[0]["layers"],
            "head_parameters": sum(parameter.numel() for parameter in probe.heads.parameters()),
        }

    def describe_layer(self, best: Candidate, test: Examples) -> Facts:
        config = self.probe(best).config
        return {"reads": config.heads[0]["layers"], "dimensions": sum(config.channels.values())}

    def describe_encoder(self) -> Facts:
        return {"preprocessing": self.layout.config.whole_image | {"crop": None}}


class StoredMaps:
    """Each example's (C, H, W) maps by layer, read when they are asked for."""

    def __init__(self, examples: Examples, layers: Sequence[str]) -> None:
        self.count, self.stored = len(examples), {layer: examples.features(layer) for layer in layers}

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {layer: torch.from_numpy(rows[index : index + 1][0]) for layer, rows in self.stored.items()}

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        return map(self.__getitem__, range(self.count))

    def joined(self, device: torch.device) -> Iterator[torch.Tensor]:
        """As one (C, H, W) map each, in the order of the layers."""
        return (joined([grid[None].to(device) for grid in maps.values()])[0] for maps in self)


def map_candidate(probe: MapProbe, chosen: Facts) -> Candidate:
    """Of a probe with one head."""

    @torch.no_grad()
    def predict(examples: Examples) -> Iterator[torch.Tensor]:
        for maps in tqdm(
            StoredMaps(examples, probe.layers), "Predicting", len(examples), unit="image", delay=5, leave=False
        ):
            yield probe.head_logits({layer: grid[None].to(probe.device) for layer, grid in maps.items()}, [0])[0][0]

    return Candidate(probe.config.heads[0]["layers"][-1], chosen, predict, probe)
