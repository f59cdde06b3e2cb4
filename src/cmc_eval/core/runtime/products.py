"""Matrix products and convolutions through oneDNN, which on many CPUs is up to twice as fast as PyTorch's default."""

import functools
import math
import time
from collections.abc import Callable

import torch
from torch.nn import functional

# Where the two are level, the choice must not follow the timer's noise: they round differently.
_SLOWER = 1.2
_FASTER = 0.85
_SMALL = 1 << 20  # multiplications; below this, oneDNN's set-up costs more than it saves
_TYPICAL_BATCH = 8
_TIMINGS = 9
Pair = tuple[int, ...]


def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Return `left @ right` for two matrices, with no gradient."""
    is_large = left.numel() * right.shape[1] >= _SMALL
    if is_large and left.is_cpu and left.dtype == torch.float32 and multiplies_faster():
        return onednn_linear(left, right.T)
    return left @ right


def onednn_linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """Return `functional.linear`'s result. Ask `prefers_onednn` first: this operator is meant for torch's compiler."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def packed(weight: torch.Tensor) -> torch.Tensor:
    """Return a linear layer's weight in the order in which `onednn_linear` reads it fastest."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), None)


def onednn_convolution(
    weight: torch.Tensor, bias: torch.Tensor | None, *, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> Callable[[torch.Tensor], torch.Tensor]:
    """Return a `conv2d` with a weight that is packed once for each size of image, and not at every call."""
    geometry = (list(padding), list(stride), list(dilation), groups)

    @functools.lru_cache(maxsize=1)
    def packed_for(*size: int) -> torch.Tensor:
        return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, [_TYPICAL_BATCH, *size])

    def convolve(inputs: torch.Tensor) -> torch.Tensor:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        packed_weight = packed_for(*inputs.shape[1:])
        return torch.ops.mkldnn._convolution_pointwise(inputs, packed_weight, bias, *geometry, "none", [], "")

    return convolve


def prefers_onednn(dtype: torch.dtype = torch.float32) -> bool:
    """Return whether oneDNN's operators are right and not clearly slower. Packing once then saves work at each call."""
    return _relative_time(dtype) < _SLOWER


def multiplies_faster(dtype: torch.dtype = torch.float32) -> bool:
    """Return whether oneDNN should do matrix products."""
    if dtype == torch.float32:  # PyTorch's own products then pack nothing, so it takes a clear gain
        return _relative_time(dtype) < _FASTER
    return prefers_onednn(dtype)


@functools.cache
@torch.no_grad()
def _relative_time(dtype: torch.dtype) -> float:
    """Return the time of oneDNN's product over the default's, or infinity if it is missing or wrong in this build."""
    inputs, weight = torch.randn(2, 384, 384, generator=torch.Generator().manual_seed(0), device="cpu").to(dtype)
    with torch.autocast("cpu", enabled=False):
        try:
            packed_weight = packed(weight)
            results = [onednn_linear(inputs, weight), onednn_linear(inputs, packed_weight)]
        except (AttributeError, RuntimeError):
            return math.inf
        expected = functional.linear(inputs, weight)
        tolerance = 16 * torch.finfo(dtype).eps * expected.norm()
        if not all((result - expected).norm() <= tolerance for result in results):
            return math.inf

        onednn_seconds = []
        default_seconds = []
        for _ in range(_TIMINGS):
            onednn_seconds.append(_seconds(lambda: onednn_linear(inputs, packed_weight)))
            default_seconds.append(_seconds(lambda: functional.linear(inputs, weight)))
    return min(onednn_seconds) / min(default_seconds)


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
