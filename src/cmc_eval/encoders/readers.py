"""From a dataset's row to stacks: the (C, H, W) tensors that an encoder's input is made from."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import PIL
import torch

from cmc_eval.encoders.preprocessing import Preprocessing, Window
from cmc_eval.files.video import evenly_spaced_frames


@dataclass(frozen=True)
class FrameSampling:
    """A video is cut into `clips` equal parts, and `frames` evenly spaced frames of each are averaged."""

    frames: int = 8
    clips: int = 1

    @property
    def count(self) -> int:
        return self.frames * self.clips


class StackReader:
    """Reads an image, or with `sampling` the frames of a video, from 0 to 255. Safe to call from several threads."""

    def __init__(self, preprocessing: Preprocessing, sampling: FrameSampling | None = None) -> None:
        self.preprocessing = preprocessing
        self.sampling = sampling

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns whose content decides the stacks."""
        return ("video",) if self.sampling else ("image",)

    def describe(self) -> dict[str, Any]:
        """Return everything besides those columns that decides the stacks, as JSON values, for the cache's key."""
        sampling = asdict(self.sampling) if self.sampling else None
        return {"preprocessing": self.preprocessing.to_dict(), "sampling": sampling, "pillow": PIL.__version__}

    def read(
        self, row: Mapping[str, Any], rng: np.random.Generator | None = None, min_area: float = 0.08
    ) -> torch.Tensor:
        """Return (T, C, H, W), T being 1 for an image: the test crop or, with `rng`, one random crop of all T."""
        if self.sampling:
            frames = evenly_spaced_frames(row["video"], self.sampling.count)
            pictures = [self.preprocessing.read(frame) for frame in frames]
        else:
            pictures = [self.preprocessing.read(row["image"])]

        width, height = pictures[0][0].size
        window = self.window(height, width, rng, min_area)
        # Kept channels-last in memory, which is how Pillow gives them and how convolutions run fastest.
        crops = np.stack([window.cut_planes(planes, self.preprocessing.interpolation) for planes in pictures])
        return torch.from_numpy(crops).permute(0, 3, 1, 2)

    def window(self, height: int, width: int, rng: np.random.Generator | None, min_area: float) -> Window:
        if rng is None:
            return self.preprocessing.test_window(height, width)
        return self.preprocessing.random_window(height, width, rng, min_area)
