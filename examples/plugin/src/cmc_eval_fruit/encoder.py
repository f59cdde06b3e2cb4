import torch

import cmc_eval


class ColourHistogram(torch.nn.Module):
    """For each channel, how near its pixels lie to each of eight levels."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        levels = torch.linspace(0, 1, 8, device=images.device)
        nearness = (1 - 7 * (images[..., None] - levels).abs()).clamp_min(0)
        return nearness.mean(dim=(2, 3)).flatten(1)


def histogram() -> cmc_eval.FrozenEncoder:
    return cmc_eval.FrozenEncoder.from_module(ColourHistogram(), image_size=32, mean=(0, 0, 0), std=(1, 1, 1))
