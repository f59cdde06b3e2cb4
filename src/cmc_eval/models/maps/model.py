"""MapProbe: heads on a frozen encoder's maps of the whole image."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import nn
from transformers import BaseImageProcessor, BatchFeature

from cmc_eval.data.facts import DatasetFacts, Intrinsics
from cmc_eval.encoders.frozen import FrozenEncoder, Layers
from cmc_eval.errors import InputError
from cmc_eval.features.reader_choice import reader_for
from cmc_eval.features.reading import StackReader
from cmc_eval.features.whole_image import WholeImage, map_channels, whole_image_for
from cmc_eval.files.images import read_image
from cmc_eval.models.maps.heads import Standardiser
from cmc_eval.models.probe_model import ProbeConfig, ProbeModel

Maps = Mapping[str, torch.Tensor]
Groups = list[tuple[list[int], list[torch.Tensor]]]  # a batch's rows of one shape, and each head's output for them
LOSS_PIXELS = 4096
PADDING = -100  # Trainer's own


class MapProbeConfig(ProbeConfig):
    """Each of its `heads` has the `layers` that it reads, shallow to deep.

    Args:
        head: The kind of the heads.
        channels: The channels of each layer that a head reads.
        whole_image: How an image is resized and normalised.
        depth_scale, intrinsics: The training set's metres per unit and camera.
    """

    head: str = "linear"
    channels: dict[str, int] | None = None
    whole_image: dict[str, Any] | None = None
    depth_scale: float | None = None
    intrinsics: list[float] | None = None


class WholeImageProcessor(BaseImageProcessor):
    """Resizes the whole image, as uint8. The encoder normalises it on its own device, exactly as during the run."""

    def __init__(self, whole_image: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.whole_image = whole_image or WholeImage().to_dict()

    def preprocess(self, images: object, return_tensors: str | None = "pt", **kwargs: Any) -> BatchFeature:
        stacks = WholeImage.from_dict(self.whole_image).to_batch(images)
        return BatchFeature({"pixel_values": stacks}, tensor_type=return_tensors)


class MapProbe(ProbeModel):
    is_calibrated: torch.Tensor
    standardisers: Any

    def __init__(self, config: MapProbeConfig, encoder: FrozenEncoder | None = None) -> None:
        super().__init__(config)
        if not (config.heads and config.channels):
            raise InputError(f"The config lists no heads. Use {type(self).__name__}.from_encoder.")
        # Sorted, as config.json stores them.
        self.layers = sorted(config.channels)
        self.standardisers = nn.ModuleList(Standardiser(config.channels[layer]) for layer in self.layers)
        self.register_buffer("is_calibrated", torch.zeros(()))
        self.heads = nn.ModuleList()
        with torch.random.fork_rng(devices=[]):
            for spec in config.heads:
                torch.default_generator.manual_seed(config.seed)  # so that a head does not depend on the others
                self.heads.append(self._new_head([config.channels[layer] for layer in spec["layers"]], spec))
        self.post_init()
        if encoder is not None:
            self.attach(encoder)

    def _new_head(self, channels: list[int], spec: Mapping[str, Any]) -> nn.Module:
        raise NotImplementedError

    def image_processor(self) -> Any:
        return WholeImageProcessor(self.config.whole_image)

    def reader(self, facts: DatasetFacts) -> StackReader:
        """Reads this dataset's rows. Its depth scale and camera are kept for new images."""
        self.config.depth_scale = facts.depth_scale
        self.config.intrinsics = list(facts.intrinsics) if facts.intrinsics else None
        reader = reader_for(self.encoder, facts)
        reader.preprocessing = WholeImage.from_dict(self.config.whole_image)
        return reader

    def calibrate(self, images: Iterable[Maps]) -> None:
        """Fix each channel's mean and scale from (C, H, W) maps. Otherwise the first training batch does."""
        moments = [[Standardiser.moments_of(maps[layer]) for layer in self.layers] for maps in images]
        for standardiser, own in zip(self.standardisers, zip(*moments, strict=True), strict=True):
            standardiser.calibrate(own)
        self.is_calibrated.fill_(1)

    def with_one_head(self, index: int) -> Self:
        """A probe with a copy of that head alone, on the same encoder."""
        probe = self._with_empty_head(self.config.heads[index])
        probe.heads[0].load_state_dict(self.heads[index].state_dict())
        for layer, standardiser in zip(probe.layers, probe.standardisers, strict=True):
            standardiser.load_state_dict(self.standardisers[self.layers.index(layer)].state_dict())
        probe.is_calibrated.copy_(self.is_calibrated)
        return probe

    def head_logits(self, maps: Maps, heads: Iterable[int]) -> list[torch.Tensor]:
        """For each of `heads`, (B, outputs, h, w) from the encoder's (B, C, H, W) maps."""
        with torch.autocast(self.device.type, enabled=False):
            scaled = {layer: each(maps[layer]) for layer, each in zip(self.layers, self.standardisers, strict=True)}
            return [self.heads[i]([scaled[layer] for layer in self.config.heads[i]["layers"]]) for i in heads]

    def _with_empty_head(self, spec: Mapping[str, Any]) -> Self:
        config = copy.deepcopy(self.config)
        config.update({"heads": [dict(spec)], "selected_head": -1})
        config.channels = {layer: config.channels[layer] for layer in spec["layers"]}
        return type(self)(config, self.encoder).eval()

    def _output_for(self, image: object, depth: object = None) -> tuple[torch.Tensor, tuple[int, int]]:
        """The selected head's (outputs, h, w) for one image, and that image's height and width."""
        picture = read_image(image)
        reader = self.reader(self._known_facts())
        if ("depth" in reader.columns) != (depth is not None):
            needs = "needs a depth map" if depth is None else "takes no depth map"
            raise InputError(f"depth: an encoder of the views {', '.join(self.encoder.views)} {needs}.")
        maps = self._encode(None, reader.read({"image": picture, "depth": depth}).to(self.device))
        return self.head_logits(maps, [self.config.selected_head])[0][0], (picture.height, picture.width)

    def _known_facts(self) -> DatasetFacts:
        camera = Intrinsics(*self.config.intrinsics) if self.config.intrinsics else None
        return DatasetFacts(
            "the dataset", columns=("image", "mask", "depth"), depth_scale=self.config.depth_scale, intrinsics=camera
        )

    def _encode(self, pixel_values: torch.Tensor | None, stacks: torch.Tensor | None) -> Maps:
        return self.encoder.feature_maps(self.encoder_input(pixel_values, stacks), self.layers)

    def _run_heads(
        self, pixel_values: torch.Tensor | None, stacks: Sequence[torch.Tensor] | None, maps: Sequence[Maps] | None
    ) -> tuple[Groups, list[torch.Tensor]]:
        """The outputs of the active heads, and each row's of the selected one."""
        groups = self._maps_by_shape(pixel_values, stacks, maps)
        if self.training and not self.is_calibrated:
            self.calibrate({k: v[at] for k, v in each.items()} for rows, each in groups for at in range(len(rows)))
        active, selected = self.active_heads()
        outputs = [(rows, self.head_logits(each, active)) for rows, each in groups]
        own = {row: found[active.index(selected)][at] for rows, found in outputs for at, row in enumerate(rows)}
        return outputs, [own[row] for row in sorted(own)]

    def _summed(self, losses: Sequence[torch.Tensor]) -> torch.Tensor:
        """A diverged head gets a zero gradient: Trainer's gradient norm would carry its NaN to the others."""
        if self.training and len(losses) > 1:
            losses = [
                loss
                if loss.isfinite()
                else torch.stack([each.nan_to_num().mul(0).sum() for each in head.parameters()]).sum()
                for loss, head in zip(losses, self.heads, strict=True)
            ]
        return torch.stack(list(losses)).sum()

    def _maps_by_shape(
        self, pixel_values: torch.Tensor | None, stacks: Sequence[torch.Tensor] | None, maps: Sequence[Maps] | None
    ) -> list[tuple[list[int], Maps]]:
        """The batch's rows in groups of one shape, each with its maps."""
        if maps is not None:
            groups = _equal([tuple(each[layer].shape for layer in self.layers) for each in maps])
            return [(rows, {k: torch.stack([maps[row][k] for row in rows]) for k in self.layers}) for rows in groups]
        if stacks is not None:
            groups = _equal([stack.shape for stack in stacks])
            return [(rows, self._encode(None, torch.stack([stacks[row] for row in rows]))) for rows in groups]
        found = self._encode(pixel_values, None)
        return [(list(range(len(found[self.layers[0]]))), found)]


