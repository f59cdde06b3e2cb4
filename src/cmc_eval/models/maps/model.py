"""MapProbe: heads on a frozen encoder's maps of the whole image."""

import copy
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import datasets
import torch
from torch import nn

from cmc_eval.data.facts import DatasetFacts, Intrinsics, describe
from cmc_eval.encoders.frozen import FrozenEncoder, Layers
from cmc_eval.encoders.layers import layers_ending_with, listed_names
from cmc_eval.encoders.readers import StackReader
from cmc_eval.errors import InputError
from cmc_eval.features.masks import logits_at, sample_pixels
from cmc_eval.features.reader_choice import reader_for
from cmc_eval.features.whole_image import WholeImage, map_channels, whole_image_for
from cmc_eval.files.stored_images import read_stored
from cmc_eval.models.image_processors import WholeImageProcessor
from cmc_eval.models.maps.heads import Standardiser
from cmc_eval.models.probe_model import ProbeConfig, ProbeModel

Maps = Mapping[str, torch.Tensor]  # by layer
LOSS_PIXELS = 4096


class SameShapeMaps(NamedTuple):
    """Those rows of a batch whose maps have one shape, and so can be stacked."""

    rows: list[int]
    maps: Maps


class SameShapeOutputs(NamedTuple):
    rows: list[int]
    by_head: dict[int, torch.Tensor]  # (rows, outputs, h, w), by the index of each head that ran


