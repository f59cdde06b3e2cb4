"""Features of any magnitude in float32: arithmetic that cannot overflow, and refusal of what rounding would erase."""

import numpy as np
import torch
from torch.nn import functional

from cmc_eval.errors import InputError
from cmc_eval.features.rows import Features

_SAMPLE_ROWS = 256
_FEWEST_ROWS = 8  # of fewer, some column may be nearly constant by chance
_TOLERATED_ROUNDING = 0.01  # of a column's standard deviation
_FLOAT64_NOISE = 1e-14  # of a column's mean
_FLOAT32_STEP = float(np.finfo(np.float32).eps)
_FLOAT32_SMALLEST = float(np.finfo(np.float32).smallest_normal)
_LARGE_OFFSET = 1e5
_FIX = "Standardise the features before they become float32."


def magnitudes(values: torch.Tensor, dim: int | tuple[int, ...]) -> torch.Tensor:
    """Return a power of two near the largest value along `dim`. Dividing by it is exact, and makes squaring safe."""
    largest = values.detach().abs().amax(dim, keepdim=True)
    return largest.clamp_min(_FLOAT32_SMALLEST).log2().floor().clamp_max(127).exp2()


def unit_vectors(values: torch.Tensor, dim: int = 1) -> torch.Tensor:
    """Return what `functional.normalize` would, if its lengths did not overflow or vanish for extreme values."""
    return functional.normalize(values / magnitudes(values, dim), dim=dim)


def sample_rows(features: Features) -> np.ndarray:
    """Return a few evenly spaced rows, in the features' own precision."""
    count = features.shape[0]
    rows = features[np.linspace(0, count - 1, min(count, _SAMPLE_ROWS)).astype(np.int64)]
    if isinstance(rows, torch.Tensor):
        if rows.dtype == torch.bfloat16:  # which NumPy lacks
            rows = rows.float()
        return rows.detach().cpu().numpy()
    return np.asarray(rows)


def refuse_lost_variation(features: Features, name: str = "features") -> None:
    """Refuse (N, D) features whose differences float32 cannot hold, or has already rounded away."""
    exact = sample_rows(features).astype(np.float64)
    with np.errstate(over="ignore"):
        rounded = exact.astype(np.float32)
    if len(exact) < _FEWEST_ROWS or not np.isfinite(rounded).all():
        return  # NaN and infinity are refused where every row is read
    offset = np.abs(exact.mean(axis=0))
    peak = np.abs(exact).max(axis=0)
    scale = np.where(peak > 0, peak, 1)  # so that no square vanishes
    spread = (exact / scale).std(axis=0) * scale
    rounding = ((rounded - exact) / scale).std(axis=0) * scale

    lost = (rounding > _TOLERATED_ROUNDING * spread) & (spread > _FLOAT64_NOISE * offset)
    if lost.any():
        column = int(lost.argmax())
        raise InputError(
            f"{name}: column {column} varies by {spread[column]:.2g} around {exact[:, column].mean():.2g}, "
            f"which float32 cannot hold. {_FIX}"
        )
    # Constant features of an ordinary size are those of a collapsed encoder, whose right score is chance.
    flattened = (offset > _LARGE_OFFSET) & (spread < 2 * _FLOAT32_STEP * offset)
    if flattened.mean() > 0.5:
        raise InputError(
            f"{name}: the values lie near {offset[flattened].max():.2g}, and differ by no more than float32's "
            f"rounding there. {_FIX}"
        )
    if 0 < peak.max() < _FLOAT32_SMALLEST / _TOLERATED_ROUNDING:
        raise InputError(f"{name}: the largest values are about {peak.max():.2g}, too small for float32. {_FIX}")
