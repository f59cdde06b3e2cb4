"""FrozenEncoder: every layer's features from one pass, with weights that never change."""

import copy
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from torch import nn

from cmc_eval.core.options.groups import POOLINGS, EncoderOptions
from cmc_eval.core.options.option import declared
from cmc_eval.core.typed_paths import RANDOM
from cmc_eval.encoders import patches
from cmc_eval.encoders.assembly import assemble
from cmc_eval.encoders.backbone import SIZE_ERRORS, Backbone, LayerOutput
from cmc_eval.encoders.families.module_backbone import OUTPUT, ModuleBackbone, input_channels
from cmc_eval.encoders.fingerprints import tensors_fingerprint
from cmc_eval.encoders.layers import layers_ending_with, listed_names, resolve_layers
from cmc_eval.encoders.normalisation import assumed_normalisation, for_channels, read_normalisation
from cmc_eval.encoders.patches import ImageSizeError
from cmc_eval.encoders.pooling_choice import choose_poolings
from cmc_eval.encoders.preprocessing import UINT16_STEPS, Preprocessing
from cmc_eval.encoders.spec import EncoderSpec, read_model_args
from cmc_eval.errors import InputError, first_line, unknown_name
from cmc_eval.files.pixels import PixelReading
from cmc_eval.findings import report

Layers = str | Sequence[str]
_SETTINGS_FILE = "frozen_encoder.json"


