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
from cmc_eval.encoders.readers import FrameSampling, StackReader
from cmc_eval.errors import InputError
from cmc_eval.features.camera import require_camera
from cmc_eval.features.geometry import DepthRules
from cmc_eval.features.masks import checked_mask
from cmc_eval.features.surface_normals import NORMALS_REACH, surface_normals
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.cells import source_name
from cmc_eval.files.pixels import planes_of
from cmc_eval.files.video import consecutive_runs, read_frames
from cmc_eval.metrics.confusion import LabelRules

_COLUMN_OF_VIEW = {"depth": "depth", "normals": "depth", "labels": "mask", "later_frame": "video", "flow": "video"}
_SMALLEST_FLOW_SIDE = 128  # flow is computed at the crop's size, but not below this


class ViewReader(StackReader):
    """Cuts one window out of every source that `views` need. Stacks are uint8 for a photo's colour, else float32.

    A stack is made from a *run* of frames, (frames, H, W, 3): its own frame, then as many of those that follow as
    `flow` and `later_frame` need. An image is a run of one frame.
    """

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
        self.config = config
        self.views = views
        self.facts = facts
        self.cache_dir = cache_root(cache_dir)
        self._refuse_missing_sources()
        self.camera = self._stated_camera() if "normals" in views.spans else None

        later_frames = 0
        if "flow" in views.spans:
            later_frames = config.flow_frames
        if "later_frame" in views.spans:
            later_frames = max(later_frames, config.frame_gap)
        self._run_length = 1 + later_frames

    @property
    def columns(self) -> tuple[str, ...]:
        columns = list(super().columns)
        for source in self.views.spans:
            if source in _COLUMN_OF_VIEW and _COLUMN_OF_VIEW[source] not in columns:
                columns.append(_COLUMN_OF_VIEW[source])
        return tuple(columns)

    def describe(self) -> dict[str, Any]:
        description = super().describe() | {"views": asdict(self.views), "config": self.config.network_settings()}
        if "flow" in self.views.spans:
            import cv2

            description["opencv"] = cv2.__version__
        description |= {"depth_scale": self.facts.depth_scale, "depth_holes": self.facts.depth_holes}
        return description | {"camera": self.camera}

    def read(
        self, row: Mapping[str, Any], rng: np.random.Generator | None = None, min_area: float = 0.08
    ) -> torch.Tensor:
        if self.sampling:
            runs = consecutive_runs(row["video"], self.sampling.count, self._run_length)
        else:
            runs = self._run_of_image(row["image"])[None]
        height, width = runs.shape[2:4]
        return self._cut_stacks(row, runs, self.window(height, width, rng, min_area))

    def draw(
        self, row: Mapping[str, Any], rng: np.random.Generator, min_area: float | None, scale: float = 1.0
    ) -> torch.Tensor:
        """Return one (C, H, W) stack of a random moment: a resized crop or, with no `min_area`, a patch at `scale`."""
        run = self._run_at(row["video"], moment=rng.random()) if self.sampling else self._run_of_image(row["image"])
        height, width = run.shape[1:3]
        if min_area is None:
            window = self._random_patch(height, width, rng, scale)
        else:
            window = self.window(height, width, rng, min_area)
        return self._cut_stacks(row, run[None], window)[0]

    def _run_of_image(self, image: object) -> np.ndarray:
        return np.dstack([np.asarray(plane) for plane in self.preprocessing.read(image)])[None]

    def _run_at(self, video: object, moment: float) -> np.ndarray:
        """Return the run that starts `moment` of the way through the video. A short video repeats its last frame."""
        # Runs of flow do not overlap, so that each pair of frames is computed and stored once.
        step = self.config.flow_frames if "flow" in self.views.spans else 1

        def choose_frames(frame_count: int) -> np.ndarray:
            starts = range(0, max(frame_count - self._run_length, 0) + 1, step)
            start = starts[int(moment * len(starts))]
            return np.minimum(start + np.arange(self._run_length), frame_count - 1)

        return read_frames(video, choose_frames)

    def _random_patch(self, height: int, width: int, rng: np.random.Generator, scale: float) -> Window:
        rows, columns = (max(round(side / scale), 1) for side in self.preprocessing.crop)
        if rows > height or columns > width:
            raise InputError(
                f"A picture of {width} x {height} is smaller than the {columns} x {rows} patch. "
                "Use a smaller --image-size, a larger --frame-scale, or --crop resized."
            )
        left = int(rng.integers(width - columns + 1))
        top = int(rng.integers(height - rows + 1))
        flip = bool(rng.random() < 0.5)
        return Window((left, top, left + columns, top + rows), self.preprocessing.crop, flip)

    def _cut_stacks(self, row: Mapping[str, Any], runs: np.ndarray, window: Window) -> torch.Tensor:
        """Return (T, C, h, w): a stack for each of T runs."""
        channels_last = np.stack([self._cut_sources(row, run, window) for run in runs])
        stacks = torch.from_numpy(channels_last).permute(0, 3, 1, 2)
        if self.views.color_only:
            return stacks
        stacks = stacks.float()
        left, top, right, bottom = window.box
        height, width = window.size
        zoom = (width / (right - left), height / (bottom - top))
        self.views.follow_crop(stacks, zoom, flipped=window.flip)
        return stacks

    def _cut_sources(self, row: Mapping[str, Any], run: np.ndarray, window: Window) -> np.ndarray:
        """Return one run's sources, joined along channels, as (h, w, C)."""
        frame_shape = run.shape[1:3]
        depth = self._read_metres(row["depth"], frame_shape) if "depth" in self.columns else np.empty(0)
        parts = []
        # Depth and labels are never blended: a mean of two classes, or of a wall and a hole, is neither.
        for source in self.views.spans:
            if source == "rgb":
                parts.append(self._cut_frame(run[0], window))
            elif source == "later_frame":
                parts.append(self._cut_frame(run[self.config.frame_gap], window))
            elif source == "depth":
                parts.append(_cut_maps(depth[None], window, "nearest"))
            elif source == "labels":
                labels = self._read_labels(row["mask"], frame_shape)
                parts.append(_cut_maps(labels[None], window, "nearest"))
            elif source == "normals":
                parts.append(self._cut_normals(depth, window))
            else:
                parts.append(self._cut_flow(run, window))
        return np.concatenate(parts, axis=2)

    def _read_metres(self, cell: object, frame_shape: tuple[int, ...]) -> np.ndarray:
        assert self.facts.depth_scale is not None
        metres = DepthRules(self.facts.depth_scale, holes=self.facts.depth_holes).metres(cell)
        _require_shape(metres, frame_shape, source_name(cell, "depth map"))
        return metres

    def _read_labels(self, cell: object, frame_shape: tuple[int, ...]) -> np.ndarray:
        """Return the mask as float32, with -1 for unlabelled pixels."""
        mask = checked_mask(cell, LabelRules(self.views.mask_classes, self.facts.ignore_index))
        _require_shape(mask, frame_shape, source_name(cell, "mask"))
        return np.where(mask == self.facts.ignore_index, np.float32(-1), mask.astype(np.float32))

    def _cut_frame(self, frame: np.ndarray, window: Window) -> np.ndarray:
        return window.cut_planes(planes_of(frame), self.preprocessing.interpolation)

    def _cut_normals(self, depth: np.ndarray, window: Window) -> np.ndarray:
        """Return the window's normals, which are computed before resizing."""
        assert self.camera is not None
        # Only the region around the window is needed, which for a patch is a small part of the frame.
        left, top, right, bottom = window.box
        shrinkage = max((right - left) / window.size[1], (bottom - top) / window.size[0])
        margin = NORMALS_REACH + math.ceil(shrinkage)
        region_left = max(int(left) - margin, 0)
        region_top = max(int(top) - margin, 0)
        region = depth[region_top : math.ceil(bottom) + margin, region_left : math.ceil(right) + margin]

        height, width = depth.shape
        fx, fy, cx, cy = self.camera
        camera_in_region = (fx * width, fy * height, cx * width - region_left, cy * height - region_top)
        normals = surface_normals(torch.from_numpy(region)[None, None], camera_in_region)
        box_in_region = (left - region_left, top - region_top, right - region_left, bottom - region_top)
        return _cut_maps(normals[0].numpy(), replace(window, box=box_in_region))

    def _cut_flow(self, run: np.ndarray, window: Window) -> np.ndarray:
        """Return the window's flow, in pixels of the original frames."""
        height, width = run.shape[1:3]
        wanted_side = max(*self.preprocessing.crop, _SMALLEST_FLOW_SIDE)
        short_side = max(min(height, width, wanted_side), MIN_FLOW_SIDE)
        flow = cached_flow(run[: self.config.flow_frames + 1], self.config.flow_method, short_side, self.cache_dir)
        flow_height, flow_width = flow.shape[1:]
        flow[0::2] *= width / flow_width
        flow[1::2] *= height / flow_height
        left, top, right, bottom = window.box
        box_in_flow = (
            left * flow_width / width,
            top * flow_height / height,
            min(right * flow_width / width, flow_width),
            min(bottom * flow_height / height, flow_height),
        )
        return _cut_maps(flow, replace(window, box=box_in_flow))

    def _refuse_missing_sources(self) -> None:
        refuse_missing_columns(self.views.names, self.facts.columns, self.facts)
        depth_views = [view for view in self.views.names if _COLUMN_OF_VIEW.get(view) == "depth"]
        if depth_views and self.facts.depth_scale is None:
            raise InputError(
                f"The view {depth_views[0]} needs depth in metres, and {self.facts.name} does not state its scale. "
                "Give --depth-scale in metres per stored unit: 0.001 for millimetres, 1 for metres."
            )
        require_camera(self.views.names, self.facts, self.config.intrinsics)

    def _stated_camera(self) -> tuple[float, ...]:
        """Return fx, fy, cx, cy as fractions of the frame, so that they hold for a resized copy of the dataset."""
        if self.facts.intrinsics:
            return self.facts.intrinsics.as_fractions()
        assert self.config.intrinsics is not None
        return tuple(self.config.intrinsics)


def refuse_missing_columns(views: tuple[str, ...], columns: Container[str], facts: DatasetFacts) -> None:
    for view in views:
        column = _COLUMN_OF_VIEW.get(view)
        if column is not None and column not in columns:
            raise InputError(
                f"The view {view} is made from a {column} column, which {facts.name} lacks. "
                "Leave it out with --views, or use a dataset that has one."
            )


def _require_shape(values: np.ndarray, frame_shape: tuple[int, ...], name: str) -> None:
    if values.shape != frame_shape:
        raise InputError(
            f"{name} is {values.shape[1]} x {values.shape[0]}, but its image is {frame_shape[1]} x {frame_shape[0]}. "
            "Save both at one size."
        )


def _cut_maps(maps: np.ndarray, window: Window, interpolation: str = "bilinear") -> np.ndarray:
    """Return (C, H, W) float32 maps, cut as a picture is, as (h, w, C)."""
    planes = [np.asarray(window.cut(Image.fromarray(plane), interpolation)) for plane in maps]
    return np.stack(planes, axis=2)
