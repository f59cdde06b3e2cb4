"""Matrix products and convolutions through oneDNN, which on many CPUs is up to twice as fast as PyTorch's default."""

import functools
import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

# Where the two are level, the choice must not follow the timer's noise: they round differently.
_SLOWER, _FASTER = 1.2, 0.85
_SMALL = 1 << 20  # multiplications; below this, oneDNN's set-up costs more than it saves
_TYPICAL_BATCH = 8
Pair = tuple[int, ...]


def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """`left @ right` for two matrices, with no gradient."""
    is_large = left.numel() * right.shape[1] >= _SMALL
    if is_large and left.is_cpu and left.dtype == torch.float32 and multiplies_faster():
        return onednn_linear(left, right.T)
    return left @ right


def onednn_linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """PyTorch offers this only as an operator of its compiler, so ask `prefers_onednn` first."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def packed(weight: torch.Tensor) -> torch.Tensor:
    """A linear layer's weight in the order in which `onednn_linear` reads it fastest."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), None)


def onednn_convolution(
    weight: torch.Tensor, bias: torch.Tensor | None, *, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> Callable[[torch.Tensor], torch.Tensor]:
    """`conv2d` with a weight that is packed once for each size of image, and not at every call."""
    shape = (list(padding), list(stride), list(dilation), groups)

    @functools.lru_cache(maxsize=1)
    def packed_for(*size: int) -> torch.Tensor:
        return torch.ops.mkldnn._reorder_convolution_weight(weight, *shape, [_TYPICAL_BATCH, *size])

    def convolve(inputs: torch.Tensor) -> torch.Tensor:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        ready = packed_for(*inputs.shape[1:])
        return torch.ops.mkldnn._convolution_pointwise(inputs, ready, bias, *shape, "none", [], "")

    return convolve


def prefers_onednn(dtype: torch.dtype = torch.float32) -> bool:
    """Whether those operators are right and not clearly slower. Packing once then saves work at every call."""
    return _relative_time(dtype) < _SLOWER


def multiplies_faster(dtype: torch.dtype = torch.float32) -> bool:
    """The same for matrix products. In float32 PyTorch's own pack nothing, so there it takes a clear gain."""
    return _relative_time(dtype) < (_FASTER if dtype == torch.float32 else _SLOWER)


@functools.cache
@torch.no_grad()
def _relative_time(dtype: torch.dtype) -> float:
    """Of oneDNN's product over the default's; infinite if this build of PyTorch lacks it or it is wrong."""
    inputs, weight = torch.randn(2, 384, 384, generator=torch.Generator().manual_seed(0), device="cpu").to(dtype)
    with torch.autocast("cpu", enabled=False):
        try:
            ready = packed(weight)
            found = [onednn_linear(inputs, each) for each in (weight, ready)]
        except (AttributeError, RuntimeError):
            return math.inf
        expected = functional.linear(inputs, weight)
        if not all((each - expected).norm() <= 16 * torch.finfo(dtype).eps * expected.norm() for each in found):
            return math.inf
        works = (lambda: onednn_linear(inputs, ready), lambda: functional.linear(inputs, weight))
        theirs, stock = np.min([[_seconds(work) for work in works] for _ in range(9)], axis=0)
    return float(theirs / stock)


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
