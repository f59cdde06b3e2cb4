"""From a coarse map of logits to a mask's own pixels. The logits are interpolated; the mask never is."""

import torch
from torch.nn import functional

_VALUES_AT_ONCE = 1 << 24


def upsampled(grid: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    """(B, C, h, w) at `size`. Both cover the same picture."""
    if grid.shape[2:] == size:
        return grid
    return functional.interpolate(grid, tuple(size), mode="bilinear", align_corners=False)


def predicted_mask(logits: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    """The class of each pixel from (C, h, w) logits, some classes at a time so that no size fills memory."""
    step = max(_VALUES_AT_ONCE // (size[0] * size[1]), 1)
    best, classes = upsampled(logits[None, :step].float(), size)[0].max(dim=0)
    for start in range(step, len(logits), step):
        values, indices = upsampled(logits[None, start : start + step].float(), size)[0].max(dim=0)
        classes = torch.where(values > best, indices + start, classes)
        best = torch.maximum(best, values)
    return classes


def sample_pixels(
    mask: torch.Tensor, count: int, generator: torch.Generator | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """`count` random pixels of an (H, W) mask: their (count, 2) centres, for `logits_at`, and their labels."""
    height, width = mask.shape
    picks = torch.randint(height * width, (count,), generator=generator).to(mask.device)
    rows, columns = picks // width, picks % width
    return torch.stack([(2 * columns + 1) / width - 1, (2 * rows + 1) / height - 1], 1), mask[rows, columns].long()


def logits_at(logits: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """(B, C, K): what `upsampled` logits would hold at each image's K `places`, without making the rest."""
    if logits.device.type == "mps":  # which lacks this padding mode
        return logits_at(logits.cpu(), places.cpu()).to(logits.device)
    return functional.grid_sample(logits, places[:, None], padding_mode="border", align_corners=False)[:, :, 0]
