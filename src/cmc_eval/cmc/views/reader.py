"""Reads the stacks of a CMC encoder, for pre-training and for probing alike."""

import math
from collections.abc import Container, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from cmc_eval.cmc.encoder.config import CMCConfig
from cmc_eval.cmc.views.flow import MIN_FLOW_SIDE
from cmc_eval.cmc.views.stored_flow import cached_flow
from cmc_eval.cmc.views.view_set import ViewSet
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.source import CacheDir
from cmc_eval.encoders.preprocessing import Preprocessing, Window
from cmc_eval.errors import InputError
from cmc_eval.features.geometry import DepthRules
from cmc_eval.features.masks import checked_mask
from cmc_eval.features.reading import FrameSampling, StackReader
from cmc_eval.features.surface_normals import NORMALS_REACH, NYU_INTRINSICS, surface_normals
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.cells import source_name
from cmc_eval.files.images import read_image
from cmc_eval.files.video import consecutive_runs, read_frames
from cmc_eval.metrics.confusion import LabelRules

_COLUMN_OF = {"depth": "depth", "normals": "depth", "labels": "mask", "later_frame": "video", "flow": "video"}
_SMALLEST_FLOW_SIDE = 128  # flow is computed at the crop's size, but not below this


class ViewReader(StackReader):
    """Cuts one window out of every source that `views` need. Stacks are uint8 for colour alone, else float32."""

    def __init__(
        self,
        config: CMCConfig,
        views: ViewSet,
        preprocessing: Preprocessing,
        facts: DatasetFacts,
        sampling: FrameSampling | None = None,
        cache_dir: CacheDir = None,
    ) -> None:
        super().__init__(preprocessing, sampling)
        self.config, self.views, self.facts, self.cache_dir = config, views, facts, cache_root(cache_dir)
        self._refuse_missing_sources()
        self.camera = self._camera() if "normals" in views.spans else None
        reaches = {"flow": config.flow_frames, "later_frame": config.frame_gap}
        self._run_length = 1 + max(reaches.get(source, 0) for source in views.spans)

    @property
    def columns(self) -> tuple[str, ...]:
        extra = [_COLUMN_OF[source] for source in self.views.spans if source in _COLUMN_OF]
        return tuple(dict.fromkeys([*super().columns, *extra]))

    def describe(self) -> dict[str, Any]:
        described = super().describe() | {"views": asdict(self.views), "config": self.config.choices()}
        if "flow" in self.views.spans:
            import cv2

            described["opencv"] = cv2.__version__
        return described | {"depth_scale": self.facts.depth_scale, "camera": self.camera}

    def read(
        self, row: Mapping[str, Any], rng: np.random.Generator | None = None, min_area: float = 0.08
    ) -> torch.Tensor:
        if self.sampling:
            runs = consecutive_runs(row["video"], self.sampling.count, self._run_length)
        else:
            runs = np.asarray(read_image(row["image"]))[None, None]
        return self._cut(row, runs, self.window(runs.shape[2], runs.shape[3], rng, min_area))

    def draw(
        self, row: Mapping[str, Any], rng: np.random.Generator, min_area: float | None, scale: float = 1.0
    ) -> torch.Tensor:
        """One (C, H, W) stack at a random moment: a random resized crop or, with no `min_area`, a patch at `scale`."""
        run = self._random_run(row["video"], rng.random()) if self.sampling else np.asarray(read_image(row["image"]))
        runs = run.reshape(1, -1, *run.shape[-3:])
        size = runs.shape[2], runs.shape[3]
        window = self._patch(*size, rng, scale) if min_area is None else self.window(*size, rng, min_area)
        return self._cut(row, runs, window)[0]

    def _random_run(self, video: object, moment: float) -> np.ndarray:
        # Runs of flow do not overlap, so that each pair of frames is computed and stored once.
        step = self.config.flow_frames if "flow" in self.views.spans else 1

        def choose(total: int) -> np.ndarray:
            starts = range(0, max(total - self._run_length, 0) + 1, step)
            return np.minimum(starts[int(moment * len(starts))] + np.arange(self._run_length), total - 1)

        return read_frames(video, choose)

    def _patch(self, height: int, width: int, rng: np.random.Generator, scale: float) -> Window:
        rows, columns = (max(round(side / scale), 1) for side in self.preprocessing.crop)
        if rows > height or columns > width:
            raise InputError(
                f"A picture of {width} x {height} is smaller than the {columns} x {rows} patch. "
                "Use a smaller --image-size, a larger --frame-scale, or --crop resized."
            )
        left, top = int(rng.integers(width - columns + 1)), int(rng.integers(height - rows + 1))
        return Window((left, top, left + columns, top + rows), self.preprocessing.crop, bool(rng.random() < 0.5))

    def _cut(self, row: Mapping[str, Any], runs: np.ndarray, window: Window) -> torch.Tensor:
        """`runs` is (T, frames, H, W, 3): each stack's own frame, then those that follow it."""
        stacks = torch.from_numpy(np.stack([self._cut_one(row, run, window) for run in runs])).permute(0, 3, 1, 2)
        if self.views.color_only:
            return stacks
        left, top, right, bottom = window.box
        stacks = stacks.float()
        zoom = (window.size[1] / (right - left), window.size[0] / (bottom - top))
        self.views.follow_crop(stacks, zoom, flipped=window.flip)
        return stacks

    def _cut_one(self, row: Mapping[str, Any], run: np.ndarray, window: Window) -> np.ndarray:
        shape = run.shape[1:3]
        depth = self._metres(row["depth"], shape) if "depth" in self.columns else np.empty(0)
        parts = []
        for source in self.views.spans:
            if source in ("rgb", "later_frame"):
                frame = Image.fromarray(run[0 if source == "rgb" else self.config.frame_gap])
                parts.append(np.asarray(window.cut(frame, self.preprocessing.interpolation)))
            elif source in ("depth", "labels"):
                # Never blended: a mean of two classes, or of a wall and a hole, is neither.
                values = depth if source == "depth" else self._labels(row["mask"], shape)
                parts.append(_cut_maps(values[None], window, "nearest"))
            else:
                parts.append(self._normals(depth, window) if source == "normals" else self._flow(run, window))
        return np.concatenate(parts, axis=2)

    def _metres(self, cell: object, shape: tuple[int, ...]) -> np.ndarray:
        assert self.facts.depth_scale is not None
        return _aligned(DepthRules(self.facts.depth_scale).metres(cell), shape, source_name(cell, "depth map"))

    def _labels(self, cell: object, shape: tuple[int, ...]) -> np.ndarray:
        rules = LabelRules(self.views.mask_classes, self.facts.ignore_index)
        mask = _aligned(checked_mask(cell, rules), shape, source_name(cell, "mask"))
        return np.where(mask == self.facts.ignore_index, np.float32(-1), mask.astype(np.float32))

    def _normals(self, depth: np.ndarray, window: Window) -> np.ndarray:
        """Computed before resizing, and only around the window, which for a patch is a small part of the frame."""
        assert self.camera is not None
        height, width = depth.shape
        left, top, right, bottom = window.box
        margin = NORMALS_REACH + math.ceil(max((right - left) / window.size[1], (bottom - top) / window.size[0]))
        x, y = max(int(left) - margin, 0), max(int(top) - margin, 0)
        region = torch.from_numpy(depth[y : math.ceil(bottom) + margin, x : math.ceil(right) + margin])
        fx, fy, cx, cy = self.camera
        normals = surface_normals(region[None, None], (fx * width, fy * height, cx * width - x, cy * height - y))
        return _cut_maps(normals[0].numpy(), replace(window, box=(left - x, top - y, right - x, bottom - y)))

    def _flow(self, run: np.ndarray, window: Window) -> np.ndarray:
        height, width = run.shape[1:3]
        side = max(min(height, width, max(*self.preprocessing.crop, _SMALLEST_FLOW_SIDE)), MIN_FLOW_SIDE)
        flow = cached_flow(run[: self.config.flow_frames + 1], self.config.flow_method, side, self.cache_dir)
        flow_height, flow_width = flow.shape[1:]
        flow[0::2] *= width / flow_width
        flow[1::2] *= height / flow_height
        left, top, right, bottom = window.box
        box = (
            left * flow_width / width,
            top * flow_height / height,
            min(right * flow_width / width, flow_width),
            min(bottom * flow_height / height, flow_height),
        )
        return _cut_maps(flow, replace(window, box=box))

    def _refuse_missing_sources(self) -> None:
        refuse_missing_columns(self.views.names, self.facts.columns, self.facts)
        if "depth" in self.columns and self.facts.depth_scale is None:
            view = next(name for name in self.views.names if _COLUMN_OF.get(name) == "depth")
            raise InputError(
                f"The view {view} needs depth in metres, and {self.facts.name} does not state its scale. "
                "Give --depth-scale in metres per stored unit: 0.001 for millimetres, 1 for metres."
            )

    def _camera(self) -> tuple[float, ...]:
        """fx, fy, cx, cy as fractions of the frame, so that they hold for a resized copy of the dataset."""
        if own := self.facts.intrinsics:
            return own.as_fractions()
        # Runs refuse to go on without a camera, so only a stored probe can lack one. It was trained with NYU's.
        return tuple(self.config.intrinsics or NYU_INTRINSICS)


def refuse_missing_columns(views: tuple[str, ...], columns: Container[str], facts: DatasetFacts) -> None:
    for view in views:
        if view in _COLUMN_OF and _COLUMN_OF[view] not in columns:
            raise InputError(
                f"The view {view} is made from a {_COLUMN_OF[view]} column, which {facts.name} lacks. "
                "Leave it out with --views, or use a dataset that has one."
            )


def _aligned(values: np.ndarray, shape: tuple[int, ...], name: str) -> np.ndarray:
    if values.shape != shape:
        raise InputError(
            f"{name} is {values.shape[1]} x {values.shape[0]}, but its image is {shape[1]} x {shape[0]}. "
            "Save both at one size."
        )
    return values


def _cut_maps(maps: np.ndarray, window: Window, interpolation: str = "bilinear") -> np.ndarray:
    """(C, H, W) float32 maps, cut as a picture is, as (h, w, C)."""
    return np.stack([np.asarray(window.cut(Image.fromarray(plane), interpolation)) for plane in maps], axis=2)
