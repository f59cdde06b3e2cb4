"""The direction of the surface at each pixel, from files or derived from metric depth."""

from collections.abc import Mapping

import datasets
import numpy as np
import torch

from cmc_eval.core.options.groups import Options
from cmc_eval.core.options.option import refuse
from cmc_eval.core.record_parts import Params
from cmc_eval.core.score import Score
from cmc_eval.data.content import content_digest
from cmc_eval.data.examples import Examples
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.errors import InputError
from cmc_eval.features.camera import require_camera
from cmc_eval.features.geometry import ANGLE_LIMITS, DepthRules, angles_between, in_crop, predicted_normals
from cmc_eval.features.surface_normals import surface_normals
from cmc_eval.files.normals import read_normals
from cmc_eval.findings import caveat, report
from cmc_eval.targets.base import Outcome
from cmc_eval.targets.geometry import Geometry, depth_scale_of
from cmc_eval.targets.geometry_report import Panels, shaded

_WORST_SHOWN = 60


class Normals(Geometry):
    name = kind = "normals"
    scores = (
        Score("mean_angle", "mean angle", "degrees", higher_is_better=False, bounds=(0, 180)),
        Score("rmse_angle", "RMS angle", "degrees", higher_is_better=False, bounds=(0, 180)),
        *(Score(key, f"under {limit:g}°") for key, limit in ANGLE_LIMITS.items()),
    )
    legend = f"Red, green and blue are x, y and z. The error runs from none (black) to {_WORST_SHOWN}° (yellow)."

    def __init__(self, dataset: DatasetFacts, options: Options) -> None:
        super().__init__(dataset, options)
        self.crop = options.get("depth_crop") or "none"
        source = options.get("normals_from") or ("files" if "normals" in dataset.columns else "depth")
        self.column = "normals" if source == "files" else "depth"
        if self.column not in dataset.columns:
            raise InputError(f"--normals-from {source} needs {self.column}, and {dataset.name} has none.")
        self._depth: DepthRules | None = None
        self._camera: list[float] | None = None
        if source == "files":
            refuse(options, ["intrinsics"], "to normals that are read from files")
        else:
            self._depth = DepthRules(depth_scale_of(dataset, "Deriving normals"), holes=dataset.depth_holes)
            self._camera = _camera_of(dataset)

    def truth_map(self, cell: object) -> np.ndarray:
        if self._depth is None or self._camera is None:
            vectors = read_normals(cell).transpose(2, 0, 1)
        else:
            metres = torch.from_numpy(self._depth.metres(cell))
            height, width = metres.shape
            camera = np.multiply(self._camera, (width, height, width, height)).tolist()
            vectors = surface_normals(metres[None, None], camera)[0].numpy()
        return vectors * in_crop(self.crop, vectors.shape[1:])

    def at_full_size(self, coarse: torch.Tensor, size: tuple[int, ...]) -> np.ndarray:
        return predicted_normals(coarse, size).cpu().numpy()

    def image_scores(self, predicted: np.ndarray, truth: np.ndarray) -> list[float]:
        angles = angles_between(predicted, truth)[truth.any(axis=0)].astype(np.float64)
        return [
            angles.mean(),
            np.square(angles).mean() ** 0.5,
            *((angles < limit).mean() for limit in ANGLE_LIMITS.values()),
        ]

    def panels(self, predicted: np.ndarray, truth: np.ndarray) -> Panels:
        # Facing the camera is blue, as normal maps are usually drawn.
        signs = np.array([1, 1, 1] if self._depth is None else [1, -1, -1])
        return Panels(
            _as_colours(truth, signs),
            _as_colours(predicted, signs),
            shaded(angles_between(predicted, truth), 0, _WORST_SHOWN, "inferno"),
            np.asarray(truth.any(axis=0)),
        )

    def align_test_set(
        self, rows: datasets.Dataset, facts: DatasetFacts, train: datasets.Dataset
    ) -> tuple[datasets.Dataset, tuple[int, ...]]:
        is_stated_for_all = facts.intrinsics is None and "intrinsics" in self.options
        if self._camera is not None and not is_stated_for_all and not np.allclose(_camera_of(facts), self._camera):
            raise InputError(f"its camera is not that of {self.dataset.name}. Save its normals as files.")
        return super().align_test_set(rows, facts, train)

    def in_words(self) -> str:
        return "from files" if self._depth is None else "derived from depth"

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Params]:
        if self._depth is not None:
            message = (
                "The normals are derived from depth, so the scores are not comparable with those on measured ones."
            )
            report(caveat("derived_normals", message))
        protocol = super().describe(test, outcome)["protocol"]
        return {"protocol": protocol | {"normals": self.in_words(), "intrinsics": self._camera}}

    def _identifying_bytes(self, cell: object, values: np.ndarray) -> bytes:
        return content_digest(cell) + repr((self.column, self.crop, self._camera)).encode()


def _as_colours(normals: np.ndarray, signs: np.ndarray) -> np.ndarray:
    return np.rint(127.5 * (1 + signs * normals.transpose(1, 2, 0))).astype(np.uint8)


def _camera_of(facts: DatasetFacts) -> list[float]:
    """Return fx, fy, cx, cy as fractions of the frame's width and height."""
    require_camera(["normals"], facts)
    assert facts.intrinsics is not None
    return list(facts.intrinsics.as_fractions())
