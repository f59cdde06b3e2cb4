"""Any `torch.nn.Module`, read at the submodules that the user names."""

import copy
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cmc_eval.encoders.backbone import SIZE_ERRORS, Backbone, LayerOutput
from cmc_eval.encoders.families.arranging import find_patch_grid, has_channels_last, vectors_to_grid
from cmc_eval.encoders.fingerprints import tensors_fingerprint
from cmc_eval.encoders.hooks import recorded_outputs
from cmc_eval.encoders.normalisation import Normalisation
from cmc_eval.encoders.patches import ImageSizeError
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError, unknown_name

OUTPUT = "output"


class ModuleBackbone(Backbone):
    memory_format = torch.contiguous_format  # users' modules may call .view() on their maps
    reorders_kernels = False

    def __init__(
        self,
        module: nn.Module,
        preprocessing: Preprocessing,
        layers: Sequence[str],
        prefix_tokens: int | None,
        channels_last: bool | None,
    ) -> None:
        super().__init__(_snapshot(module), preprocessing)
        submodule_names = [name for name, _ in self.network.named_modules() if name]
        self.submodule_paths = {}
        for name in layers:
            if name in submodule_names:
                self.submodule_paths[name] = name
            elif name == OUTPUT:
                self.submodule_paths[name] = ""  # the module itself
            else:
                raise unknown_name("layer", name, [*submodule_names, OUTPUT])
        self.layer_names = list(self.submodule_paths)
        self.prefix_tokens = None if prefix_tokens is None else int(prefix_tokens)
        self.channels_last = None if channels_last is None else bool(channels_last)
        self.channels_last_layers = set(layers) if channels_last else set()
        first_parameter = next(module.parameters(), torch.empty(0))
        self.to(first_parameter.device)

    def inspect_layers(self) -> None:
        """Put the layers in the order in which they run, and find the maps that have their channels last."""
        maps = self._example_maps()
        self.layer_names = list(maps)
        if self.channels_last is not None:
            return
        # Three equal sides do not show where the channels are. With a larger image, only two of them grow.
        cubic_layers = [name for name, grid in maps.items() if grid.shape[1] == grid.shape[2] == grid.shape[3] > 1]
        if cubic_layers:
            try:
                larger_maps = self._example_maps(zoom=2)
            except (RuntimeError, ValueError, AssertionError) as error:
                raise InputError(
                    f"Layer {cubic_layers[0]!r} has three equal sides. Pass channels_last=True or False."
                ) from error
            for name in cubic_layers:
                maps[name] = larger_maps[name]
        self.channels_last_layers = {name for name, grid in maps.items() if has_channels_last(grid)}

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        modules = {name: self.network.get_submodule(self.submodule_paths[name]) for name in layers}
        with recorded_outputs(modules, keep=_copy_of_output) as calls:
            self.network(pixel_values)
        for name in layers:
            call_count = len(calls.get(name, []))
            if call_count != 1:
                raise InputError(f"Layer {name!r} runs {call_count} times in a forward pass. Name one that runs once.")
        return {name: self._arrange(name, outputs[0], pixel_values.shape) for name, outputs in calls.items()}

    def options(self) -> dict[str, Any]:
        """Return the keywords with which `FrozenEncoder.from_module` reads the module in the same way."""
        return {"layers": self.layer_names, "prefix_tokens": self.prefix_tokens, "channels_last": self.channels_last}

    def architecture(self) -> dict[str, Any]:
        # No config describes a bare module, so what it computes stands in for one.
        return {**self.options(), "outputs": tensors_fingerprint(self._example_maps())}

    def save(self, folder: Path) -> None:
        """Write nothing: the module's code cannot be stored, so the user supplies the module again."""

    def _arrange(self, name: str, output: object, input_shape: torch.Size) -> LayerOutput:
        batch_size, _, height, width = input_shape
        if not torch.is_tensor(output) or output.ndim not in (2, 3, 4) or len(output) != batch_size:
            got = f"shape {tuple(output.shape)}" if torch.is_tensor(output) else f"a {type(output).__name__}"
            raise InputError(f"Layer {name!r} gives {got}. Name one that gives (B, C), (B, tokens, C) or (B, C, H, W).")
        if output.ndim == 2:
            return LayerOutput(vectors_to_grid(output))
        if output.ndim == 3:
            return self._arrange_tokens(name, output, height, width)
        if name in self.channels_last_layers:
            return LayerOutput(output.permute(0, 3, 1, 2))
        return LayerOutput(output)

    def _arrange_tokens(self, name: str, tokens: torch.Tensor, height: int, width: int) -> LayerOutput:
        prefix_tokens = self.prefix_tokens
        if prefix_tokens is None:
            prefix_tokens = getattr(self.network, "num_prefix_tokens", None)
        prefix_counts = [0, 1] if prefix_tokens is None else [prefix_tokens]
        patch_grid = find_patch_grid(tokens, (height, width), prefix_counts)
        if patch_grid is None:
            raise ImageSizeError(
                f"The {tokens.shape[1]} tokens of layer {name!r} make no patch grid for a {height} x {width} image. "
                "Pass prefix_tokens=, the number of class and register tokens before the patches."
            )
        has_class_token = patch_grid.prefix_tokens > 0 and getattr(self.network, "has_class_token", True)
        return LayerOutput(patch_grid.grid, class_token=tokens[:, 0] if has_class_token else None)

    @torch.no_grad()
    def _example_maps(self, zoom: int = 1) -> dict[str, torch.Tensor]:
        """Return each layer's map of two fixed images, in the order in which the layers run."""
        stacks = self.example_stacks(2).tile(zoom, zoom).to(self.pixel_mean.device)
        outputs = self.run(self.to_pixel_values(stacks), self.layer_names)
        return {name: output.grid for name, output in outputs.items()}


def input_channels(module: nn.Module, stated: int | None, normalisation: Normalisation, crop: tuple[int, int]) -> int:
    """Return how many channels the module takes: as stated, as many as it has means, or as its first convolution."""
    if stated is not None:
        if isinstance(stated, bool) or not isinstance(stated, Integral) or stated < 1:
            raise InputError(f"channels must be a whole number of at least 1, got {stated!r:.60}.")
        return int(stated)
    most_values = max(map(len, normalisation.values()), default=1)
    if most_values > 1:
        return most_values

    convolutions = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    if not convolutions or convolutions[0].in_channels == 3:
        return 3
    # A module may take RGB all the same, and turn it into grey or into blocks before its first convolution.
    try:
        with torch.no_grad():
            _snapshot(module).eval()(torch.zeros(1, 3, *crop, device=convolutions[0].weight.device))
    except SIZE_ERRORS:
        return convolutions[0].in_channels
    return 3


def _copy_of_output(_inputs: object, output: object) -> object:
    # Copied, because an in-place activation may follow.
    return output.clone() if torch.is_tensor(output) else output


def _snapshot(module: nn.Module) -> nn.Module:
    # weight_norm leaves computed tensors on modules, which deepcopy refuses.
    copies_by_id = {}
    for submodule in module.modules():
        for value in vars(submodule).values():
            if torch.is_tensor(value) and not value.is_leaf:
                copies_by_id[id(value)] = value.detach().clone()
    return copy.deepcopy(module, copies_by_id).float()
