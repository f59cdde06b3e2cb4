"""transformers vision models: plain transformers, Swin, and networks that return feature maps."""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from transformers.core_model_loading import revert_weight_conversion

from cmc_eval.encoders.backbone import WRAP_IT, Backbone, LayerOutput, numbered, tapped, tokens_to_grid
from cmc_eval.encoders.families.arranging import as_map, from_tokens, has_channels_last
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError
from cmc_eval.findings import info

# Weights that no feature depends on; checkpoints often lack them.
UNREAD_WEIGHTS = re.compile(r"(^|\.)pooler\.dense\.|^classifier\.|mask_token$|num_batches_tracked$")
_CLASS_TOKENS = ("cls_token", "class_embedding")
_PREFIX_TOKENS = (*_CLASS_TOKENS, "distillation_token", "register_tokens")


def has_weights_before_classifier(classifier: Any, bare: Any) -> bool:
    """Whether a classification model has a norm or a pooler that the bare model lacks."""
    names = {name.removeprefix(f"{classifier.base_model_prefix}.") for name, _ in classifier.named_parameters()}
    own = names - {name for name, _ in bare.named_parameters()}
    return any("classifier" not in name and not name.startswith(("fc.", "head.")) for name in own)


def bare_model(network: Any) -> Any:
    parts = network.children() if _is_classifier(network) else ()
    return next((part for part in parts if isinstance(part, transformers.PreTrainedModel)), network)


def _is_classifier(network: object) -> bool:
    return "Classification" in type(network).__name__


def blocks_of(network: Any) -> list[nn.Module]:
    depth = getattr(network.config, "num_hidden_layers", None)
    return next((list(m) for m in network.modules() if isinstance(m, nn.ModuleList) and len(m) == depth), [])


