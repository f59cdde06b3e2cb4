"""An image's colour views, channel by channel, as arrays and as pictures."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.colors import LinearSegmentedColormap
from PIL import Image

from cmc_eval.files.atomic import staged
from cmc_eval.views.color import COLOR_SPACES, convert_color

LONG_SIDE = 512
_BLUE, _YELLOW, _RED, _TEAL = "#1d4ed8", "#eab308", "#e11d48", "#0d9488"
# The hues that a channel's low and high values stand for.
_POLES = {"a": (_TEAL, _RED), "b": (_BLUE, _YELLOW), "Cb": (_YELLOW, _BLUE), "Cr": (_TEAL, _RED)}
_POLES |= {"Db": _POLES["Cb"], "Dr": (_RED, _TEAL)}
_CHROMA_SPAN = 0.6  # photographs use little of a colour channel's range


@dataclass(frozen=True)
class Channel:
    name: str
    view: str
    values: np.ndarray  # normalised, as an encoder is given them
    black: float
    white: float

    def picture(self) -> Image.Image:
        if self.name in _POLES:
            low, high = _POLES[self.name]
            colours, bounds = [low, "#d4d4d4", high], (self.black - _CHROMA_SPAN, self.black + _CHROMA_SPAN)
        else:
            colours, bounds = ["black", "white"], (self.black, self.white)
        shades = np.interp(self.values, bounds, (0, 1))
        return Image.fromarray(LinearSegmentedColormap.from_list("", colours)(shades, bytes=True)[..., :3])

    def summary(self) -> dict[str, float]:
        return {"min": float(self.values.min()), "mean": float(self.values.mean()), "max": float(self.values.max())}


def split_into_channels(image: Image.Image, long_side: int = LONG_SIDE) -> dict[str, list[Channel]]:
    """By colour space. A larger RGB image is first reduced to `long_side`."""
    image = image.copy()
    image.thumbnail((long_side, long_side))
    pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)
    extremes = torch.tensor([0, 255]).expand(3, 1, 2)
    spaces = {}
    for space, views in COLOR_SPACES.items():
        names = [(name, view) for view in views for name in re.findall("[A-Z]?[a-z]|[A-Z]", view)]
        converted, ends = convert_color(pixels, space).numpy(), convert_color(extremes, space)[:, 0].tolist()
        spaces[space] = [Channel(*names[at], converted[at], *ends[at]) for at in range(3)]
    return spaces


def save_channels(spaces: dict[str, list[Channel]], folder: Path) -> list[Path]:
    """A PNG for each channel, and `views.npz` with a (3, H, W) array for each space."""
    pictures = {folder / f"{space}-{each.name}.png": each for space, channels in spaces.items() for each in channels}
    for path, channel in pictures.items():
        with staged(path) as draft:
            channel.picture().save(draft, "PNG")
    arrays = {space: np.stack([each.values for each in channels]) for space, channels in spaces.items()}
    with staged(folder / "views.npz") as draft, draft.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **arrays)
    return [*pictures, folder / "views.npz"]
