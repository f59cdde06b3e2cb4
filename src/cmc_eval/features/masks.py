"""Checked masks, and the way from a coarse map of logits to their pixels. Logits are interpolated; masks never are."""

from numbers import Integral

import numpy as np
import torch
from torch.nn import functional

from cmc_eval.errors import InputError
from cmc_eval.files.cells import source_name
from cmc_eval.files.maps import read_mask
from cmc_eval.metrics.confusion import LabelRules

_MOST_CLASSES = 4096
_VALUES_AT_ONCE = 1 << 24


def check_classes(count: int, ignore_index: int | None) -> None:
    scored = count
    if ignore_index is not None:
        is_whole = isinstance(ignore_index, Integral) and not isinstance(ignore_index, bool)
        if not is_whole or abs(ignore_index) >= 2**31:
            raise InputError(f"--ignore-index must be a whole number, got {ignore_index!r}.")
        if 0 <= ignore_index < count:
            scored -= 1
    if not 2 <= scored <= _MOST_CLASSES:
        raise InputError(
            f"Segmentation needs from 2 to {_MOST_CLASSES} classes besides the ignored label, got {scored}. "
            "Check --num-labels; the background counts as a class."
        )


def checked_mask(cell: object, rules: LabelRules) -> np.ndarray:
    """Return the mask in a dataset's cell, and raise if it has a label that is no class and is not ignored."""
    mask = read_mask(cell)
    if mask.min() < 0 or mask.max() >= rules.num_labels:
        strays = mask[~rules.is_class(mask) & (mask != rules.ignore_index)]
        if strays.size:
            raise InputError(
                f"{source_name(cell, 'mask')} has the label {strays[0]}, but the classes are 0 to "
                f"{rules.num_labels - 1}. Raise --num-labels or, if it marks unlabelled pixels, give "
                f"--ignore-index {strays[0]}."
            )
    return mask


def upsampled(grid: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    """Return (B, C, h, w) maps interpolated to `size`. Both cover the same picture."""
    if grid.shape[2:] == size:
        return grid
    return functional.interpolate(grid, tuple(size), mode="bilinear", align_corners=False)


def predicted_mask(logits: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    """Return the class of each pixel from (C, h, w) logits, some classes at a time so that no size fills memory."""
    step = max(_VALUES_AT_ONCE // (size[0] * size[1]), 1)
    best_logits, best_classes = upsampled(logits[None, :step].float(), size)[0].max(dim=0)
    for start in range(step, len(logits), step):
        top_logits, top_classes = upsampled(logits[None, start : start + step].float(), size)[0].max(dim=0)
        best_classes = torch.where(top_logits > best_logits, top_classes + start, best_classes)
        best_logits = torch.maximum(best_logits, top_logits)
    return best_classes


def sample_pixels(
    mask: torch.Tensor, count: int, generator: torch.Generator | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return `count` random pixels of an (H, W) map: their (count, 2) centres, for `logits_at`, and their values."""
    height, width = mask.shape
    pixels = torch.randint(height * width, (count,), generator=generator).to(mask.device)
    rows = pixels // width
    columns = pixels % width
    # From -1 to 1 across the picture, as `grid_sample` takes them.
    x = (2 * columns + 1) / width - 1
    y = (2 * rows + 1) / height - 1
    values = mask[rows, columns]
    if not values.is_floating_point():
        values = values.long()
    return torch.stack([x, y], dim=1), values


def logits_at(logits: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """Return (B, C, K): what `upsampled` logits would hold at each image's K `places`, without making the rest."""
    if logits.device.type == "mps":  # which lacks this padding mode
        return logits_at(logits.cpu(), places.cpu()).to(logits.device)
    return functional.grid_sample(logits, places[:, None], padding_mode="border", align_corners=False)[:, :, 0]
