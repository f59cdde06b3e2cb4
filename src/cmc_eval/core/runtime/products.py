"""Matrix products and convolutions through oneDNN, which on many CPUs is up to twice as fast as PyTorch's default."""

import functools
from collections.abc import Callable, Mapping

import torch
from torch.nn import functional

_SMALL = 1 << 20  # multiplications; below this, oneDNN's set-up costs more than it saves
_TYPICAL_BATCH = 8
_INSTRUCTIONS_OF_TYPE = {torch.float32: "avx2", torch.bfloat16: "avx512_bw", torch.float16: "avx512_fp16"}
Pair = tuple[int, ...]


def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Return `left @ right` for two matrices, with no gradient."""
    is_large = left.numel() * right.shape[1] >= _SMALL
    if is_large and left.is_cpu and left.dtype == torch.float32 and multiplies_faster():
        # A weight with gaps, such as every second row, would get oneDNN's reference kernel: 1,000 times slower.
        has_gaps = not (right.is_contiguous() or right.T.is_contiguous())
        return onednn_linear(left, (right.contiguous() if has_gaps else right).T)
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
    """Return whether oneDNN has kernels for this processor and type. Packing once then saves work at each call."""
    processor = processor_features()
    if processor.get("architecture") != "x86_64":
        return False
    instructions = _INSTRUCTIONS_OF_TYPE[dtype]
    return bool(processor.get(instructions)) and _operators_work(dtype)


def multiplies_faster(dtype: torch.dtype = torch.float32) -> bool:
    """Return whether oneDNN should do matrix products. The processor decides, so every run on it rounds alike."""
    processor = processor_features()
    # PyTorch's float32 products are Intel's MKL, which is level with oneDNN except that it leaves AMD's AVX-512 unused.
    has_unused_width = str(processor.get("cpu_name")).startswith("AMD") and bool(processor.get("avx512_f"))
    return (dtype != torch.float32 or has_unused_width) and prefers_onednn(dtype)


def kernels_in_words(dtype: torch.dtype) -> str:
    """Return, for the record, what oneDNN is given to do on this processor."""
    if multiplies_faster(dtype):
        return "oneDNN for convolutions and products"
    return "oneDNN for convolutions" if prefers_onednn(dtype) else "PyTorch's own"


@functools.cache
def processor_features() -> Mapping[str, object]:
    return torch.cpu.get_capabilities()


@functools.cache
@torch.no_grad()
def _operators_work(dtype: torch.dtype) -> bool:
    """Return whether this build of PyTorch has the operators, and they give the right product."""
    inputs, weight = torch.randn(2, 64, 64, generator=torch.Generator().manual_seed(0), device="cpu").to(dtype)
    with torch.autocast("cpu", enabled=False):
        try:
            results = [onednn_linear(inputs, weight), onednn_linear(inputs, packed(weight))]
        except (AttributeError, RuntimeError):
            return False
        expected = functional.linear(inputs, weight)
    tolerance = 16 * torch.finfo(dtype).eps * expected.norm()
    return all((result - expected).norm() <= tolerance for result in results)
