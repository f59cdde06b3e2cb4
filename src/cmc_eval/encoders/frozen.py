"""FrozenEncoder: every layer's features from one pass, with weights that never change."""

import copy
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from torch import nn

from cmc_eval.core.options.groups import POOLINGS, EncoderOptions
from cmc_eval.core.options.option import declared
from cmc_eval.encoders import patches
from cmc_eval.encoders.assembly import assemble
from cmc_eval.encoders.backbone import SIZE_ERRORS, Backbone, LayerOutput, is_close
from cmc_eval.encoders.families.module_backbone import OUTPUT, ModuleBackbone
from cmc_eval.encoders.fingerprints import tensors_fingerprint
from cmc_eval.encoders.layers import resolve_layers
from cmc_eval.encoders.patches import ImageSizeError
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.encoders.request import Request, read_model_args
from cmc_eval.errors import InputError, explained, first_line, unknown_name
from cmc_eval.findings import report

Layers = str | Sequence[str]
_RANDOM = "random:"
_SETTINGS_FILE = "frozen_encoder.json"


class FrozenEncoder(nn.Module):
    """A vision encoder that stays in eval mode and takes no gradients.

    Build one with `from_pretrained` or `from_module`. Calling it gives one vector per image for each layer, and
    `feature_maps` the maps. Both take uint8 RGB batches, as `preprocess` makes them, or floats that are already
    normalised.
    """

    _with_text = False

    def __init__(self, backbone: Backbone, origin: dict[str, Any], image_size: int | None = None) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_(False)
        self.origin = origin
        self.image_size = image_size and int(image_size)
        self.eval()
        self._try_image_size()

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
        image_size = image_size and cast(int, declared(EncoderOptions)["image_size"].checked("image_size", image_size))
        name, is_random = identifier.removeprefix(_RANDOM), identifier.startswith(_RANDOM)
        if weights is None and (weights_key is not None or strip_prefix is not None):
            raise InputError("--weights-key and --strip-prefix describe a checkpoint. Give it with --weights.")
        if weights is not None and is_random:
            raise InputError(f"--weights would replace the random weights of {identifier}. Use --encoder {name}.")
        saved = _read_settings(Path(name))
        preprocessing = Preprocessing.from_dict(saved["preprocessing"]) if saved else None
        colours = {key: _colours(key, value) for key, value in (("mean", mean), ("std", std)) if value is not None}
        request = Request(
            name,
            pretrained=not is_random,
            revision=revision,
            views=_listed(views) or saved.get("views"),
            model_args=read_model_args(model_args),
            ignore_weights=_listed(ignore_weights),
            preprocessing=preprocessing,
            colours=colours,
            with_text=cls._with_text,
        )
        checkpoint = None if weights is None else Path(weights)

        def build(size: int | None) -> FrozenEncoder:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(seed) if is_random else 0)
                backbone, facts = assemble(replace(request, image_size=size), checkpoint, weights_key, strip_prefix)
            steps = preprocessing.with_image_size(size) if preprocessing else backbone.preprocessing
            backbone.use_preprocessing(replace(steps, **colours))  # type: ignore[arg-type]
            origin = {"id": identifier, **facts, **backbone.describe()}
            if is_random:
                origin["seed"] = int(seed)
                backbone.seen_items = None
            return cls(backbone, origin, size or saved.get("image_size"))

        encoder = _reported(_with_whole_patches(build, image_size))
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
        mean: Sequence[float] = Preprocessing.mean,
        std: Sequence[float] = Preprocessing.std,
        interpolation: str = "bicubic",
        prefix_tokens: int | None = None,
        channels_last: bool | None = None,
    ) -> Self:
        """Freeze a copy of `module` as it is now; the module itself is left alone.

        `layers` are names from `module.named_modules()`, or "output". The default preprocessing is ImageNet's: 256,
        then 224 pixels. `prefix_tokens` counts the class and register tokens before the patches, and `channels_last`
        says that maps are (B, H, W, C); both are otherwise read from the shapes. `image_size` is rounded to whole
        patches.
        """
        preprocessing = Preprocessing(mean=tuple(mean), std=tuple(std), interpolation=interpolation)
        names = [layers] if isinstance(layers, str) else list(layers)
        if not names:
            raise InputError('layers is empty. Name submodules, or "output".')
        origin = {"id": f"module:{type(module).__name__}", "revision": None}

        def build(size: int | None) -> FrozenEncoder:
            backbone = ModuleBackbone(module, preprocessing.with_image_size(size), names, prefix_tokens, channels_last)
            encoder = cls(backbone, origin, size)
            backbone.inspect_layers()
            if backbone.channels_last_layers or backbone.layer_names != names:
                encoder._try_image_size()  # only now are its maps the right way round, and in order
            return encoder

        return cast(Self, _reported(_with_whole_patches(build, image_size)))

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write the weights, in their own library's format, with the preprocessing and views in use."""
        if isinstance(self.backbone, ModuleBackbone):
            raise InputError("An encoder made by from_module cannot be saved. Save the module's state_dict instead.")
        self.backbone.save(Path(folder))
        settings = {"preprocessing": self.preprocessing.to_dict(), "views": self.views, "image_size": self.image_size}
        (Path(folder) / _SETTINGS_FILE).write_text(json.dumps(settings, indent=2), encoding="utf-8")

    @property
    def layer_names(self) -> list[str]:
        """Shallow to deep."""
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
        """One image or a list of them (PIL images, arrays or paths) as a uint8 batch of test crops."""
        return self.preprocessing.to_batch(images)

    @torch.no_grad()
    def forward(
        self, pixel_values: torch.Tensor, layers: Layers = "last", *, pooling: str = "default", last_blocks: int = 1
    ) -> dict[str, torch.Tensor]:
        """Float32 (B, D) for each layer. `last_blocks=N` joins each layer with the N - 1 before it."""
        pooling = self.resolve_pooling(pooling)
        if not 1 <= last_blocks <= len(self.layer_names):
            raise InputError(f"--last-blocks must be from 1 to {len(self.layer_names)}, got {last_blocks}.")
        names = self.layer_names
        joined = {name: names[: names.index(name) + 1][-last_blocks:] for name in self.resolve_layers(layers)}
        outputs = self._run(pixel_values, [name for name in names if any(name in parts for parts in joined.values())])
        features = {}
        for name, parts in joined.items():
            vectors = [self._pool(part, outputs[part], "cls" if pooling == "cls+mean" else pooling) for part in parts]
            if pooling == "cls+mean":  # as DINOv2 does: every class token, and the patch mean of the last block alone
                vectors.append(self._pool(name, outputs[name], "mean"))
            features[name] = torch.cat(vectors, dim=1).float()
        return features

    @torch.no_grad()
    def feature_maps(self, pixel_values: torch.Tensor, layers: Layers = "last") -> dict[str, torch.Tensor]:
        """Float32 (B, C, H, W) for each layer: its map, or its patch tokens in their places."""
        names = self.resolve_layers(layers)
        outputs = self._run(pixel_values, names)
        return {name: outputs[name].grid.float() for name in names}

    @torch.no_grad()
    def tokens(self, pixel_values: torch.Tensor, layers: Layers = "last") -> dict[str, torch.Tensor]:
        """Float32 (B, N, D) for each layer: any class token, then its patches, which for a clip are every moment's."""
        names, found = self.resolve_layers(layers), {}
        outputs = self._run(pixel_values, names)
        for name, output in ((name, outputs[name]) for name in names):
            tokens = output.grid.flatten(2).mT if output.patches is None else output.patches
            if output.cls is not None and output.cls.shape[1] == tokens.shape[2]:
                tokens = torch.cat([output.cls[:, None], tokens], 1)
            found[name] = tokens.float()
        return found

    def resolve_layers(self, layers: Layers) -> list[str]:
        """ "last", "all", "a,b" or a list of names, as names from shallow to deep."""
        return resolve_layers(layers, self.layer_names)

    def resolve_pooling(self, pooling: str) -> str:
        if pooling not in POOLINGS:
            raise unknown_name("pooling", pooling, POOLINGS)
        return self.backbone.default_pooling if pooling == "default" else pooling

    def pooling_used(self, layer: str, pooling: str) -> str:
        """What `pooling` comes to at one layer: cls, mean, cls+mean, grid, attention or own."""
        pooling = self.resolve_pooling(pooling)
        if pooling == "own" and not self._own_poolings:
            raise InputError(f"{self.origin['id']} has no head to tell its own feature. Use --pooling mean or grid.")
        return {"default": self.default_poolings, "own": self._own_poolings}.get(pooling, {}).get(layer, pooling)

    def pool_as_in_format_1(self) -> None:
        """The defaults of probes that do not record theirs: any class token, whether it was trained or not."""
        self.default_poolings = self._first_poolings

    def with_preprocessing(self, preprocessing: Preprocessing) -> Self:
        """The same weights behind another resize and crop."""
        backbone = copy.copy(self.backbone)
        backbone.preprocessing = preprocessing
        backbone.findings = [finding for finding in backbone.findings if finding.code not in patches.SIZE_FINDINGS]
        origin = {key: value for key, value in self.origin.items() if key != "position_embedding"}
        resized = type(self)(backbone, origin | backbone.describe(), preprocessing.crop[0])
        resized.default_poolings = self.default_poolings
        return resized

    def with_image_size(self, image_size: int | None) -> Self:
        """The same weights behind a resize to `image_size`, rounded to whole patches, and a centre crop."""

        def build(size: int | None) -> FrozenEncoder:
            return self if size is None else self.with_preprocessing(self.preprocessing.with_image_size(size))

        return cast(Self, _with_whole_patches(build, image_size))

    def weights_fingerprint(self) -> str:
        """A hash of every weight and saved buffer."""
        return tensors_fingerprint(self.backbone.network.state_dict())

    @contextmanager
    def checked_frozen(self) -> Iterator[str]:
        """Yield the weights' fingerprint, and raise if it is another afterwards."""
        before = self.weights_fingerprint()
        yield before
        self.require_weights(before)

    def require_weights(self, fingerprint: str) -> None:
        if self.weights_fingerprint() != fingerprint:
            raise InputError(
                f"The weights or buffers of {self.origin['id']} changed during the run, so it was not frozen and no "
                "score is given. Make its forward pass leave them alone in eval mode."
            )

    def example_input(self, count: int) -> torch.Tensor:
        """A fixed, normalised batch on the encoder's device."""
        return self.backbone.to_pixel_values(self.backbone.example_stacks(count).to(self.device))

    def _run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        if (frames := self.backbone.frames) > 1:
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
        return self.backbone.run(pixel_values, layers)

    def _pool(self, layer: str, output: LayerOutput, pooling: str) -> torch.Tensor:
        if pooling == "grid":
            return self.backbone.pool_grid(layer, output.grid.float())
        pooling = self.pooling_used(layer, pooling)
        if pooling == "mean":
            return output.grid.float().mean(dim=(2, 3))
        vector = output.own() if output.own and pooling != "cls" else output.cls
        if vector is None:
            raise InputError(f"Layer {layer} of {self.origin['id']} has no class token. Use --pooling mean or grid.")
        return vector

    @torch.no_grad()
    def _try_image_size(self) -> None:
        height, width = self.preprocessing.crop
        try:
            with patches.traced_convolutions(self.backbone.network) as calls:
                outputs = self._run(self.example_input(1), self.layer_names)
            self._choose_poolings(outputs)
        except InputError:
            raise
        except (*SIZE_ERRORS, AttributeError) as error:
            raise ImageSizeError(
                f"{self.origin['id']} cannot take {height} x {width} images ({first_line(error)}). "
                "Choose another --image-size, or wrap it with FrozenEncoder.from_module.",
                self.backbone.network,
            ) from error
        map_rows = [outputs[name].grid.shape[2] for name in self.layer_names]
        self.size_multiple = patches.size_multiple(self.backbone.network, calls, height, map_rows)

    def _choose_poolings(self, outputs: dict[str, LayerOutput]) -> None:
        """The model's own feature goes by a plainer name where it equals one."""
        backbone, (last, top) = self.backbone, (self.layer_names[-1], outputs[self.layer_names[-1]])
        tokens = {name: "mean" if output.cls is None else "cls" for name, output in outputs.items()}
        plain = tokens if backbone.has_trained_class_token else dict.fromkeys(outputs, "mean")
        first = tokens if backbone.had_class_token_in_format_1 else dict.fromkeys(outputs, "mean")
        self._first_poolings = first | ({last: "attention"} if backbone.pools_by_attention else {})
        self.default_poolings, self._own_poolings = plain, {}
        if top.own:
            own, known = top.own().float(), {"cls": top.cls, "mean": top.grid.float().mean(dim=(2, 3))}
            equal = [name for name, vector in known.items() if vector is not None and is_close(vector.float(), own)]
            self._own_poolings = plain | {last: "attention" if backbone.pools_by_attention else [*equal, "own"][0]}
            if backbone.head_reads_own_feature:
                self.default_poolings = self._own_poolings


