"""An image's colour views, channel by channel, as arrays and as pictures."""

import io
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
_CHANNEL_NAMES = {"Lab": ("L", "a", "b"), "YCbCr": ("Y", "Cb", "Cr"), "YDbDr": ("Y", "Db", "Dr")}
_BLUE = "#1d4ed8"
_YELLOW = "#eab308"
_RED = "#e11d48"
_TEAL = "#0d9488"
_GREY = "#d4d4d4"
# The hues that a colour channel's low and high values stand for.
_POLES = {
    "a": (_TEAL, _RED),
    "b": (_BLUE, _YELLOW),
    "Cb": (_YELLOW, _BLUE),
    "Cr": (_TEAL, _RED),
    "Db": (_YELLOW, _BLUE),
    "Dr": (_RED, _TEAL),
}
_CHROMA_SPAN = 0.6  # photographs use little of a colour channel's range


@dataclass(frozen=True)
class Channel:
    name: str
    view: str
    values: np.ndarray  # normalised, as an encoder is given them
    black: float  # its value for a black pixel
    white: float

    def picture(self) -> Image.Image:
        if self.name in _POLES:
            low, high = _POLES[self.name]
            colours = [low, _GREY, high]
            bounds = (self.black - _CHROMA_SPAN, self.black + _CHROMA_SPAN)
        else:
            colours = ["black", "white"]
            bounds = (self.black, self.white)
        colour_map = LinearSegmentedColormap.from_list("", colours)
        rgba = colour_map(np.interp(self.values, bounds, (0, 1)), bytes=True)
        return Image.fromarray(rgba[..., :3])

    def summary(self) -> dict[str, float]:
        return {"min": float(self.values.min()), "mean": float(self.values.mean()), "max": float(self.values.max())}


@dataclass(frozen=True)
class ColorViews:
    """An image as CMC's networks are given it. `spaces` has the three channels of Lab, YCbCr and YDbDr."""

    spaces: dict[str, list[Channel]]

    def files(self) -> dict[str, bytes]:
        """Return, by file name, a PNG for each channel and `views.npz` with a (3, H, W) array for each space."""
        contents = {}
        arrays = {}
        for space, channels in self.spaces.items():
            arrays[space] = np.stack([channel.values for channel in channels])
            for channel in channels:
                picture = io.BytesIO()
                channel.picture().save(picture, "PNG")
                contents[f"{space}-{channel.name}.png"] = picture.getvalue()
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, **arrays)
        return contents | {_ARRAYS: packed.getvalue()}

    def save(self, folder: Path) -> list[Path]:
        """Write the `files` to `folder`, and return their paths."""
        contents = {Path(folder, name): content for name, content in self.files().items()}
        for path in contents:
            require_replaceable(path, _lies_with_our_arrays)
        for path, content in contents.items():
            replace_own_file(path, content, _lies_with_our_arrays)
        return list(contents)


def color_views(image: Image.Image, long_side: int = LONG_SIDE) -> ColorViews:
    """Return an image's channels in each colour space. A larger image is first reduced to `long_side`."""
    image = image.convert("RGB")  # a copy
    image.thumbnail((long_side, long_side))
    pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)
    black_and_white = torch.tensor([0, 255]).expand(3, 1, 2)
    spaces: dict[str, list[Channel]] = {}
    for space, (luma_view, chroma_view) in COLOR_SPACES.items():
        values = convert_color(pixels, space).numpy()
        extremes = convert_color(black_and_white, space)[:, 0].tolist()
        spaces[space] = []
        for index, name in enumerate(_CHANNEL_NAMES[space]):
            view = luma_view if index == 0 else chroma_view
            black, white = extremes[index]
            spaces[space].append(Channel(name, view, values[index], black, white))
    return ColorViews(spaces)


def _lies_with_our_arrays(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path.with_name(_ARRAYS)) as arrays:
            return set(arrays.namelist()) == {f"{space}.npy" for space in COLOR_SPACES}
    except (OSError, zipfile.BadZipFile):
        return False
