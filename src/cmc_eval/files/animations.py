"""The caveat for animations among loose files. A dataset gets it from its survey of pixels."""

from collections.abc import Iterable

from cmc_eval.files.cells import source_name
from cmc_eval.files.stored_images import frame_count
from cmc_eval.findings import caveat, report


def report_animations(images: Iterable[object]) -> None:
    """Say so if any of the image files is an animation, of which only the first frame is read."""
    names = [source_name(image, "image") for image in images if frame_count(image) > 1]
    if len(names) == 1:
        report(caveat("first_frame_only", f"{names[0]} is an animation. Only its first frame is read."))
    elif names:
        message = f"{len(names):,} images, such as {names[0]}, are animations. Only their first frames are read."
        report(caveat("first_frame_only", message))
