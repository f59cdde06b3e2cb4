"""Image sizes that whole patches cover. A patch embedding drops the rows and columns that are left over."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn

from cmc_eval.errors import InputError
from cmc_eval.findings import Finding, caveat, info

SIZE_FINDINGS = ("whole_patches", "partial_patches")


class ImageSizeError(InputError):
    """A network does not run at the image size asked. `patch` is the side of its patches where it states one, or 1."""

    def __init__(self, message: str, network: nn.Module | None = None) -> None:
        super().__init__(message)
        self.patch = 1 if network is None else _stated_patch(network) or 1


class Convolution(NamedTuple):
    """One call of a convolution."""

    input_rows: int
    output_rows: int
    patch: int  # the side of the patches that it cuts; 1 if its windows overlap


@contextmanager
def traced_convolutions(network: nn.Module) -> Iterator[list[Convolution]]:
    """Collect the convolutions that run inside the block, in order."""
    calls: list[Convolution] = []

    def record(module: Any, inputs: tuple[torch.Tensor, ...], output: object) -> None:
        if inputs and torch.is_tensor(output):
            stride = module.stride[-2:]
            cuts_patches = module.kernel_size[-2:] == stride
            calls.append(Convolution(inputs[0].shape[-2], output.shape[-2], math.lcm(*stride) if cuts_patches else 1))

    convolutions = [part for part in network.modules() if isinstance(part, nn.Conv2d | nn.Conv3d)]
    handles = [part.register_forward_hook(record) for part in convolutions]
    try:
        yield calls
    finally:
        for handle in handles:
            handle.remove()


def size_multiple(network: nn.Module, calls: Sequence[Convolution], image_rows: int, map_rows: Iterable[int]) -> int:
    """The side of a patch, times each later merging of patches; 1 for networks that pad and so drop nothing.

    `calls` and `map_rows`, the height of each layer's map, are those of one pass over an image of `image_rows`.
    """
    rows = [count for count in map_rows if count > 1]
    if calls:
        patch = calls[0].patch
        if patch == 1:
            return 1
        if (multiple := _cut_by_convolutions(calls)) > patch:
            return multiple
    else:
        patch = _stated_patch(network) or max(image_rows // max(rows, default=image_rows), 1)
    # Swin and its kin merge patches with no convolution, which only their maps show.
    halvings = sum(max(round(math.log2(before / after)), 0) for before, after in itertools.pairwise(rows))
    return patch * 2**halvings


def nearest_multiple(side: float, multiple: int) -> int:
    return max(int(side / multiple + 0.5), 1) * multiple


def whole_patches(size: int, asked: int) -> Finding:
    return info("whole_patches", f"The short side is {size} pixels, not {asked}, so that whole patches cover it.")


def partial_patches(size: int, multiple: int) -> Finding:
    return caveat(
        "partial_patches",
        f"This encoder was saved to take {size} pixels, which patches of {multiple} do not cover. "
        f"For whole patches, give --image-size {nearest_multiple(size, multiple)}.",
    )


def _cut_by_convolutions(calls: Sequence[Convolution]) -> int:
    """Follows the map from one convolution that cuts patches to the next, as in ConvNeXt."""
    pixels_per_row = {calls[0].input_rows: 1}
    for call in calls:
        if call.patch > 1 and call.input_rows in pixels_per_row:
            pixels_per_row.setdefault(call.output_rows, pixels_per_row[call.input_rows] * call.patch)
    return max(pixels_per_row.values())


def _stated_patch(network: nn.Module) -> int | None:
    """The `patch_size` that timm's and transformers' modules, and many others, keep as an attribute."""
    for part in network.modules():
        patch = getattr(part, "patch_size", None)
        if isinstance(patch, int):
            return patch
        if isinstance(patch, tuple | list) and all(isinstance(side, int) for side in patch):
            return math.lcm(*patch[-2:])
    return None
