"""A faster private copy of a frozen encoder. Its weights never change, so work on them can be done once.

The copy shares the original's tensors and keeps its modules; only the `forward` of some of them is replaced.
"""

import copy
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.core.runtime.products import multiplies_faster, onednn_convolution, onednn_linear, packed, prefers_onednn
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import first_line

logger = logging.getLogger(__name__)

Encode = Callable[[FrozenEncoder, torch.Tensor], Mapping[str, torch.Tensor]]
_AGREEMENT = 2e-5  # of the features' norm
_ROUNDING_ALLOWANCE = 3  # in 16 bits: times the error of the stock model


@torch.inference_mode()
def rewritten(encoder: FrozenEncoder, encode: Encode, runtime: Runtime) -> FrozenEncoder:
    """With those rewrites that leave `encode` of a fixed input as it was; with none, the encoder itself."""
    example = encoder.example_input(1)
    exact = encode(encoder, example)

    def errors(network: FrozenEncoder, precision: Runtime) -> torch.Tensor:
        with precision.autocast():
            found = encode(network, example)
        return torch.stack([(found[at] - own).norm() / own.norm().clamp_min(1e-30) for at, own in exact.items()])

    # Rounding to 16 bits would hide a small fault, so a rewrite must first hold in 32.
    trials = [(replace(runtime, precision="fp32"), torch.tensor(_AGREEMENT))]
    if runtime.precision != "fp32":
        trials.append((runtime, _AGREEMENT + _ROUNDING_ALLOWANCE * errors(encoder, runtime)))
    can_pack = runtime.device.type == "cpu" and prefers_onednn(runtime.dtype)
    can_fold = any(map(_is_foldable_norm, encoder.modules()))
    for folds, packs in ((True, True), (True, False), (False, True)):
        if folds > can_fold or packs > can_pack:
            continue
        name = " and ".join(["folded BatchNorm"] * folds + ["packed weights"] * packs)
        try:
            for precision, allowed in trials:
                faster = _sharing_copy(encoder)
                pairs = _normalised_convolutions(faster, partial(encode, faster, example)) if folds else {}
                _rewrite(faster, pairs, precision.dtype, packs)
                if not ((found := errors(faster, precision)) <= allowed).all():
                    raise ValueError(f"the features would differ by {found.max():.1g}")
        except Exception as error:  # a user's module may resist in any way, and the stock model still serves
            logger.debug("No %s: %s", name, first_line(error))
        else:
            logger.debug("Encoding with %s.", name)
            return faster
    return encoder


def _sharing_copy(encoder: FrozenEncoder) -> FrozenEncoder:
    shared = [*encoder.parameters(), *encoder.buffers(), encoder.seen_items]
    shared += [getattr(encoder.backbone, name) for name in ("tokenizer",) if hasattr(encoder.backbone, name)]
    return copy.deepcopy(encoder, {id(each): each for each in shared})


def _is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether it computes just what that class does."""
    is_changed = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    weight = getattr(module, "weight", None)
    is_float32 = weight is None or (type(weight) is nn.Parameter and weight.dtype == torch.float32)
    return (
        type(module) is kind and is_float32 and not is_changed and getattr(module, "padding_mode", "zeros") == "zeros"
    )


def _is_foldable_norm(module: nn.Module) -> bool:
    is_timms = type(module).__name__ == "BatchNormAct2d" and type(module).__module__.startswith("timm.")
    return _is_plain(module, type(module) if is_timms else nn.BatchNorm2d) and module.running_mean is not None


def _normalised_convolutions(encoder: nn.Module, run: Callable[[], object]) -> dict[nn.Module, Any]:
    """Each convolution whose output goes straight into a BatchNorm, with that norm. Both must run once."""
    norms = [part for part in encoder.modules() if _is_foldable_norm(part)]
    convolutions = [part for part in encoder.modules() if _is_plain(part, nn.Conv2d)]
    calls, pairs = Counter[nn.Module](), {}
    outputs: dict[int, tuple[nn.Module, torch.Tensor]] = {}  # the tensor is kept, so that its id stays its own

    def record(module: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        calls[module] += 1
        if isinstance(module, nn.Conv2d):
            outputs[id(output)] = module, output
        elif inputs and id(inputs[0]) in outputs:
            pairs[outputs.pop(id(inputs[0]))[0]] = module

    handles = [part.register_forward_hook(record) for part in (*convolutions, *norms)]
    run()
    for handle in handles:
        handle.remove()
    return {part: norm for part, norm in pairs.items() if calls[part] == calls[norm] == 1}


def _rewrite(encoder: nn.Module, pairs: Mapping[nn.Module, Any], dtype: torch.dtype, packs: bool) -> None:
    for part in encoder.modules():
        if isinstance(part, nn.Conv2d) and _is_plain(part, nn.Conv2d) and (packs or part in pairs):
            _rewrite_convolution(part, pairs.get(part), dtype, packs)
        elif packs and isinstance(part, nn.Linear) and _is_plain(part, nn.Linear) and multiplies_faster(dtype):
            part.forward = _PackedLinear(part, dtype)  # type: ignore[method-assign, assignment]


def _rewrite_convolution(part: nn.Conv2d, norm: Any, dtype: torch.dtype, packs: bool) -> None:
    weight, bias = part.weight.detach(), part.bias
    if norm is not None:
        statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
        weight, bias = nn.utils.fuse_conv_bn_weights(weight, bias, *statistics)
        # timm's norm holds the activation that follows it.
        norm.forward = nn.Sequential(*norm.children()).forward
    weight, bias = weight.detach().to(dtype), None if bias is None else bias.detach().to(dtype)
    shape = {"stride": part.stride, "padding": part.padding, "dilation": part.dilation, "groups": part.groups}
    if packs and not isinstance(part.padding, str):
        convolve = onednn_convolution(weight, bias, **shape)  # type: ignore[arg-type]
    else:
        convolve = partial(functional.conv2d, weight=weight, bias=bias, **shape)
    part.forward = lambda inputs: convolve(inputs.to(dtype))  # type: ignore[method-assign, assignment]


class _PackedLinear:
    """Packs at its first call, so that a tower or a head that is never run costs no memory."""

    def __init__(self, part: nn.Linear, dtype: torch.dtype) -> None:
        self.weight, self.dtype = part.weight.detach(), dtype
        self.bias = None if part.bias is None else part.bias.detach().to(dtype)

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        if not self.weight.is_mkldnn:
            self.weight = packed(self.weight.to(self.dtype))
        return onednn_linear(inputs.to(self.dtype), self.weight, self.bias)