def head_layout(
    encoder: FrozenEncoder,
    layers: Layers,
    last_blocks: int | None,
    usual_blocks: int,
    image_size: int | None,
    learning_rates: Sequence[float] | None,
) -> dict[str, Any]:
    """The fields of a `MapProbeConfig` with a head for each layer, or for each layer and learning rate."""
    whole = whole_image_for(encoder, image_size)
    channels = map_channels(encoder, whole)
    if last_blocks is not None and not 1 <= last_blocks <= len(channels):
        raise InputError(f"--last-blocks must be from 1 to {len(channels)}, got {last_blocks}.")
    known, depth = list(channels), last_blocks or usual_blocks
    joined = [known[: known.index(layer) + 1][-depth:] for layer in _layers_with_maps(encoder, layers, known)]
    rates: Sequence[float | None] = learning_rates or [None]
    return {
        "heads": [{"layers": each, "learning_rate": rate} for each in joined for rate in rates],
        "channels": {layer: channels[layer] for each in joined for layer in each},
        "whole_image": whole.to_dict(),
    }


def unflattened(labels: torch.Tensor, sizes: torch.Tensor | None) -> list[torch.Tensor]:
    """Each image's (H, W) truth, from the collator's padded rows or from a plain batch."""
    if sizes is None:
        return list(labels)
    return [row[: h * w].view(h, w) for row, (h, w) in zip(labels, sizes.tolist(), strict=True)]


def _layers_with_maps(encoder: FrozenEncoder, layers: Layers, known: list[str]) -> list[str]:
    """Here "last" and "all" mean of those in `known`."""
    resolved = encoder.resolve_layers(layers)
    asked = [name.strip() for name in layers.split(",")] if isinstance(layers, str) else list(layers)
    if mapless := [name for name in resolved if name in asked and name not in known]:
        raise InputError(f"Layer {mapless[0]} has no map of its own to segment. Choose from: {', '.join(known)}.")
    return [name for name in known if name in resolved or (name == known[-1] and "last" in asked)]


def _equal(keys: Sequence[Any]) -> list[list[int]]:
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return list(rows.values())