class TransformersBackbone(Backbone):
    """Its network is a bare model, or a classifier around one."""

    library = "transformers"

    def __init__(self, network: Any, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        patch = getattr(getattr(network.config, "vision_config", network.config), "patch_size", None)
        self.patch_size = patch if isinstance(patch, int) else None

    @property
    def bare(self) -> Any:
        return bare_model(self.network)

    def _forward(self, pixel_values: torch.Tensor, **options: Any) -> tuple[Any, torch.Tensor | None]:
        """The bare model's output, and what its classifier reads if that is neither a token nor a plain mean."""
        if "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters:
            options["interpolate_pos_encoding"] = True
        bare = self.bare
        if not _is_classifier(self.network):
            result = bare(pixel_values, return_dict=True, **options)
            # BERT's dense pooler, which ViT and its kin inherit, is never trained.
            is_trained = not hasattr(getattr(bare, "pooler", None), "dense")
            return result, result.get("pooler_output") if is_trained else None
        last = [part for part in self.network.modules() if isinstance(part, nn.Linear)][-1]
        with tapped({"bare": bare}) as outputs, tapped({"last": last}, lambda inputs, _: inputs[0]) as inputs:
            self.network(pixel_values, return_dict=True, **options)
        return outputs["bare"][0], inputs["last"][0]

    def _with_own(self, outputs: dict[str, LayerOutput], own: torch.Tensor | None) -> dict[str, LayerOutput]:
        if last := outputs.get(self.layer_names[-1]):
            if own is None or own.flatten(1).shape[1] not in own.shape[1:]:  # some give all their tokens as pooled
                own = last.cls if last.cls is not None and self.has_trained_class_token else last.grid.mean(dim=(2, 3))
            last.own = lambda: own.flatten(1)
        return outputs

    def describe(self) -> dict[str, Any]:
        config = self.network.config
        if not config.model_type.startswith("dinov2") or self.preprocessing.crop == (config.image_size,) * 2:
            return {}
        antialiased = "antialiased" if "registers" in config.model_type else "not antialiased"
        return {"position_embedding": f"resized by transformers: bicubic, {antialiased}"}

    def architecture(self) -> dict[str, Any]:
        config = self.network.config.to_dict()
        return {"transformers": transformers.__version__, **{k: v for k, v in config.items() if k != "_name_or_path"}}

    def save(self, folder: Path) -> None:
        self.network.save_pretrained(folder)

    def key_layouts(self) -> list[Mapping[str, torch.Tensor]]:
        # transformers renames weights as it loads them, so files use other names than the modules do.
        in_memory = {key: value for key, value in self.network.state_dict().items() if not UNREAD_WEIGHTS.search(key)}
        return [in_memory, revert_weight_conversion(self.network, dict(in_memory))]

    def load_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        names = self.key_layouts()[0]
        if not weights.keys() <= names.keys():
            renamed, report = type(self.network).from_pretrained(
                None, config=self.network.config, state_dict=dict(weights), output_loading_info=True
            )
            if lost := sorted(names.keys() & set(report["missing_keys"])):
                raise InputError(f"transformers could not place the checkpoint's weights for {lost[0]}.")
            weights = {key: value for key, value in renamed.state_dict().items() if key in names}
        super().load_weights(weights)


class TokenBackbone(TransformersBackbone):
    """ViT and its kin: every block's tokens, through the final LayerNorm."""

    _moments = 1  # how many tokens each place has

    def __init__(self, network: object, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        network = self.bare
        self.has_trained_class_token = not getattr(network.config, "use_mean_pooling", False)
        patch = getattr(network.config, "patch_size", 1)
        self.patch_shape = (patch, patch) if isinstance(patch, int) else patch
        self.pools_by_attention = hasattr(network, "head")
        self.layer_names = numbered("block", len(blocks_of(network)))
        tokens = {name.rpartition(".")[2]: value for name, value in network.named_parameters()}
        self.prefix_count = sum(tokens[n].numel() // tokens[n].shape[-1] for n in _PREFIX_TOKENS if n in tokens)
        self.has_class_token = any(name in tokens for name in _CLASS_TOKENS)
        norms = [n for n, child in network.named_children() if type(child).__name__.endswith("Norm")]
        self.final_norm_name = next((name for name in reversed(norms) if not name.startswith("pre")), None)
        self.is_masked_autoencoder = hasattr(network.config, "mask_ratio")
        if self.is_masked_autoencoder:
            network.config.mask_ratio = 0.0

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        patch_height, patch_width = self.patch_shape
        rows, columns = pixel_values.shape[2] // patch_height, pixel_values.shape[3] // patch_width
        options = {}
        if self.is_masked_autoencoder:  # it sorts patches by this noise, even in eval mode
            in_order = torch.arange(rows * columns, device=pixel_values.device, dtype=torch.float32)
            options["noise"] = in_order.expand(len(pixel_values), -1)
        # Hooks, because `hidden_states[-1]` is normalised in some models and not in others.
        blocks = dict(zip(self.layer_names, blocks_of(self.bare), strict=True))
        with tapped({name: blocks[name] for name in layers}) as calls:
            result, own = self._forward(pixel_values, **options)
        if own is None and result.last_hidden_state.ndim == 4:  # it goes on after its blocks
            own = result.last_hidden_state.mean(dim=(2, 3))
        return self._with_own({name: self._split(calls.pop(name)[0], rows, columns) for name in layers}, own)

    def _over_time(self, patches: torch.Tensor) -> torch.Tensor:
        return patches

    def _split(self, tokens: torch.Tensor, rows: int, columns: int) -> LayerOutput:
        if tokens.ndim != 3 or tokens.shape[1] != self.prefix_count + self._moments * rows * columns:
            raise InputError(
                f"{type(self.network).__name__} gives tokens of shape {tuple(tokens.shape[1:])}, not "
                f"{self.prefix_count} leading tokens and {rows} x {columns} patches. {WRAP_IT}"
            )
        if self.final_norm_name:
            tokens = self.bare.get_submodule(self.final_norm_name)(tokens)
        grid = tokens_to_grid(self._over_time(tokens[:, self.prefix_count :]), rows, columns)
        in_time = tokens[:, self.prefix_count :] if self._moments > 1 else None
        return LayerOutput(grid, cls=tokens[:, 0] if self.has_class_token else None, patches=in_time)


class NaFlexBackbone(TokenBackbone):
    """SigLIP 2 for any shape, which takes its images already cut into patches."""

    def _forward(self, pixel_values: torch.Tensor, **options: Any) -> tuple[Any, torch.Tensor | None]:
        side = self.patch_shape[0]
        patches = pixel_values.unfold(2, side, side).unfold(3, side, side)
        options["spatial_shapes"] = torch.tensor([patches.shape[2:4]] * len(patches))
        patches = patches.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)
        return super()._forward(
            patches, pixel_attention_mask=torch.ones_like(patches[..., 0], dtype=torch.int32), **options
        )


class SwinBackbone(TransformersBackbone):
    """Each stage before its patches are merged; the last one through the final LayerNorm."""

    def __init__(self, network: object, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        self.layer_names = numbered("stage", len(self.bare.encoder.layers))

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        stages = zip(self.layer_names, self.bare.encoder.layers, strict=True)
        last_blocks = {name: stage.blocks[-1] for name, stage in stages if name in layers}
        with tapped(last_blocks, lambda inputs, output: (output, inputs[1])) as calls:
            result, own = self._forward(pixel_values)
        outputs = {
            name: LayerOutput(
                tokens_to_grid(result.last_hidden_state if name == self.layer_names[-1] else tokens, *size)
            )
            for name, [(tokens, size)] in calls.items()
        }
        return self._with_own(outputs, own)


class StageBackbone(TransformersBackbone):
    """ResNet, PVT, Hiera and any other model whose hidden states are maps, or tokens that make one."""

    had_class_token_in_format_1 = False

    def __init__(self, network: object, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        height, width = preprocessing.crop
        self.channels_last: bool | None = None
        with torch.no_grad():
            outputs, widens, _ = self._stages(torch.zeros(1, 3, min(height, width), min(height, width)))
        count = len(outputs) - widens
        has_stem = count == len(getattr(self.bare.config, "depths", None) or []) + 1
        self.layer_names = ["stem"] * has_stem + numbered("stage", count - has_stem) + ["final"] * widens

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        outputs, _, own = self._stages(pixel_values)
        return self._with_own(dict(zip(self.layer_names, outputs, strict=True)), own)

    def _stages(self, pixel_values: torch.Tensor) -> tuple[list[LayerOutput], bool, torch.Tensor | None]:
        """Also whether the last of them is a widening that follows the last stage, and the model's own feature."""
        result, own = self._forward(pixel_values, output_hidden_states=True)
        states = list(result.get("reshaped_hidden_states") or result.get("hidden_states") or [])
        final = result.get("last_hidden_state")
        if not states:
            raise InputError(f"{type(self.network).__name__} returns no hidden states. {WRAP_IT}")
        widens = final is not None and final.ndim >= states[-1].ndim and final.shape != states[-1].shape
        if final is not None and final.ndim >= states[-1].ndim:
            states = [*(states if widens else states[:-1]), final]
        if self.channels_last is None:
            told = [has_channels_last(each) for each in states if each.ndim == 4 and len(set(each.shape[1:])) > 1]
            self.channels_last = any(told)
        outputs = [self._arranged(state, pixel_values) for state in states]
        if (token := result.get("cls_token_value")) is not None:
            outputs[-1].cls = token[:, 0]
        return outputs, widens, own

    def _arranged(self, state: torch.Tensor, pixel_values: torch.Tensor) -> LayerOutput:
        if state.ndim == 4:
            return LayerOutput(state.permute(0, 3, 1, 2) if self.channels_last else state)
        if state.ndim != 3 or not (found := from_tokens(state, pixel_values.shape[2:], (0, 1))):
            raise InputError(f"{type(self.network).__name__} returns states of shape {tuple(state.shape)}. {WRAP_IT}")
        return LayerOutput(found[0].grid, cls=state[:, 0] if found[1] else None)


class PooledBackbone(TransformersBackbone):
    """A model whose layers cannot be laid out, but which has a feature of its own."""

    def __init__(self, network: object, preprocessing: Preprocessing) -> None:
        super().__init__(network, preprocessing)
        self.layer_names = ["final"]
        self.findings.append(
            info(
                "last_layer_only", "The inner layers of this model make no maps, so it has only its own pooled feature."
            )
        )

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        _, own = self._forward(pixel_values)
        if own is None or own.flatten(1).shape[1] not in own.shape[1:]:
            raise InputError(f"{type(self.network).__name__} gives neither maps nor one vector. {WRAP_IT}")
        return self._with_own({"final": as_map(own)}, own)