class FrozenEncoder(nn.Module):
    """A vision encoder that stays in eval mode and takes no gradients.

    Build one with `from_pretrained` or `from_module`. Calling it gives one vector per image for each layer, and
    `feature_maps` the maps. Both take uint8 or uint16 batches, as `preprocess` makes them, or floats that are
    already normalised.
    """

    _with_text = False

    # These are found by one pass through the network, when the encoder is built.
    size_multiple: int  # whole patches cover the image sizes that are multiples of this
    class_token_layers: list[str]
    default_poolings: dict[str, str]  # what `pooling="default"` comes to at each layer
    _own_poolings: dict[str, str]  # the same for `pooling="own"`; empty for a network with no head

    def __init__(self, backbone: Backbone, origin: dict[str, Any], image_size: int | None = None) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_(False)
        self.origin = origin
        self.image_size = None if image_size is None else int(image_size)
        self.eval()
        self._inspect_network()

    @classmethod
    def from_pretrained(
        cls,
        name_or_path: str | os.PathLike[str],
        *,
        image_size: int | None = None,
        revision: str | None = None,
        views: Sequence[str] | None = None,
        weights: str | os.PathLike[str] | None = None,
        weights_key: str | None = None,
        strip_prefix: str | None = None,
        model_args: str | Mapping[str, Any] | None = None,
        mean: Sequence[float] | float | None = None,
        std: Sequence[float] | float | None = None,
        ignore_weights: str | Sequence[str] | None = None,
        seed: int = 0,
    ) -> Self:
        """Load a transformers, timm, open_clip or CMC model, or a PEFT adapter, from the Hub or a folder.

        `random:NAME` gives its architecture with weights drawn from `seed`. `weights` is a checkpoint of your own for
        that architecture; `weights_key` and `strip_prefix` say where in it the encoder is, and `ignore_weights` which
        of its tensors may go unused. `model_args`, `mean` and `std` are settings that no shape shows.
        `image_size` is rounded to whole patches.
        """
        identifier = os.fspath(name_or_path)
        name = identifier.removeprefix(RANDOM)
        is_random = identifier.startswith(RANDOM)
        if image_size:
            size_option = declared(EncoderOptions)["image_size"]
            image_size = cast(int, size_option.checked("image_size", image_size))
        if weights is None and (weights_key is not None or strip_prefix is not None):
            raise InputError("--weights-key and --strip-prefix describe a checkpoint. Give it with --weights.")
        if weights is not None and is_random:
            raise InputError(f"--weights would replace the random weights of {identifier}. Use --encoder {name}.")

        saved_settings = _read_saved_settings(Path(name))
        asked_views = [] if views is None else listed_names(views)
        spec = EncoderSpec(
            name,
            pretrained=not is_random,
            revision=revision,
            preprocessing=Preprocessing.from_dict(saved_settings["preprocessing"]) if saved_settings else None,
            normalisation=read_normalisation(mean, std),
            views=asked_views or saved_settings.get("views"),
            model_args=read_model_args(model_args),
            ignore_weights=[] if ignore_weights is None else listed_names(ignore_weights),
            with_text=cls._with_text,
        )
        checkpoint = None if weights is None else Path(weights)

        def build(size: int | None) -> FrozenEncoder:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(seed) if is_random else 0)
                backbone, sources = assemble(replace(spec, image_size=size), checkpoint, weights_key, strip_prefix)
            preprocessing = spec.preprocessing.with_image_size(size) if spec.preprocessing else backbone.preprocessing
            backbone.use_preprocessing(for_channels(preprocessing, backbone.preprocessing.channels, spec.normalisation))
            origin = {"id": identifier, **sources, **backbone.describe()}
            if is_random:
                origin["seed"] = int(seed)
                backbone.seen_items = None
            return cls(backbone, origin, size or saved_settings.get("image_size"))

        encoder = patches.build_with_whole_patches(build, image_size)
        encoder._report_findings()
        # Left for a run to report: a saved probe is right to keep the size that it was trained at.
        if image_size is None and encoder.image_size and encoder.image_size % encoder.size_multiple:
            encoder.backbone.findings.append(patches.partial_patches(encoder.image_size, encoder.size_multiple))
        return cast(Self, encoder)

    @classmethod
    def from_module(
        cls,
        module: nn.Module,
        layers: Layers = OUTPUT,
        *,
        image_size: int | None = None,
        mean: Sequence[float] | float | None = None,
        std: Sequence[float] | float | None = None,
        interpolation: str = "bicubic",
        prefix_tokens: int | None = None,
        channels_last: bool | None = None,
        channels: int | None = None,
    ) -> Self:
        """Freeze a copy of `module` as it is now; the module itself is left alone.

        `layers` are names from `module.named_modules()`, or "output". The default preprocessing is ImageNet's: 256,
        then 224 pixels. `prefix_tokens` counts the class and register tokens before the patches, and `channels_last`
        says that maps are (B, H, W, C); both are otherwise read from the shapes. `image_size` is rounded to whole
        patches. `channels` is that of the input, for a module whose first convolution and `mean` do not show it.
        """
        normalisation = read_normalisation(mean, std)
        usual = Preprocessing(interpolation=interpolation).with_image_size(image_size)
        channel_count = input_channels(module, channels, normalisation, usual.crop)
        preprocessing = for_channels(usual, channel_count, normalisation)
        names = [layers] if isinstance(layers, str) else list(layers)
        if not names:
            raise InputError('layers is empty. Name submodules, or "output".')
        origin = {"id": f"module:{type(module).__name__}", "revision": None}

        def build(size: int | None) -> FrozenEncoder:
            backbone = ModuleBackbone(module, preprocessing.with_image_size(size), names, prefix_tokens, channels_last)
            backbone.findings += assumed_normalisation(usual, channel_count, normalisation)
            encoder = cls(backbone, origin, size)
            backbone.inspect_layers()
            if backbone.channels_last_layers or backbone.layer_names != names:
                encoder._inspect_network()  # only now are its maps the right way round, and in order
            return encoder

        encoder = patches.build_with_whole_patches(build, image_size)
        encoder._report_findings()
        return cast(Self, encoder)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write the weights, in their own library's format, with the preprocessing and views in use."""
        if isinstance(self.backbone, ModuleBackbone):
            raise InputError("An encoder made by from_module cannot be saved. Save the module's state_dict instead.")
        self.backbone.save(Path(folder))
        settings = {"preprocessing": self.preprocessing.to_dict(), "views": self.views, "image_size": self.image_size}
        (Path(folder) / _SETTINGS_FILE).write_text(json.dumps(settings, indent=2), encoding="utf-8")

    @property
    def layer_names(self) -> list[str]:
        """The names of its layers, from shallow to deep."""
        return list(self.backbone.layer_names)

    @property
    def preprocessing(self) -> Preprocessing:
        return self.backbone.preprocessing

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(self.backbone.views)

    @property
    def seen_items(self) -> np.ndarray | None:
        return self.backbone.seen_items

    @property
    def device(self) -> torch.device:
        return self.backbone.pixel_mean.device

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def preprocess(self, images: object) -> torch.Tensor:
        """Return the test crops of one image or a list (PIL images, arrays or paths): uint8 for photos, else uint16."""
        return self.preprocessing.to_batch(images)

    @torch.no_grad()
    def forward(
        self, pixel_values: torch.Tensor, layers: Layers = "last", *, pooling: str = "default", last_blocks: int = 1
    ) -> dict[str, torch.Tensor]:
        """Return float32 (B, D) for each layer. `last_blocks=N` joins each layer with the N - 1 before it."""
        pooling = self.resolve_pooling(pooling)
        if not 1 <= last_blocks <= len(self.layer_names):
            raise InputError(f"--last-blocks must be from 1 to {len(self.layer_names)}, got {last_blocks}.")
        blocks_of_layer = {}
        needed_layers = []
        for layer in self.resolve_layers(layers):
            blocks_of_layer[layer] = layers_ending_with(layer, self.layer_names, last_blocks)
            needed_layers += blocks_of_layer[layer]
        outputs = self._run(pixel_values, [name for name in self.layer_names if name in needed_layers])

        features = {}
        for layer, blocks in blocks_of_layer.items():
            if pooling == "cls+mean":  # as DINOv2 does: every class token, and the patch mean of the last block alone
                vectors = [self._pool(block, outputs[block], "cls") for block in blocks]
                vectors.append(self._pool(layer, outputs[layer], "mean"))
            else:
                vectors = [self._pool(block, outputs[block], pooling) for block in blocks]
            features[layer] = torch.cat(vectors, dim=1).float()
        return features

    @torch.no_grad()
    def feature_maps(self, pixel_values: torch.Tensor, layers: Layers = "last") -> dict[str, torch.Tensor]:
        """Return float32 (B, C, H, W) for each layer: its map, or its patch tokens in their places."""
        names = self.resolve_layers(layers)
        outputs = self._run(pixel_values, names)
        return {name: outputs[name].grid.float() for name in names}

    @torch.no_grad()
    def tokens(self, pixel_values: torch.Tensor, layers: Layers = "last") -> dict[str, torch.Tensor]:
        """Return float32 (B, N, D) for each layer: any class token, then the patches, of every moment of a clip."""
        names = self.resolve_layers(layers)
        outputs = self._run(pixel_values, names)
        return {name: outputs[name].as_tokens().float() for name in names}

    def resolve_layers(self, layers: Layers) -> list[str]:
        """Return the layers that "last", "all", "a,b" or a list of names stands for, from shallow to deep."""
        return resolve_layers(layers, self.layer_names)

    def resolve_pooling(self, pooling: str) -> str:
        """Return `pooling`, once it is checked; for "default", the family's default."""
        if pooling not in POOLINGS:
            raise unknown_name("pooling", pooling, POOLINGS)
        return self.backbone.default_pooling if pooling == "default" else pooling

    def pooling_used(self, layer: str, pooling: str) -> str:
        """Return what `pooling` comes to at one layer: cls, mean, cls+mean, grid, attention, own or projected."""
        pooling = self.resolve_pooling(pooling)
        if pooling == "default":
            return self.default_poolings.get(layer, pooling)
        if pooling == "projected":
            if not self.backbone.has_projection:
                raise InputError(f"{self.origin['id']} has no projection into a text's space. Use --pooling own.")
            return pooling if layer == self.layer_names[-1] else self.default_poolings.get(layer, pooling)
        if pooling != "own":
            return pooling
        if not self._own_poolings:
            raise InputError(f"{self.origin['id']} has no head to tell its own feature. Use --pooling mean or grid.")
        return self._own_poolings.get(layer, pooling)

    def with_preprocessing(self, preprocessing: Preprocessing) -> Self:
        """Return an encoder with the same weights behind another resize and crop."""
        backbone = copy.copy(self.backbone)
        backbone.preprocessing = preprocessing
        backbone.findings = [finding for finding in backbone.findings if finding.code not in patches.SIZE_FINDINGS]
        origin = {key: value for key, value in self.origin.items() if key != "position_embedding"}
        resized = type(self)(backbone, origin | backbone.describe(), preprocessing.crop[0])
        resized.default_poolings = self.default_poolings
        return resized

    def with_pixel_reading(self, reading: PixelReading) -> Self:
        """Return an encoder with the same weights that reads files' bands and values as a dataset does."""
        if reading == self.preprocessing.pixels:
            return self
        backbone = copy.copy(self.backbone)
        backbone.preprocessing = replace(self.preprocessing, pixels=reading)
        encoder = type(self)(backbone, self.origin, self.image_size)
        encoder.default_poolings = self.default_poolings
        return encoder

    def with_image_size(self, image_size: int | None) -> Self:
        """Return an encoder with the same weights that takes `image_size`, rounded to whole patches."""

        def build(size: int | None) -> FrozenEncoder:
            if size is None:
                return self
            return self.with_preprocessing(self.preprocessing.with_image_size(size))

        return cast(Self, patches.build_with_whole_patches(build, image_size))

    def weights_fingerprint(self) -> str:
        """Return a hash of every weight and saved buffer."""
        return tensors_fingerprint(self.backbone.network.state_dict())

    @contextmanager
    def checked_frozen(self) -> Iterator[str]:
        """Yield the weights' fingerprint, and raise if it is another afterwards."""
        fingerprint = self.weights_fingerprint()
        yield fingerprint
        self.require_weights(fingerprint)

    def require_weights(self, fingerprint: str) -> None:
        if self.weights_fingerprint() != fingerprint:
            raise InputError(
                f"The weights or buffers of {self.origin['id']} changed during the run, so it was not frozen and no "
                "score is given. Make its forward pass leave them alone in eval mode."
            )

    def example_input(self, count: int) -> torch.Tensor:
        """Return a fixed, normalised batch on the encoder's device."""
        return self.backbone.to_pixel_values(self.backbone.example_stacks(count).to(self.device))

    def _report_findings(self) -> None:
        for finding in self.backbone.findings:
            report(finding)

    def _run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        frames = self.backbone.frames
        if frames > 1:
            if pixel_values.ndim == 5 and pixel_values.shape[1] == frames:
                pixel_values = pixel_values.flatten(0, 1)
            if pixel_values.ndim != 4 or len(pixel_values) % frames:
                raise InputError(f"pixel_values: expected clips of {frames} frames, got {tuple(pixel_values.shape)}.")
        if pixel_values.ndim != 4:
            raise InputError(
                f"pixel_values: expected (batch, channels, height, width), got {tuple(pixel_values.shape)}."
            )
        pixel_values = pixel_values.to(self.device, non_blocking=self.device.type == "cuda")
        if pixel_values.dtype == torch.uint8:
            pixel_values = self.backbone.to_pixel_values(pixel_values)
        elif pixel_values.dtype == torch.uint16:
            pixel_values = self.backbone.to_pixel_values(pixel_values.float() / UINT16_STEPS)
        outputs = self.backbone.run(pixel_values, layers)
        last_output = outputs.get(self.layer_names[-1])
        if self.backbone.has_projection and last_output is not None and last_output.own_feature is not None:
            own_feature = last_output.own_feature
            last_output.projected = lambda: self.backbone.project(pixel_values, own_feature())
        return outputs

    def _pool(self, layer: str, output: LayerOutput, pooling: str) -> torch.Tensor:
        if pooling == "grid":
            return self.backbone.pool_grid(layer, output.grid.float())
        pooling = self.pooling_used(layer, pooling)
        if pooling == "mean":
            return output.patch_mean()
        if pooling == "projected" and output.projected is not None:
            return output.projected()
        if pooling != "cls" and output.own_feature is not None:
            return output.own_feature()
        if output.class_token is None:
            raise InputError(f"Layer {layer} of {self.origin['id']} has no class token. Use --pooling mean or grid.")
        return output.class_token

    @torch.no_grad()
    def _inspect_network(self) -> None:
        """Run one example, to refuse a size that the network cannot take and to learn its poolings and patches."""
        height, width = self.preprocessing.crop
        try:
            with patches.traced_convolutions(self.backbone.network) as convolution_calls:
                outputs = self._run(self.example_input(1), self.layer_names)
            self.class_token_layers, self.default_poolings, self._own_poolings = choose_poolings(self.backbone, outputs)
        except InputError:
            raise
        except (*SIZE_ERRORS, AttributeError) as error:
            raise ImageSizeError(
                f"{self.origin['id']} cannot take {height} x {width} images ({first_line(error)}). "
                "Choose another --image-size, or wrap it with FrozenEncoder.from_module.",
                self.backbone.network,
            ) from error
        map_heights = [outputs[name].grid.shape[2] for name in self.layer_names]
        self.size_multiple = patches.size_multiple(self.backbone.network, convolution_calls, height, map_heights)


def _read_saved_settings(folder: Path) -> dict[str, Any]:
    """Return what `save_pretrained` wrote beside the weights; nothing for any other encoder."""
    path = folder / _SETTINGS_FILE
    if not path.is_file():
        return {}
    return json.loads(path.read_text(encoding="utf-8"))
