"""Any `torch.nn.Module`, read at the submodules that the user names."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cmc_eval.encoders.backbone import Backbone, LayerOutput, tapped
from cmc_eval.encoders.families.arranging import from_tokens
from cmc_eval.encoders.fingerprints import tensors_fingerprint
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
        known = [name for name, _ in self.network.named_modules() if name]
        for name in layers:
            if name not in known and name != OUTPUT:
                raise unknown_name("layer", name, [*known, OUTPUT])
        self.paths = {name: name if name in known else "" for name in layers}
        self.prefix_tokens = None if prefix_tokens is None else int(prefix_tokens)
        self.channels_last = None if channels_last is None else bool(channels_last)
        self.layer_names = list(self.paths)
        self.channels_last_layers = set(layers) if channels_last else set()
        self.to(next(module.parameters(), torch.empty(0)).device)

    def inspect_layers(self) -> None:
        """Put the layers in the order in which they run, and find the maps that have their channels last."""
        shapes = {name: output.grid.shape[1:] for name, output in self._run_example().items()}
        self.layer_names = list(shapes)
        if self.channels_last is not None:
            return
        # The example is square, so a map's two equal sides show where its channels are.
        if cubes := [name for name, shape in shapes.items() if len(set(shape)) == 1 and shape[0] > 1]:
            try:
                larger = self._run_example(zoom=2)
            except (RuntimeError, ValueError, AssertionError) as error:
                raise InputError(
                    f"Layer {cubes[0]!r} has three equal sides. Pass channels_last=True or False."
                ) from error
            shapes |= {name: larger[name].grid.shape[1:] for name in cubes}
        self.channels_last_layers = {name for name, shape in shapes.items() if shape[0] == shape[1] != shape[2]}

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        modules = {name: self.network.get_submodule(self.paths[name]) for name in layers}
        # Copied, because an in-place activation may follow.
        with tapped(modules, lambda _inputs, output: output.clone() if torch.is_tensor(output) else output) as calls:
            self.network(pixel_values)
        for name in layers:
            if len(calls.get(name, [])) != 1:
                raise InputError(
                    f"Layer {name!r} runs {len(calls.get(name, []))} times in a forward pass. Name one that runs once."
                )
        return {name: self._arrange(name, found, pixel_values.shape) for name, [found] in calls.items()}

    def _arrange(self, name: str, found: object, input_shape: torch.Size) -> LayerOutput:
        batch, _, height, width = input_shape
        if not torch.is_tensor(found) or found.ndim not in (2, 3, 4) or len(found) != batch:
            got = f"shape {tuple(found.shape)}" if torch.is_tensor(found) else f"a {type(found).__name__}"
            raise InputError(f"Layer {name!r} gives {got}. Name one that gives (B, C), (B, tokens, C) or (B, C, H, W).")
        if found.ndim == 2:
            return LayerOutput(found[:, :, None, None])
        if found.ndim == 3:
            return self._arrange_tokens(name, found, height, width)
        return LayerOutput(found.permute(0, 3, 1, 2) if name in self.channels_last_layers else found)

    def _arrange_tokens(self, name: str, tokens: torch.Tensor, height: int, width: int) -> LayerOutput:
        count = tokens.shape[1]
        prefix = self.prefix_tokens
        if prefix is None:
            prefix = getattr(self.network, "num_prefix_tokens", None)
        if found := from_tokens(tokens, (height, width), (0, 1) if prefix is None else (prefix,)):
            has_class_token = found[1] > 0 and getattr(self.network, "has_class_token", True)
            return LayerOutput(found[0].grid, cls=tokens[:, 0] if has_class_token else None)
        raise ImageSizeError(
            f"The {count} tokens of layer {name!r} make no patch grid for a {height} x {width} image. "
            "Pass prefix_tokens=, the number of class and register tokens before the patches."
        )

    @torch.no_grad()
    def _run_example(self, zoom: int = 1) -> dict[str, LayerOutput]:
        stacks = self.example_stacks(2).tile(zoom, zoom).to(self.pixel_mean.device)
        return self.run(self.to_pixel_values(stacks), self.layer_names)

    def options(self) -> dict[str, Any]:
        return {"layers": self.layer_names, "prefix_tokens": self.prefix_tokens, "channels_last": self.channels_last}

    def architecture(self) -> dict[str, Any]:
        # No config describes a bare module, so what it computes stands in for one.
        outputs = {name: output.grid for name, output in self._run_example().items()}
        return {**self.options(), "outputs": tensors_fingerprint(outputs)}

    def save(self, folder: Path) -> None:
        """Nothing: the module's code cannot be stored, so the user supplies the module again."""


def _snapshot(module: nn.Module) -> nn.Module:
    # weight_norm leaves computed tensors on modules, which deepcopy refuses.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if torch.is_tensor(value) and not value.is_leaf
    }
    return copy.deepcopy(module, computed).float()
