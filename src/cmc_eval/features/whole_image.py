"""How a whole image, of any shape, is given to an encoder so that its maps cover every pixel."""

from dataclasses import dataclass, replace

import torch
from torch import nn

from cmc_eval.encoders.backbone import SIZE_ERRORS
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.patches import nearest_multiple
from cmc_eval.encoders.preprocessing import Preprocessing, Window
from cmc_eval.errors import InputError, first_line


@dataclass(frozen=True)
class WholeImage(Preprocessing):
    """Resizes the short side (or to an exact height and width) and crops nothing; `crop` is a nominal size.

    Both sides are rounded to a `multiple`, as a patch embedding drops what is left over. The long side is squeezed to
    at most `max_aspect` times the short one, which bounds memory.
    """

    multiple: int = 1
    max_aspect: int = 4

    def input_size(self, height: int, width: int) -> tuple[int, int]:
        if not isinstance(self.resize, int):
            return self.resize
        aspect = min(max(height, width) / min(height, width), self.max_aspect)
        long_side = nearest_multiple(self.resize * aspect, self.multiple)
        return (self.resize, long_side) if height <= width else (long_side, self.resize)

    def test_window(self, height: int, width: int) -> Window:
        return Window((0, 0, width, height), self.input_size(height, width))


def whole_image_for(encoder: FrozenEncoder, image_size: int | None = None) -> WholeImage:
    """Return the freest resize that the encoder takes. The short side is `image_size`, or the encoder's own."""
    crop = encoder.preprocessing.crop
    side = nearest_multiple(image_size or min(crop), encoder.size_multiple)
    any_shape = WholeImage(**vars(encoder.preprocessing.with_image_size(side)), multiple=encoder.size_multiple)
    square = replace(any_shape, resize=any_shape.crop)
    candidates = [any_shape, square]
    if image_size is None or crop == (image_size, image_size):
        candidates.append(replace(any_shape, resize=crop, crop=crop))  # for an encoder that takes one shape only
    for candidate in candidates:
        try:
            _example_maps(encoder, candidate)
            return candidate
        except SIZE_ERRORS as error:
            cause = first_line(error)
    raise InputError(f"{encoder.origin['id']} cannot take {side}-pixel images ({cause}). Choose another --image-size.")


def map_channels(encoder: FrozenEncoder, whole: WholeImage) -> dict[str, int]:
    """Return the channels of each layer that has a map of its own: not one vector, nor the layer before it again."""
    channels = {}
    previous_grid = torch.empty(0, device=encoder.device)
    for layer, grid in _example_maps(encoder, whole).items():
        is_one_vector = grid.shape[2:] == (1, 1)
        repeats_previous = grid.any() and torch.equal(grid, previous_grid)
        if not is_one_vector and not repeats_previous:
            channels[layer] = grid.shape[1]
        previous_grid = grid
    if not channels:
        raise InputError(
            f"{encoder.origin['id']} gives one vector per image, and segmentation needs a map. Name layers that come "
            "before its pooling, or use a larger --image-size."
        )
    return channels


def _example_maps(encoder: FrozenEncoder, whole: WholeImage) -> dict[str, torch.Tensor]:
    oblong = whole.input_size(2, 3)
    return encoder.feature_maps(nn.functional.interpolate(encoder.example_input(1), oblong), "all")
