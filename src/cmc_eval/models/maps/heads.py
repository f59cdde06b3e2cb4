"""The heads that turn a frozen encoder's maps, shallow to deep, into a map of logits, votes or log depth."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import nn

from cmc_eval.features.float32 import magnitudes, unit_vectors
from cmc_eval.features.masks import upsampled

VARIANCE_FLOOR = 1e-3  # of the layer's mean variance, so that a channel which seldom fires is not blown up
_DEEPEST_WIDTH = 128
_LEAST_WIDTH = 32
_NORM_GROUPS = 8
_SIMILARITIES_AT_ONCE = 1 << 25


class Standardiser(nn.Module):
    """BatchNorm with fixed statistics: no result depends on the batch, or on the features' scale."""

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("scale", torch.ones(channels, 1, 1))

    def calibrate(self, moments: Iterable[torch.Tensor]) -> None:
        """Fix the statistics from each image's `moments_of`."""
        variances, means = torch.stack(list(moments)).unbind(1)
        variance = variances.mean(0) + means.var(0, correction=0)
        floored = variance + VARIANCE_FLOOR * variance.mean()
        self.mean.copy_(means.mean(0)[:, None, None].float())
        self.scale.copy_(torch.where(floored > 0, floored.rsqrt(), 0)[:, None, None].float())

    @staticmethod
    def moments_of(grid: torch.Tensor) -> torch.Tensor:
        """Return each channel's variance and mean, in float64: the variance of large values overflows float32."""
        scale = magnitudes(grid.float(), (1, 2))
        variance, mean = torch.stack(torch.var_mean(grid / scale, (1, 2), correction=0)).cpu().double()
        scale = scale.flatten().cpu().double()
        return torch.stack([variance * scale**2, mean * scale])

    def forward(self, grid: torch.Tensor) -> torch.Tensor:
        return (grid - self.mean) * self.scale


class LinearMapHead(nn.Module):
    """A 1 x 1 convolution over the joined maps. It runs before the upsampling, which is the same and cheaper."""

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__()
        self.parts = nn.ModuleList()
        for index, inputs in enumerate(channels):
            self.parts.append(nn.Conv2d(inputs, classes, 1, bias=index == 0))
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, maps: Sequence[torch.Tensor]) -> torch.Tensor:
        size = _finest_size(maps)
        logits_by_layer = [upsampled(part(grid), size) for part, grid in zip(self.parts, maps, strict=True)]
        return torch.stack(logits_by_layer).sum(0)


class DecoderHead(nn.Module):
    """A U-Net's expanding half: from the deepest map, upsample, join the next shallower one, and convolve.

    Its logits are added to a linear head's. Alone it needs far more steps to learn the rare classes.
    """

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__()
        width_for_classes = math.ceil(classes / _NORM_GROUPS) * _NORM_GROUPS
        least_width = min(max(_LEAST_WIDTH, width_for_classes), _DEEPEST_WIDTH)
        self.skips = nn.ModuleList()
        self.blocks = nn.ModuleList()
        previous_width = 0
        for step, inputs in enumerate(reversed(channels)):
            width = max(_DEEPEST_WIDTH // 2**step, least_width)
            self.skips.append(_block(inputs, width, 1))
            self.blocks.append(_block(previous_width + width, width, 3))
            previous_width = width
        self.classifier = nn.Conv2d(previous_width, classes, 1)
        self.shortcut = LinearMapHead(channels, classes)

    def forward(self, maps: Sequence[torch.Tensor]) -> torch.Tensor:
        decoded = None
        for skip, block, grid in zip(self.skips, self.blocks, reversed(maps), strict=True):
            inputs = [] if decoded is None else [upsampled(decoded, grid.shape[2:])]
            inputs.append(skip(grid))
            decoded = block(torch.cat(inputs, dim=1))
        linear_logits = self.shortcut(maps)
        return linear_logits + upsampled(self.classifier(decoded), linear_logits.shape[2:])


def _block(inputs: int, outputs: int, kernel: int) -> nn.Module:
    # GroupNorm, because images of unlike shapes cannot share a batch's statistics.
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(_NORM_GROUPS, outputs), nn.ReLU())


class BinsHead(LinearMapHead):
    """Log depth, as the mean of evenly spaced depths under linear weights."""

    BINS = 256
    depths: torch.Tensor

    def __init__(self, channels: Sequence[int], least: float, most: float) -> None:
        super().__init__(channels, self.BINS)
        for parameter in self.parameters():  # at 0, ReLU passes no gradient
            nn.init.normal_(parameter, std=0.1 * sum(channels) ** -0.5)
        self.register_buffer("depths", torch.linspace(least, most, self.BINS)[:, None, None])

    def forward(self, maps: Sequence[torch.Tensor]) -> torch.Tensor:
        weights = super().forward(maps).relu() + 0.1
        return ((weights * self.depths).sum(1, keepdim=True) / weights.sum(1, keepdim=True)).log()


class NeighbourHead(nn.Module):
    """Each patch gets the class shares of the most similar patches in a memory, weighted by a softmax."""

    NEIGHBOURS = 30
    TEMPERATURE = 0.02

    def __init__(self, channels: Sequence[int], classes: int, patches: int) -> None:
        super().__init__()
        # Parameters, because transformers tells a model's device by its first.
        self.keys = nn.Parameter(torch.zeros(patches, sum(channels)), requires_grad=False)  # unit vectors
        self.shares = nn.Parameter(torch.zeros(patches, classes), requires_grad=False)

    def forward(self, maps: Sequence[torch.Tensor]) -> torch.Tensor:
        grid = joined(maps)
        batch_size, _, height, width = grid.shape
        queries = unit_vectors(grid.permute(0, 2, 3, 1).flatten(0, 2))
        queries_at_once = max(_SIMILARITIES_AT_ONCE // len(self.keys), 16)
        votes = []
        for block in queries.split(queries_at_once):
            nearest = (block @ self.keys.T).topk(min(self.NEIGHBOURS, len(self.keys)), sorted=False)
            weights = (nearest.values / self.TEMPERATURE).softmax(1)
            votes.append(torch.bmm(weights[:, None], self.shares[nearest.indices])[:, 0])
        return torch.cat(votes).unflatten(0, (batch_size, height, width)).permute(0, 3, 1, 2)


def joined(maps: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return (B, C, H, W) maps joined along their channels, at the finest one's size."""
    size = _finest_size(maps)
    return torch.cat([upsampled(grid, size) for grid in maps], dim=1)


def _finest_size(maps: Sequence[torch.Tensor]) -> torch.Size:
    return max((grid.shape[2:] for grid in maps), key=torch.Size.numel)
