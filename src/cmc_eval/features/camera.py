"""The camera behind normals that are derived from depth. It is stated, never assumed."""

from collections.abc import Collection, Sequence

from cmc_eval.data.facts import DatasetFacts, Intrinsics
from cmc_eval.errors import InputError
from cmc_eval.features.surface_normals import NYU_INTRINSICS


def read_camera(value: Sequence[float] | str) -> Intrinsics:
    """Return the camera that `--intrinsics` gives: fx, fy, cx and cy as fractions of the image's sides, or `nyu`."""
    try:
        parts = value.split(",") if isinstance(value, str) else value
        words = [str(part).strip().lower() for part in parts]
        fx, fy, cx, cy = NYU_INTRINSICS if words == ["nyu"] else map(float, words)
        is_plausible = 0 < fx < 10 and 0 < fy < 10 and 0 < cx < 1 and 0 < cy < 1
    except (TypeError, ValueError):
        is_plausible = False
    if not is_plausible:
        raise InputError(
            "--intrinsics takes fx, fy, cx and cy as fractions of the image's width and height, or nyu; got "
            f"{value!r:.60}."
        )
    return Intrinsics(fx, fy, cx, cy, width=1, height=1)


def require_camera(views: Collection[str], facts: DatasetFacts, encoder_camera: Sequence[float] | None = None) -> None:
    """Raise if normals would be derived from depth, and neither the dataset nor the encoder states a camera."""
    derives_normals = "normals" in views and "depth" in facts.columns
    if derives_normals and not facts.intrinsics and not encoder_camera:
        raise InputError(
            f"Normals from depth need the camera, and {facts.name} states none. Give --intrinsics FX,FY,CX,CY as "
            "fractions of the image's width and height, or --intrinsics nyu for NYU-Depth-V2's."
        )