class MapProbeConfig(ProbeConfig):
    """Each of its `heads` has the `layers` that it reads, shallow to deep.

    Args:
        head: The kind of the heads.
        channels: The channels of each layer that a head reads.
        whole_image: How an image is resized and normalised.
        depth_scale, depth_holes, intrinsics: The training set's metres per unit, its mark for no depth and its camera.
    """

    head: str = "linear"
    channels: dict[str, int] | None = None
    whole_image: dict[str, Any] | None = None
    depth_scale: float | None = None
    depth_holes: float | None = None
    intrinsics: list[float] | None = None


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
            for head_config in config.heads:
                torch.default_generator.manual_seed(config.seed)  # so that a head does not depend on the others
                channels = [config.channels[layer] for layer in head_config["layers"]]
                self.heads.append(self._new_head(channels, head_config))
        self.post_init()
        if encoder is not None:
            self.attach(encoder)

    def _new_head(self, channels: list[int], head_config: Mapping[str, Any]) -> nn.Module:
        raise NotImplementedError

    def image_processor(self) -> WholeImageProcessor:
        return WholeImageProcessor(self.config.whole_image)

    def read_as(self, facts: DatasetFacts) -> None:
        super().read_as(facts)
        whole_image = WholeImage.from_dict(self.config.whole_image)
        self.config.whole_image = replace(whole_image, pixels=self.encoder.preprocessing.pixels).to_dict()

    def reader(self, facts: DatasetFacts) -> StackReader:
        """Return the reader for this dataset's rows, and keep its depth scale and camera for new images."""
        facts = self.with_saved_camera(facts)
        self.config.depth_scale = facts.depth_scale
        self.config.depth_holes = facts.depth_holes
        self.config.intrinsics = list(facts.intrinsics) if facts.intrinsics else None
        reader = reader_for(self.encoder, facts)
        reader.preprocessing = WholeImage.from_dict(self.config.whole_image)
        return reader

    def calibrate(self, images: Iterable[Maps]) -> None:
        """Fix each channel's mean and scale from (C, H, W) maps. Otherwise the first training batch does."""
        moments: dict[str, list[torch.Tensor]] = {layer: [] for layer in self.layers}
        for maps in images:
            for layer in self.layers:
                moments[layer].append(Standardiser.moments_of(maps[layer]))
        for layer in self.layers:
            self._standardiser_of(layer).calibrate(moments[layer])
        self.is_calibrated.fill_(1)

    def with_empty_head(self, head_config: Mapping[str, Any]) -> Self:
        """Return a probe on the same encoder with one untrained head, which is described as in `config.heads`."""
        config = copy.deepcopy(self.config)
        config.heads = [dict(head_config)]
        config.selected_head = -1
        config.channels = {layer: config.channels[layer] for layer in head_config["layers"]}
        return type(self)(config, self.encoder).eval()

    def with_one_head(self, index: int) -> Self:
        """Return a probe on the same encoder with a copy of that head alone."""
        probe = self.with_empty_head(self.config.heads[index])
        probe.heads[0].load_state_dict(self.heads[index].state_dict())
        for layer in probe.layers:
            probe._standardiser_of(layer).load_state_dict(self._standardiser_of(layer).state_dict())
        probe.is_calibrated.copy_(self.is_calibrated)
        return probe

    def head_logits(self, maps: Maps, heads: Iterable[int]) -> list[torch.Tensor]:
        """Return (B, outputs, h, w) for each of `heads`, from the encoder's (B, C, H, W) maps."""
        with torch.autocast(self.device.type, enabled=False):
            standardised = {layer: self._standardiser_of(layer)(maps[layer]) for layer in self.layers}
            logits = []
            for index in heads:
                inputs = [standardised[layer] for layer in self.config.heads[index]["layers"]]
                logits.append(self.heads[index](inputs))
            return logits

    def _standardiser_of(self, layer: str) -> Standardiser:
        return self.standardisers[self.layers.index(layer)]

    def _predict_coarse(self, image: object, depth: object = None) -> tuple[torch.Tensor, tuple[int, int]]:
        """Return the selected head's (outputs, h, w) for one image, and that image's height and width."""
        picture = read_stored(image)
        reader = self.reader(self._training_facts())
        needs_depth = "depth" in reader.columns
        if needs_depth != (depth is not None):
            problem = "needs a depth map" if needs_depth else "takes no depth map"
            raise InputError(f"depth: an encoder of the views {', '.join(self.encoder.views)} {problem}.")
        stacks = reader.read({"image": picture, "depth": depth}).to(self.device)
        [logits] = self.head_logits(self._encode(None, stacks), [self.config.selected_head])
        width, height = picture.size
        return logits[0], (height, width)

    def _facts_of(self, dataset: object) -> DatasetFacts:
        """Return the facts of a Trainer's dataset. Only a `datasets.Dataset` has its own."""
        if isinstance(dataset, datasets.Dataset):
            return describe({"train": dataset})
        return self._training_facts()

    def _training_facts(self) -> DatasetFacts:
        """Return what the config remembers of the dataset that the probe was trained on."""
        camera = Intrinsics(*self.config.intrinsics) if self.config.intrinsics else None
        return DatasetFacts(
            "the dataset",
            columns=("image", "mask", "depth"),
            depth_scale=self.config.depth_scale,
            depth_holes=self.config.depth_holes,
            intrinsics=camera,
        )

    def _encode(self, pixel_values: torch.Tensor | None, stacks: torch.Tensor | None) -> Maps:
        return self.encoder.feature_maps(self.encoder_input(pixel_values, stacks), self.layers)

    def _run_heads(
        self,
        pixel_values: torch.Tensor | None,
        stacks: Sequence[torch.Tensor] | None = None,
        maps: Sequence[Maps] | None = None,
    ) -> list[SameShapeOutputs]:
        """Return the active heads' outputs for a batch, which is given in any one of the three forms."""
        parts = self._maps_by_shape(pixel_values, stacks, maps)
        if self.training and not self.is_calibrated:
            self.calibrate(_single_images(parts))
        heads = self.active_heads()
        outputs = []
        for part in parts:
            logits = self.head_logits(part.maps, heads)
            outputs.append(SameShapeOutputs(part.rows, dict(zip(heads, logits, strict=True))))
        return outputs

    def _maps_by_shape(
        self, pixel_values: torch.Tensor | None, stacks: Sequence[torch.Tensor] | None, maps: Sequence[Maps] | None
    ) -> list[SameShapeMaps]:
        parts = []
        if maps is not None:
            shapes = [tuple(image_maps[layer].shape for layer in self.layers) for image_maps in maps]
            for rows in _rows_by_key(shapes):
                stacked = {layer: torch.stack([maps[row][layer] for row in rows]) for layer in self.layers}
                parts.append(SameShapeMaps(rows, stacked))
        elif stacks is not None:
            for rows in _rows_by_key([stack.shape for stack in stacks]):
                batch = torch.stack([stacks[row] for row in rows])
                parts.append(SameShapeMaps(rows, self._encode(None, batch)))
        else:
            batch_maps = self._encode(pixel_values, None)
            batch_size = len(batch_maps[self.layers[0]])
            parts.append(SameShapeMaps(list(range(batch_size)), batch_maps))
        return parts

    def _selected_outputs(self, outputs: Sequence[SameShapeOutputs]) -> list[torch.Tensor]:
        """Return the selected head's (outputs, h, w) for each row, in the batch's order."""
        by_row = {}
        for part in outputs:
            for position, row in enumerate(part.rows):
                by_row[row] = part.by_head[self.selected_index][position]
        return [by_row[row] for row in sorted(by_row)]

    def _sample_for_loss(
        self, outputs: Sequence[SameShapeOutputs], truths: Sequence[torch.Tensor]
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Return each active head's (B, outputs, K) at K random pixels of every image, and the (B, K) truth there."""
        generator = None if self.training else torch.Generator().manual_seed(0)
        samples = [sample_pixels(truth, LOSS_PIXELS, generator) for truth in truths]
        places = torch.stack([image_places for image_places, _ in samples])
        values = torch.stack([image_values for _, image_values in samples])

        sampled_outputs = []
        for head in self.active_heads():
            sampled_outputs.append(torch.cat([logits_at(part.by_head[head], places[part.rows]) for part in outputs]))
        rows_as_joined = [row for part in outputs for row in part.rows]
        return sampled_outputs, values[rows_as_joined]

    def _total_loss(self, losses: Sequence[torch.Tensor]) -> torch.Tensor:
        """Return the sum of the active heads' losses."""
        losses = list(losses)
        if self.training and len(losses) > 1:
            for index, head in enumerate(self.heads):
                if not losses[index].isfinite():
                    # A diverged head gets a zero gradient: Trainer's gradient norm would carry its NaN to the others.
                    zeros = [parameter.nan_to_num().mul(0).sum() for parameter in head.parameters()]
                    losses[index] = torch.stack(zeros).sum()
        return torch.stack(losses).sum()


def head_layout(
    encoder: FrozenEncoder,
    layers: Layers,
    last_blocks: int | None,
    usual_blocks: int,
    image_size: int | None,
    learning_rates: Sequence[float] | None,
) -> dict[str, Any]:
    """Return the fields of a `MapProbeConfig` with a head for each layer, or for each layer and learning rate."""
    whole_image = whole_image_for(encoder, image_size)
    all_channels = map_channels(encoder, whole_image)
    map_layers = list(all_channels)
    if last_blocks is not None and not 1 <= last_blocks <= len(map_layers):
        raise InputError(f"--last-blocks must be from 1 to {len(map_layers)}, got {last_blocks}.")
    rates: Sequence[float | None] = learning_rates or [None]
    heads = []
    channels = {}
    for layer in _resolve_map_layers(encoder, layers, map_layers):
        head_layers = layers_ending_with(layer, map_layers, last_blocks or usual_blocks)
        for name in head_layers:
            channels[name] = all_channels[name]
        for rate in rates:
            heads.append({"layers": head_layers, "learning_rate": rate})
    return {"heads": heads, "channels": channels, "whole_image": whole_image.to_dict()}


def _resolve_map_layers(encoder: FrozenEncoder, layers: Layers, map_layers: list[str]) -> list[str]:
    """Return the layers that were asked for, where "last" and "all" count only `map_layers`."""
    resolved = encoder.resolve_layers(layers)
    asked = listed_names(layers)
    for name in resolved:
        if name in asked and name not in map_layers:
            raise InputError(f"Layer {name} has no map of its own to segment. Choose from: {', '.join(map_layers)}.")
    if "last" in asked:
        resolved.append(map_layers[-1])
    return [name for name in map_layers if name in resolved]


def _single_images(parts: Iterable[SameShapeMaps]) -> Iterator[Maps]:
    for part in parts:
        for position in range(len(part.rows)):
            yield {layer: batch[position] for layer, batch in part.maps.items()}


def _rows_by_key(keys: Sequence[Hashable]) -> list[list[int]]:
    """Return the rows of each distinct key, in the order in which the keys first come."""
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return list(rows.values())
