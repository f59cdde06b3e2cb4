"""The caveat for animations, of which only the first frame is read."""

from collections.abc import Iterable

from cmc_eval.files.cells import source_name
from cmc_eval.files.stored_images import frame_count
from cmc_eval.findings import Finding, caveat, report


def report_animations(images: Iterable[object]) -> None:
    """Say so if any of the image files is an animation, of which only the first frame is read."""
    names = [source_name(image, "image") for image in images if frame_count(image) > 1]
    if names:
        report(first_frame_caveat(len(names), names[0]))


def first_frame_caveat(count: int, example: str) -> Finding:
    if count == 1:
        return caveat("first_frame_only", f"{example} is an animation. Only its first frame is read.")
    message = f"{count:,} images, such as {example}, are animations. Only their first frames are read."
    return caveat("first_frame_only", message)
