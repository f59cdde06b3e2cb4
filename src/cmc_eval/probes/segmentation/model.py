"""SegmentationProbe: a linear head or a decoder on a frozen encoder's maps, as a transformers model."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import datasets
import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers.utils import ModelOutput

from cmc_eval.encoders.frozen import FrozenEncoder, Layers
from cmc_eval.errors import InputError
from cmc_eval.features.masks import check_classes, logits_at, predicted_mask, sample_pixels
from cmc_eval.features.reader_choice import reader_for
from cmc_eval.features.reading import StackReader
from cmc_eval.features.whole_image import WholeImage, map_channels, whole_image_for
from cmc_eval.files.images import read_image
from cmc_eval.loaders.facts import DatasetFacts, Intrinsics, describe
from cmc_eval.metrics.confusion import LabelRules
from cmc_eval.metrics.trainer_hooks import MetricHook, trainer_metrics
from cmc_eval.probes.probe_model import ProbeModel, label_maps
from cmc_eval.probes.segmentation.config import SegmentationProbeConfig, check_head
from cmc_eval.probes.segmentation.heads import HEADS, Standardiser
from cmc_eval.probes.segmentation.inputs import PADDING, SegmentationCollator, SegmentationImageProcessor

Maps = Mapping[str, torch.Tensor]
LAST_BLOCKS = {"linear": 2, "decoder": 4}
LOSS_PIXELS = 4096
_NEVER = -1e4  # the ignored label's logit; finite, because it is interpolated


@dataclass
class SegmentationProbeOutput(ModelOutput):
    """`logits` are (B, classes, h, w), coarser than the image. With `mask_sizes`, `masks` takes their place."""

    loss: torch.Tensor | None = None
    logits: torch.Tensor | None = None
    masks: torch.Tensor | None = None


class SegmentationProbe(ProbeModel):
    """A frozen encoder and segmentation heads, all trained from one pass of it. Build one with `from_encoder`."""

    config_class = SegmentationProbeConfig
    is_calibrated: torch.Tensor
    standardisers: Any

    def __init__(self, config: SegmentationProbeConfig, encoder: FrozenEncoder | None = None) -> None:
        super().__init__(config)
        if not (config.heads and config.channels):
            raise InputError("The config lists no heads. Use SegmentationProbe.from_encoder(encoder, labels).")
        # Sorted, as config.json stores them.
        self.layers = sorted(config.channels)
        self.standardisers = nn.ModuleList(Standardiser(config.channels[layer]) for layer in self.layers)
        self.register_buffer("is_calibrated", torch.zeros(()))
        self.heads = nn.ModuleList()
        with torch.random.fork_rng(devices=[]):
            for spec in config.heads:
                torch.default_generator.manual_seed(config.seed)  # so that a head does not depend on the others
                channels = [config.channels[layer] for layer in spec["layers"]]
                self.heads.append(HEADS[config.head](channels, config.num_labels))
        self.post_init()
        if encoder is not None:
            self.attach(encoder)

    @classmethod
    def from_encoder(
        cls,
        encoder: FrozenEncoder,
        labels: int | Sequence[str],
        *,
        head: str = "linear",
        layers: Layers = "last",
        last_blocks: int | None = None,
        ignore_index: int | None = None,
        image_size: int | None = None,
        learning_rates: Sequence[float] | None = None,
        seed: int = 0,
    ) -> Self:
        """One head per layer, or per layer and learning rate. `labels` is the class names, or their number.

        Each head reads its layer and the `last_blocks` - 1 before it: 2 in all for `linear`, 4 for `decoder`.
        `image_size` is the short side that images are resized to.
        """
        classes = label_maps(labels)
        check_head(head)
        check_classes(len(classes["id2label"]), ignore_index)
        whole = whole_image_for(encoder, image_size)
        channels = map_channels(encoder, whole)
        if last_blocks is not None and not 1 <= last_blocks <= len(channels):
            raise InputError(f"--last-blocks must be from 1 to {len(channels)}, got {last_blocks}.")
        known, depth = list(channels), last_blocks or LAST_BLOCKS[head]
        joined = [known[: known.index(layer) + 1][-depth:] for layer in _layers_with_maps(encoder, layers, known)]
        rates: Sequence[float | None] = learning_rates or [None]
        config = SegmentationProbeConfig(
            head=head,
            heads=[{"layers": each, "learning_rate": rate} for each in joined for rate in rates],
            channels={layer: channels[layer] for each in joined for layer in each},
            ignore_index=None if ignore_index is None else int(ignore_index),
            whole_image=whole.to_dict(),
            seed=seed,
            **classes,
        )
        return cls(config, encoder)

    @property
    def label_rules(self) -> LabelRules:
        return LabelRules(self.config.num_labels, self.config.ignore_index)

    def image_processor(self) -> Any:
        return SegmentationImageProcessor(self.config.whole_image)

    def reader(self, facts: DatasetFacts) -> StackReader:
        """Reads this dataset's rows. Its depth scale and camera are kept for `segment`."""
        self.config.depth_scale = facts.depth_scale
        self.config.intrinsics = list(facts.intrinsics) if facts.intrinsics else None
        reader = reader_for(self.encoder, facts)
        reader.preprocessing = WholeImage.from_dict(self.config.whole_image)
        return reader

    def trainer_defaults(self, dataset: object) -> tuple[SegmentationCollator, MetricHook]:
        """The collator and `compute_metrics` that `LinearProbeTrainer` uses unless it is given others."""
        facts = describe({"train": dataset}) if isinstance(dataset, datasets.Dataset) else self._known_facts()
        hook = trainer_metrics("mean_iou", num_labels=self.config.num_labels, ignore_index=self.config.ignore_index)
        return SegmentationCollator(self.reader(facts), self.label_rules), hook

    def calibrate(self, images: Iterable[Maps]) -> None:
        """Fix each channel's mean and scale from (C, H, W) maps. Otherwise the first training batch does."""
        moments = [[Standardiser.moments_of(maps[layer]) for layer in self.layers] for maps in images]
        for standardiser, own in zip(self.standardisers, zip(*moments, strict=True), strict=True):
            standardiser.calibrate(own)
        self.is_calibrated.fill_(1)

    def with_one_head(self, index: int) -> Self:
        """A probe with a copy of that head alone, on the same encoder."""
        config, spec = copy.deepcopy(self.config), self.config.heads[index]
        config.update({"heads": [spec], "selected_head": -1})
        config.channels = {layer: config.channels[layer] for layer in spec["layers"]}
        probe = type(self)(config, self.encoder)
        probe.heads[0].load_state_dict(self.heads[index].state_dict())
        for layer, standardiser in zip(probe.layers, probe.standardisers, strict=True):
            standardiser.load_state_dict(self.standardisers[self.layers.index(layer)].state_dict())
        probe.is_calibrated.copy_(self.is_calibrated)
        return probe.eval()

    @torch.no_grad()
    def segment(self, image: object, *, depth: object = None) -> np.ndarray:
        """The class of each pixel, (H, W), of a PIL image, an array or a path.

        An encoder with depth or normal views also needs `depth`, in the training set's units.
        """
        picture = read_image(image)
        reader = self.reader(self._known_facts())
        if ("depth" in reader.columns) != (depth is not None):
            needs = "needs a depth map" if depth is None else "takes no depth map"
            raise InputError(f"depth: an encoder of the views {', '.join(self.encoder.views)} {needs}.")
        maps = self._encode(None, reader.read({"image": picture, "depth": depth}).to(self.device))
        [logits] = self.head_logits(maps, [self.config.selected_head])
        return predicted_mask(logits[0], (picture.height, picture.width)).cpu().numpy()

    def head_logits(self, maps: Maps, heads: Iterable[int]) -> list[torch.Tensor]:
        """For each of `heads`, (B, classes, h, w) from the encoder's (B, C, H, W) maps."""
        with torch.autocast(self.device.type, enabled=False):
            scaled = {layer: each(maps[layer]) for layer, each in zip(self.layers, self.standardisers, strict=True)}
            found = [self.heads[i]([scaled[layer] for layer in self.config.heads[i]["layers"]]) for i in heads]
        if self.config.ignore_index in range(self.config.num_labels):
            ignored = torch.tensor([self.config.ignore_index], device=self.device)
            found = [logits.index_fill(1, ignored, _NEVER) for logits in found]
        return found

    def forward(
        self,
        pixel_values: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        mask_sizes: torch.Tensor | None = None,
        stacks: Sequence[torch.Tensor] | None = None,
        maps: Sequence[Maps] | None = None,
    ) -> SegmentationProbeOutput:
        """Takes `pixel_values` (B, C, H, W) and `labels` (B, H, W) of any size, or what the collator makes.

        The loss is the cross-entropy of upsampled logits at a sample of each mask's pixels, summed over the heads.
        """
        groups = self._maps_by_shape(pixel_values, stacks, maps)
        if self.training and not self.is_calibrated:
            self.calibrate({k: v[at] for k, v in each.items()} for rows, each in groups for at in range(len(rows)))
        active, selected = self.active_heads()
        logits = [(rows, self.head_logits(each, active)) for rows, each in groups]
        sizes = None if mask_sizes is None else [tuple(size) for size in mask_sizes.tolist()]
        loss = None
        if labels is not None:
            masks = [row[: h * w].view(h, w) for row, (h, w) in zip(labels, sizes, strict=True)] if sizes else labels
            loss = self._loss(logits, list(masks), active)
        if sizes and self.training:
            return SegmentationProbeOutput(loss=loss)
        own = {row: found[active.index(selected)][at] for rows, found in logits for at, row in enumerate(rows)}
        if not sizes:
            return SegmentationProbeOutput(loss=loss, logits=torch.stack([own[row] for row in sorted(own)]))
        flat = [predicted_mask(own[row], size).flatten().int() for row, size in enumerate(sizes)]
        return SegmentationProbeOutput(loss=loss, masks=pad_sequence(flat, batch_first=True, padding_value=PADDING))

    def _known_facts(self) -> DatasetFacts:
        camera = Intrinsics(*self.config.intrinsics) if self.config.intrinsics else None
        return DatasetFacts(
            "the dataset", columns=("image", "mask", "depth"), depth_scale=self.config.depth_scale, intrinsics=camera
        )

    def _encode(self, pixel_values: torch.Tensor | None, stacks: torch.Tensor | None) -> Maps:
        return self.encoder.feature_maps(self.encoder_input(pixel_values, stacks), self.layers)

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

    def _loss(
        self, logits: list[tuple[list[int], list[torch.Tensor]]], masks: list[torch.Tensor], heads: list[int]
    ) -> torch.Tensor:
        generator = None if self.training else torch.Generator().manual_seed(0)
        samples = [sample_pixels(mask, LOSS_PIXELS, generator) for mask in masks]
        places, targets = (torch.stack(each) for each in zip(*samples, strict=True))
        if self.config.ignore_index is not None:
            targets = targets.masked_fill(targets == self.config.ignore_index, PADDING)
        targets, labelled = targets[[row for rows, _ in logits for row in rows]], (targets != PADDING).sum()
        losses = []
        for at, head in enumerate(heads):
            sampled = torch.cat([logits_at(found[at], places[rows]) for rows, found in logits])
            loss = functional.cross_entropy(sampled, targets, reduction="sum") / labelled.clamp(min=1)
            if self.training and len(heads) > 1 and not loss.isfinite():
                # A diverged head gets a zero gradient: Trainer's gradient norm would carry its NaN to the others.
                loss = torch.stack([each.nan_to_num().mul(0).sum() for each in self.heads[head].parameters()]).sum()
            losses.append(loss)
        return torch.stack(losses).sum()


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
