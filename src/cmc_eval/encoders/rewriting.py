"""A faster private copy of a frozen encoder. Its weights never change, so work on them can be done once.

The copy shares the original's tensors and keeps its modules; only the `forward` of some of them is replaced.
"""

import copy
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.core.runtime.products import multiplies_faster, onednn_convolution, onednn_linear, packed, prefers_onednn
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.hooks import forward_hook
from cmc_eval.encoders.shortcuts import compute_class_token_alone, skip_blocks_after
from cmc_eval.errors import first_line

logger = logging.getLogger(__name__)

Encode = Callable[[FrozenEncoder, torch.Tensor], Mapping[str, torch.Tensor]]
_AGREEMENT = 2e-5  # of the features' norm
_ROUNDING_ALLOWANCE = 3  # in 16 bits: times the error of the stock model


class _Rewrite(StrEnum):
    FOLDED_NORMS = "folded BatchNorm"
    PACKED_WEIGHTS = "packed weights"
    EARLY_EXIT = "no block past the deepest layer"
    CLASS_TOKEN_ALONE = "the class token alone in the last block"


@torch.inference_mode()
def rewritten(
    encoder: FrozenEncoder, encode: Encode, runtime: Runtime, *, reads_class_token: bool = False
) -> FrozenEncoder:
    """Return a copy with the rewrites that leave `encode` of a fixed input as it was; with none, the encoder itself.

    `reads_class_token` says that `encode` takes nothing else from its deepest layer.
    """
    example = encoder.example_input(1)
    exact_features = encode(encoder, example)

    def relative_errors(candidate: FrozenEncoder, trial_runtime: Runtime) -> torch.Tensor:
        with trial_runtime.autocast():
            features = encode(candidate, example)
        errors = []
        for layer, exact in exact_features.items():
            errors.append((features[layer] - exact).norm() / exact.norm().clamp_min(1e-30))
        return torch.stack(errors)

    # Rounding to 16 bits would hide a small fault, so a rewrite must first hold in 32.
    trials = [(replace(runtime, precision="fp32"), torch.tensor(_AGREEMENT))]
    if runtime.precision != "fp32":
        trials.append((runtime, _AGREEMENT + _ROUNDING_ALLOWANCE * relative_errors(encoder, runtime)))

    deepest_layer = max(exact_features, key=encoder.layer_names.index)
    for rewrites in _subsets(_possible_rewrites(encoder, runtime, deepest_layer, reads_class_token)):
        try:
            for trial_runtime, tolerance in trials:
                faster = _copy_sharing_tensors(encoder)
                if _Rewrite.EARLY_EXIT in rewrites:
                    skip_blocks_after(faster.backbone, deepest_layer)
                norm_after = {}
                if _Rewrite.FOLDED_NORMS in rewrites:
                    norm_after = _norms_after_convolutions(faster, partial(encode, faster, example))
                _replace_forwards(faster, norm_after, trial_runtime.dtype, _Rewrite.PACKED_WEIGHTS in rewrites)
                if _Rewrite.CLASS_TOKEN_ALONE in rewrites:
                    compute_class_token_alone(faster.backbone, deepest_layer)
                errors = relative_errors(faster, trial_runtime)
                if not (errors <= tolerance).all():
                    raise ValueError(f"the features would differ by {errors.max():.1g}")
        except Exception as error:  # a user's module may resist in any way, and the stock model still serves
            logger.debug("Not with %s: %s", ", ".join(rewrites), first_line(error))
        else:
            logger.debug("Encoding with %s.", ", ".join(rewrites))
            return faster
    return encoder


def _possible_rewrites(
    encoder: FrozenEncoder, runtime: Runtime, deepest_layer: str, reads_class_token: bool
) -> list[_Rewrite]:
    has_blocks = deepest_layer in encoder.backbone.blocks()
    applies = {
        _Rewrite.FOLDED_NORMS: any(_is_foldable_norm(module) for module in encoder.modules()),
        _Rewrite.PACKED_WEIGHTS: runtime.device.type == "cpu" and prefers_onednn(runtime.dtype),
        _Rewrite.EARLY_EXIT: has_blocks and deepest_layer != encoder.layer_names[-1],
        _Rewrite.CLASS_TOKEN_ALONE: has_blocks and reads_class_token,
    }
    return [rewrite for rewrite in _Rewrite if applies[rewrite]]


def _subsets(rewrites: Sequence[_Rewrite]) -> Iterator[tuple[_Rewrite, ...]]:
    """Yield all of them together first, and then ever fewer."""
    for count in range(len(rewrites), 0, -1):
        yield from itertools.combinations(rewrites, count)


