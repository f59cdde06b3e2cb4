"""Colour spaces, converted as scikit-image does and scaled as the CMC authors did."""

import functools

import torch
from torch import Tensor

COLOR_SPACES = {"Lab": ("L", "ab"), "YCbCr": ("Y", "CbCr"), "YDbDr": ("Y", "DbDr")}

_MEAN_AND_SCALE = {
    "RGB": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "Lab": ((50.0, 6.025, -6.6895), (50.0, 92.208, 101.1675)),
    "YCbCr": ((116.151, 121.080, 132.342), (109.5, 111.855, 111.964)),
    "YDbDr": ((0.457, -0.082, -0.052), (0.5, 1.331, 1.333)),
}
_XYZ_FROM_RGB = ((0.412453, 0.357580, 0.180423), (0.212671, 0.715160, 0.072169), (0.019334, 0.119193, 0.950227))
_D65_WHITE = (0.95047, 1.0, 1.08883)
# Each space ends in an affine map: from RGB, or for Lab from the compressed XYZ.
_MATRIX_AND_OFFSET = {
    "RGB": (((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)), (0.0, 0.0, 0.0)),
    "Lab": (((0.0, 116.0, 0.0), (500.0, -500.0, 0.0), (0.0, 200.0, -200.0)), (-16.0, 0.0, 0.0)),
    "YCbCr": (((65.481, 128.553, 24.966), (-37.797, -74.203, 112.0), (112.0, -93.786, -18.214)), (16.0, 128.0, 128.0)),
    "YDbDr": (((0.299, 0.587, 0.114), (-0.45, -0.883, 1.333), (-1.333, 1.116, 0.217)), (0.0, 0.0, 0.0)),
}


def convert_color(rgb: Tensor, space: str) -> Tensor:
    """Turn (..., 3, H, W) sRGB from 0 to 255 into normalised float32 channels of `space`."""
    values = rgb.float() / 255
    if space == "Lab":
        linear = torch.where(values > 0.04045, ((values + 0.055) / 1.055) ** 2.4, values / 12.92)
        xyz = _mix(linear, _relative_xyz_matrix(rgb.device))
        values = torch.where(xyz > 0.008856, xyz ** (1 / 3), 7.787 * xyz + 16 / 116)
    matrix, offset = _normalising_map(space, rgb.device)
    return _mix(values, matrix) + offset


def _mix(channels: Tensor, matrix: Tensor) -> Tensor:
    # Not a matrix product, which autocast and TF32 would round to three digits.
    mixed = channels[..., 0:1, :, :] * matrix[:, 0, None, None]
    for source in (1, 2):
        mixed = mixed.addcmul(channels[..., source : source + 1, :, :], matrix[:, source, None, None])
    return mixed


# Kept per device, since a copy from the host in every batch would wait for the device.
@functools.cache
@torch.inference_mode(False)
def _relative_xyz_matrix(device: torch.device) -> Tensor:
    return torch.tensor(_XYZ_FROM_RGB, device=device) / torch.tensor(_D65_WHITE, device=device)[:, None]


@functools.cache
@torch.inference_mode(False)
def _normalising_map(space: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the matrix and the offset of the space's last affine map, with its normalisation folded in."""
    matrix, offset = (torch.tensor(part, device=device) for part in _MATRIX_AND_OFFSET[space])
    mean, scale = (torch.tensor(part, device=device) for part in _MEAN_AND_SCALE[space])
    return matrix / scale[:, None], ((offset - mean) / scale)[:, None, None]
