"""Image sizes that whole patches cover. A patch embedding drops the rows and columns that are left over."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import nn

from cmc_eval.encoders.backbone import Backbone
from cmc_eval.encoders.hooks import forward_hook
from cmc_eval.errors import InputError
from cmc_eval.findings import Finding, caveat, info

SIZE_FINDINGS = ("whole_patches", "partial_patches")


class ImageSizeError(InputError):
    """A network does not run at the image size asked. `patch` is the side of its patches where it states one, or 1."""

    def __init__(self, message: str, network: nn.Module | None = None) -> None:
        super().__init__(message)
        stated_patch = None if network is None else _stated_patch(network)
        self.patch = stated_patch or 1


class ConvolutionCall(NamedTuple):
    input_height: int
    output_height: int
    patch: int  # the side of the patches that it cuts; 1 if its windows overlap


class _PatchedEncoder(Protocol):
    @property
    def size_multiple(self) -> int: ...

    @property
    def backbone(self) -> Backbone: ...


Encoder = TypeVar("Encoder", bound=_PatchedEncoder)


def build_with_whole_patches(build: Callable[[int | None], Encoder], asked: int | None) -> Encoder:
    """Return the encoder at the size nearest to `asked` that whole patches cover and that its network takes.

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

    nearest_size = nearest_multiple(asked, multiple)
    # A fixed table of positions may allow only as many patches as `asked` holds.
    rounded_down = max(asked // multiple, 1) * multiple
    for size in (nearest_size, rounded_down):
        with suppress(InputError):
            encoder = build(size)
            encoder.backbone.findings.append(whole_patches(size, asked))
            return encoder
    return build(asked)  # either the one size that it was made for, or its refusal


@contextmanager
def traced_convolutions(network: nn.Module) -> Iterator[list[ConvolutionCall]]:
    """Yield a list that collects the convolutions that run inside the block, in order."""
    calls: list[ConvolutionCall] = []

    def record(convolution: Any, inputs: tuple[torch.Tensor, ...], output: object) -> None:
        if not inputs or not torch.is_tensor(output):
            return
        stride = convolution.stride[-2:]
        cuts_patches = convolution.kernel_size[-2:] == stride
        patch = math.lcm(*stride) if cuts_patches else 1
        calls.append(ConvolutionCall(inputs[0].shape[-2], output.shape[-2], patch))

    convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d | nn.Conv3d)]
    with forward_hook(convolutions, record):
        yield calls


def size_multiple(
    network: nn.Module, calls: Sequence[ConvolutionCall], image_height: int, map_heights: Iterable[int]
) -> int:
    """Return the side of a patch, times each later merging of patches; 1 for networks that pad and so drop nothing.

    `calls` and the height of each layer's map are those of one pass over an image of `image_height`.
    """
    heights = [height for height in map_heights if height > 1]
    if calls:
        patch = calls[0].patch
        if patch == 1:
            return 1
        merged_patch = _patch_merged_by_convolutions(calls)
        if merged_patch > patch:
            return merged_patch
    else:
        finest_height = max(heights, default=image_height)
        patch = _stated_patch(network) or max(image_height // finest_height, 1)

    # Swin and its kin merge patches with no convolution, which only their maps show.
    halvings = 0
    for before, after in itertools.pairwise(heights):
        halvings += max(round(math.log2(before / after)), 0)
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


def _patch_merged_by_convolutions(calls: Sequence[ConvolutionCall]) -> int:
    """Return the largest patch, following the map from one convolution that cuts patches to the next (ConvNeXt)."""
    patch_by_map_height = {calls[0].input_height: 1}
    for call in calls:
        if call.patch > 1 and call.input_height in patch_by_map_height:
            merged_patch = patch_by_map_height[call.input_height] * call.patch
            patch_by_map_height.setdefault(call.output_height, merged_patch)
    return max(patch_by_map_height.values())


def _stated_patch(network: nn.Module) -> int | None:
    """Return the `patch_size` that timm's and transformers' modules, and many others, keep as an attribute."""
    for module in network.modules():
        patch = getattr(module, "patch_size", None)
        if isinstance(patch, int):
            return patch
        if isinstance(patch, tuple | list) and all(isinstance(side, int) for side in patch):
            return math.lcm(*patch[-2:])
    return None
