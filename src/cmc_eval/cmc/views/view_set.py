"""The named views, and the stack of source channels that they are made from.

A stack holds one item as a (C, H, W) tensor, so that a single crop and flip keeps all its views aligned.
Its sources, of which only the needed ones are present, come in this order:

    rgb 0 to 255 | later_frame 0 to 255 | depth in metres | normals | labels as ids, -1 for none | flow in pixels
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from cmc_eval.cmc.views.color import convert_color
from cmc_eval.features.surface_normals import log_depth

_LUMA = slice(0, 1)
_CHROMA = slice(1, 3)
_COLOR_CHANNELS = {"RGB": slice(0, 3), "L": _LUMA, "Y": _LUMA, "ab": _CHROMA, "CbCr": _CHROMA, "DbDr": _CHROMA}
VIEW_NAMES = (*_COLOR_CHANNELS, "depth", "normals", "labels", "later_frame", "flow")

_FLOW_BOUND = 20.0  # pixels; the two-stream networks' convention


@dataclass(frozen=True)
class ViewSet:
    """Views in the order that the networks take them. `luma_space` is the colour space that Y belongs to."""

    names: tuple[str, ...]
    luma_space: str = "YCbCr"
    flow_frames: int = 10
    mask_classes: int = 0

    @cached_property
    def spans(self) -> dict[str, slice]:
        """The channels that each needed source takes in a stack."""
        widths = {"rgb": 3, "later_frame": 3, "depth": 1, "normals": 3, "labels": 1, "flow": 2 * self.flow_frames}
        needed = {"rgb" if name in _COLOR_CHANNELS else name for name in self.names}
        spans = {}
        start = 0
        for source, width in widths.items():
            if source in needed:
                spans[source] = slice(start, start + width)
                start += width
        return spans

    @property
    def color_only(self) -> bool:
        return list(self.spans) == ["rgb"]

    @property
    def stack_channels(self) -> int:
        return max(span.stop for span in self.spans.values())

    @property
    def channels(self) -> list[int]:
        """How many channels each view has in `to_pixel_values`."""
        spans = self.spans | _COLOR_CHANNELS | {"labels": slice(0, self.mask_classes)}
        return [spans[name].stop - spans[name].start for name in self.names]

    def to_pixel_values(self, stacks: Tensor) -> Tensor:
        """Turn (N, C, H, W) stacks into the normalised views, joined along channels, on the stacks' device."""
        if stacks.ndim != 4 or stacks.shape[1] != self.stack_channels:
            raise ValueError(
                f"The views {', '.join(self.names)} are made from {' and '.join(self.spans)}: expected a batch of "
                f"shape (N, {self.stack_channels}, H, W), got {tuple(stacks.shape)}."
            )
        space_of = {"RGB": "RGB", "L": "Lab", "ab": "Lab", "Y": self.luma_space, "CbCr": "YCbCr", "DbDr": "YDbDr"}
        spaces = {space_of[name] for name in self.names if name in space_of}
        colors = {space: convert_color(stacks[:, self.spans["rgb"]], space) for space in spaces}
        views = []
        for name in self.names:
            if name in space_of:
                views.append(colors[space_of[name]][:, _COLOR_CHANNELS[name]])
            else:
                views.append(self._normalised(name, stacks[:, self.spans[name]]))
        return torch.cat(views, dim=1)

    def _normalised(self, name: str, source: Tensor) -> Tensor:
        if name == "later_frame":
            return convert_color(source, "RGB")
        if name == "depth":
            return log_depth(source)
        if name == "labels":
            class_ids = torch.arange(self.mask_classes, device=source.device)
            return (source == class_ids[:, None, None]).float()
        if name == "flow":
            return (source / _FLOW_BOUND).clamp(-1, 1)
        return functional.normalize(source, dim=1)  # resizing shortens normals

    def follow_crop(self, stacks: Tensor, zoom: tuple[float, float], *, flipped: bool) -> None:
        """Correct, in place, the vectors in (N, C, H, W) stacks whose pixels were enlarged by (x, y) `zoom`.

        Flow is measured in the new pixels, and a flip reverses the x of both flow and normals.
        """
        direction = -1 if flipped else 1
        if "normals" in self.spans:
            stacks[:, self.spans["normals"].start] *= direction
        if "flow" in self.spans:
            flow = stacks[:, self.spans["flow"]]
            flow[:, 0::2] *= direction * zoom[0]
            flow[:, 1::2] *= zoom[1]
