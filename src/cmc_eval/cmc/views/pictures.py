"""An image's colour views, channel by channel, as arrays and as pictures."""

import io
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.colors import LinearSegmentedColormap
from PIL import Image

from cmc_eval.cmc.views.color import COLOR_SPACES, convert_color
from cmc_eval.files.ownership import replace_own_file, require_replaceable

LONG_SIDE = 512
_ARRAYS = "views.npz"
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


def channel_files(spaces: dict[str, list[Channel]]) -> dict[str, bytes]:
    """A PNG for each channel, and `views.npz` with a (3, H, W) array for each space."""
    contents = {}
    for space, channels in spaces.items():
        for channel in channels:
            picture = io.BytesIO()
            channel.picture().save(picture, "PNG")
            contents[f"{space}-{channel.name}.png"] = picture.getvalue()
    arrays = {space: np.stack([channel.values for channel in channels]) for space, channels in spaces.items()}
    packed = io.BytesIO()
    np.savez(packed, allow_pickle=False, **arrays)
    return contents | {_ARRAYS: packed.getvalue()}


def save_channels(spaces: dict[str, list[Channel]], folder: Path) -> list[Path]:
    contents = {folder / name: content for name, content in channel_files(spaces).items()}
    for path in contents:
        require_replaceable(path, _lies_with_our_arrays)
    for path, content in contents.items():
        replace_own_file(path, content, _lies_with_our_arrays)
    return list(contents)


def _lies_with_our_arrays(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path.with_name(_ARRAYS)) as arrays:
            return set(arrays.namelist()) == {f"{space}.npy" for space in COLOR_SPACES}
    except (OSError, zipfile.BadZipFile):
        return False