def _copy_sharing_tensors(encoder: FrozenEncoder) -> FrozenEncoder:
    shared: list[object] = [*encoder.parameters(), *encoder.buffers(), encoder.seen_items]
    if hasattr(encoder.backbone, "tokenizer"):
        shared.append(encoder.backbone.tokenizer)
    return copy.deepcopy(encoder, {id(value): value for value in shared})


def _is_unmodified(module: nn.Module, module_class: type[nn.Module]) -> bool:
    """Return whether the module computes just what that class does, in float32 and with zeros for padding."""
    if type(module) is not module_class:
        return False
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        return False
    if getattr(module, "padding_mode", "zeros") != "zeros":
        return False
    weight = getattr(module, "weight", None)
    return weight is None or (type(weight) is nn.Parameter and weight.dtype == torch.float32)


def _is_foldable_norm(module: nn.Module) -> bool:
    is_timms_norm = type(module).__name__ == "BatchNormAct2d" and type(module).__module__.startswith("timm.")
    norm_class = type(module) if is_timms_norm else nn.BatchNorm2d
    return _is_unmodified(module, norm_class) and module.running_mean is not None


def _norms_after_convolutions(encoder: nn.Module, run: Callable[[], object]) -> dict[nn.Module, nn.Module]:
    """Return, for each convolution whose output goes straight into a BatchNorm, that norm. Both must run once."""
    norms = [module for module in encoder.modules() if _is_foldable_norm(module)]
    convolutions = [module for module in encoder.modules() if _is_unmodified(module, nn.Conv2d)]
    call_counts = Counter[nn.Module]()
    norm_after = {}
    # By the id of a convolution's output. The tensor is kept too, so that no other can get its id.
    convolution_outputs: dict[int, tuple[nn.Module, torch.Tensor]] = {}

    def record(module: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        call_counts[module] += 1
        if isinstance(module, nn.Conv2d):
            convolution_outputs[id(output)] = (module, output)
        elif inputs and id(inputs[0]) in convolution_outputs:
            convolution, _ = convolution_outputs.pop(id(inputs[0]))
            norm_after[convolution] = module

    with forward_hook([*convolutions, *norms], record):
        run()
    return {
        convolution: norm
        for convolution, norm in norm_after.items()
        if call_counts[convolution] == 1 and call_counts[norm] == 1
    }


def _replace_forwards(
    encoder: nn.Module, norm_after: Mapping[nn.Module, nn.Module], dtype: torch.dtype, packs_weights: bool
) -> None:
    packs_linears = packs_weights and multiplies_faster(dtype)
    for module in encoder.modules():
        if isinstance(module, nn.Conv2d) and _is_unmodified(module, nn.Conv2d):
            if packs_weights or module in norm_after:
                _rewrite_convolution(module, norm_after.get(module), dtype, packs_weights)
        elif packs_linears and isinstance(module, nn.Linear) and _is_unmodified(module, nn.Linear):
            module.forward = _PackedLinear(module, dtype)  # type: ignore[method-assign, assignment]


def _rewrite_convolution(convolution: nn.Conv2d, norm: Any, dtype: torch.dtype, packs_weights: bool) -> None:
    weight = convolution.weight.detach()
    bias: torch.Tensor | None = convolution.bias
    if norm is not None:
        weight, bias = nn.utils.fuse_conv_bn_weights(
            weight, bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        # timm's norm holds the activation that follows it.
        norm.forward = nn.Sequential(*norm.children()).forward
    weight = weight.detach().to(dtype)
    if bias is not None:
        bias = bias.detach().to(dtype)

    geometry: dict[str, Any] = {
        "stride": convolution.stride,
        "padding": convolution.padding,
        "dilation": convolution.dilation,
        "groups": convolution.groups,
    }
    if packs_weights and not isinstance(convolution.padding, str):
        convolve = onednn_convolution(weight, bias, **geometry)
    else:
        convolve = partial(functional.conv2d, weight=weight, bias=bias, **geometry)
    convolution.forward = lambda inputs: convolve(inputs.to(dtype))  # type: ignore[method-assign, assignment]


class _PackedLinear:
    """Packs at its first call, so that a tower or a head that is never run costs no memory."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.weight = linear.weight.detach()
        self.bias = None if linear.bias is None else linear.bias.detach().to(dtype)

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        if not self.weight.is_mkldnn:
            self.weight = packed(self.weight.to(self.dtype))
        return onednn_linear(inputs.to(self.dtype), self.weight, self.bias)
