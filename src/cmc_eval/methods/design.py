"""Standardised features for the solver: held on the device if they fit, else read again block by block."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from cmc_eval.core.runtime.machine import free_memory
from cmc_eval.core.runtime.products import product
from cmc_eval.errors import InputError
from cmc_eval.features.float32 import magnitudes, refuse_lost_variation
from cmc_eval.features.rows import Features, row_blocks

_HELD_BYTES = 1 << 30
_EXACT_SPECTRUM_WIDTH = 1024
_SKETCH_RANK = 256
_SPECTRUM_ROWS = 50_000
_LEAST_DEVIATION = 1 / float(np.finfo(np.float32).max)


Spectrum = tuple[torch.Tensor, torch.Tensor, float]


class Design:
    """Each feature has mean 0 and variance 1; a constant one is 0 throughout."""

    def __init__(self, features: Features, device: torch.device, max_memory: int | None = None) -> None:
        self.features, self.device = features, device
        self.rows, self.width = features.shape
        refuse_lost_variation(features)
        self.mean, self.scale = self._moments()
        self._held: list[tuple[slice, torch.Tensor]] = []
        if max_memory is None:
            max_memory = free_memory(device) // 2 if device.type == "cuda" else _HELD_BYTES
        if 4 * self.rows * self.width <= max_memory:
            self._held = list(self.blocks())

    def blocks(self) -> Iterator[tuple[slice, torch.Tensor]]:
        if self._held:
            return iter(self._held)
        return ((rows, (block - self.mean).mul_(self.scale)) for rows, block in row_blocks(self.features, self.device))

    def spectrum(self) -> Spectrum:
        """The covariance's leading eigenvalues and eigenvectors (D, K), and one value that stands for the rest."""
        if self.width <= _EXACT_SPECTRUM_WIDTH or (self.width <= 4096 and self.rows >= 8 * self.width):
            values, vectors = _eigh(self._sample_mean(lambda block: product(block.T, block)))
            return values, vectors, float(values[0])
        # Wide features: a sketch finds the few directions that make the problem stiff, far cheaper than all of them.
        probes = torch.randn(self.width, _SKETCH_RANK, generator=torch.Generator().manual_seed(0)).to(self.device)
        basis = torch.linalg.qr(self._sample_mean(lambda block: product(block.T, product(block, probes))).cpu()).Q.to(
            self.device
        )
        values, vectors = _eigh(self._sample_mean(lambda block: (narrow := product(block, basis)).T @ narrow))
        return values, product(basis, vectors), float(values[0])

    def _sample_mean(self, summed: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        """The mean of a sum over rows, from evenly spread ones: a preconditioner need not be exact."""
        stride = max(self.rows // _SPECTRUM_ROWS, 1)
        total, count = torch.zeros((), device=self.device), 0
        for _, block in self.blocks():
            total, count = total + summed(block[::stride]), count + len(block[::stride])
        return total / count

    def _moments(self) -> tuple[torch.Tensor, torch.Tensor]:
        sums = np.zeros((2, self.width))
        origin = None
        for rows, block in row_blocks(self.features, self.device):
            # Measured from the first row, so that a large mean costs no precision and a constant gives exactly 0.
            origin = block[0].clone() if origin is None else origin
            shifted = block - origin
            units = magnitudes(shifted, 0)[0]
            centre = shifted.div_(units).mean(0)
            spread = shifted.sub_(centre).square_().mean(0)
            units64 = units.cpu().double().numpy()
            centre64 = centre.cpu().double().numpy() * units64
            spread64 = spread.cpu().double().numpy() * units64**2
            if not np.isfinite(spread64).all():
                row = rows.start + int(block.abs().nan_to_num(torch.inf).amax(1).argmax())
                raise InputError(f"features: expected finite numbers that fit float32, got others in row {row}.")
            sums += len(block) * np.stack([centre64, spread64 + centre64**2])
        assert origin is not None
        shift, square = sums / self.rows
        mean, std = origin.cpu().double().numpy() + shift, np.sqrt(np.maximum(square - shift**2, 0))
        varies = std > np.maximum(1e-7 * np.abs(mean), _LEAST_DEVIATION)  # anything less is float32's rounding
        scale = np.divide(1, std, out=np.zeros_like(std), where=varies)
        return torch.from_numpy(mean).float().to(self.device), torch.from_numpy(scale).float().to(self.device)


def _eigh(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    values, vectors = torch.linalg.eigh(matrix.cpu().double())
    return values.clamp_min(0).float().to(matrix.device), vectors.float().to(matrix.device)