def _with_whole_patches(build: Callable[[int | None], FrozenEncoder], asked: int | None) -> FrozenEncoder:
    """The encoder at the size nearest to `asked` that whole patches cover and that its network takes.

    Only a pass through the network shows its patches, and some networks are built for one size, so it may be built
    more than once. `build(None)` gives it at its own size.
    """
    if asked is None:
        return build(None)
    try:
        encoder = build(asked)
        multiple = encoder.size_multiple
        if asked % multiple == 0:
            return encoder
        del encoder  # a large one may not fit in memory twice
    except ImageSizeError as refusal:
        multiple = refusal.patch
        with suppress(InputError):  # not every encoder has a size of its own
            multiple = build(None).size_multiple
        if asked % multiple == 0:
            raise
    # A fixed table of positions may allow only as many patches as `asked` holds.
    for size in (patches.nearest_multiple(asked, multiple), max(asked // multiple, 1) * multiple):
        with suppress(InputError):
            encoder = build(size)
            encoder.backbone.findings.append(patches.whole_patches(size, asked))
            return encoder
    return build(asked)  # either the one size that it was made for, or its refusal


def _reported(encoder: FrozenEncoder) -> FrozenEncoder:
    for finding in encoder.backbone.findings:
        report(finding)
    return encoder


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else list(names or ())


def _colours(name: str, values: Sequence[float] | float) -> tuple[float, ...]:
    """For red, green and blue in [0, 1]; one value stands for all three."""
    with explained(f"--{name} must be one number or three", "Give them for pixels from 0 to 1."):
        colours = np.broadcast_to(np.asarray(values, float), 3)
        if not (np.abs(colours) <= 2).all():
            raise ValueError(f"got {colours.tolist()}")
    return tuple(colours.tolist())


def _read_settings(folder: Path) -> dict[str, Any]:
    path = folder / _SETTINGS_FILE
    return json.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}
