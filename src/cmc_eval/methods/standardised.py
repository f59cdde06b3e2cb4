"""Standardised features for the solver: held on the device if they fit, else read again block by block."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import torch

from cmc_eval.core.runtime.machine import free_memory
from cmc_eval.core.runtime.products import product
from cmc_eval.errors import InputError
from cmc_eval.features.float32 import magnitudes, refuse_lost_variation
from cmc_eval.features.rows import Features, row_blocks

_BYTES_IN_MEMORY = 1 << 30
_EXACT_SPECTRUM_WIDTH = 1024
_SKETCH_RANK = 256
_SPECTRUM_ROWS = 50_000
_LEAST_DEVIATION = 1 / float(np.finfo(np.float32).max)


Spectrum = tuple[torch.Tensor, torch.Tensor, float]


class StandardisedFeatures:
    """Each feature has mean 0 and variance 1; a constant one is 0 throughout."""

    def __init__(self, features: Features, device: torch.device, max_memory: int | None = None) -> None:
        self.features = features
        self.device = device
        self.rows, self.width = features.shape
        refuse_lost_variation(features)
        self.mean, self.scale = self._moments()
        self._loaded_blocks: list[tuple[slice, torch.Tensor]] = []
        if max_memory is None:
            max_memory = free_memory(device) // 2 if device.type == "cuda" else _BYTES_IN_MEMORY
        if 4 * self.rows * self.width <= max_memory:
            self._loaded_blocks = list(self.blocks())

    def blocks(self) -> Iterator[tuple[slice, torch.Tensor]]:
        if self._loaded_blocks:
            return iter(self._loaded_blocks)
        return ((rows, (block - self.mean).mul_(self.scale)) for rows, block in row_blocks(self.features, self.device))

    def short_blocks(self, most_rows: int) -> Iterator[tuple[slice, torch.Tensor]]:
        """With many classes, a whole block's outputs would be far larger than its features."""
        for rows, block in self.blocks():
            for start, part in zip(itertools.count(rows.start, most_rows), block.split(most_rows)):
                yield slice(start, start + len(part)), part

    def spectrum(self) -> Spectrum:
        """Return the covariance's leading eigenvalues and eigenvectors (D, K), and one value for all the rest."""
        if self.width <= _EXACT_SPECTRUM_WIDTH or (self.width <= 4096 and self.rows >= 8 * self.width):
            values, vectors = _eigh(self._sample_mean(lambda block: product(block.T, block)))
            return values, vectors, float(values[0])
        # Wide features: a sketch finds the few directions that make the problem stiff, far cheaper than all of them.
        probes = torch.randn(self.width, _SKETCH_RANK, generator=torch.Generator().manual_seed(0)).to(self.device)
        sketch = self._sample_mean(lambda block: product(block.T, product(block, probes)))
        basis = torch.linalg.qr(sketch.cpu()).Q.to(self.device)

        def projected_products(block: torch.Tensor) -> torch.Tensor:
            projected = product(block, basis)
            return projected.T @ projected

        values, vectors = _eigh(self._sample_mean(projected_products))
        return values, product(basis, vectors), float(values[0])

    def _sample_mean(self, summed: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        """Return the mean of a sum over rows, from evenly spread ones: a preconditioner need not be exact."""
        stride = max(self.rows // _SPECTRUM_ROWS, 1)
        total = torch.zeros((), device=self.device)
        count = 0
        for _, block in self.blocks():
            sample = block[::stride]
            total = total + summed(sample)
            count += len(sample)
        return total / count

    def _moments(self) -> tuple[torch.Tensor, torch.Tensor]:
        sums = np.zeros((2, self.width))
        origin = None
        for rows, block in row_blocks(self.features, self.device):
            # Measured from the first row, so that a large mean costs no precision and a constant gives exactly 0.
            if origin is None:
                origin = block[0].clone()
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
        mean = origin.cpu().double().numpy() + shift
        std = np.sqrt(np.maximum(square - shift**2, 0))
        varies = std > np.maximum(1e-7 * np.abs(mean), _LEAST_DEVIATION)  # anything less is float32's rounding
        scale = np.divide(1, std, out=np.zeros_like(std), where=varies)
        return torch.from_numpy(mean).float().to(self.device), torch.from_numpy(scale).float().to(self.device)


def _eigh(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    values, vectors = torch.linalg.eigh(matrix.cpu().double())
    return values.clamp_min(0).float().to(matrix.device), vectors.float().to(matrix.device)
