"""Bounds for files from strangers. Each is checked before the memory or the time is taken."""

from dataclasses import dataclass
from pathlib import Path

from cmc_eval.errors import InputError


@dataclass(frozen=True)
class Limits:
    """The most that one input may hold. None is no limit.

    Attributes:
        max_bytes: Of one file's arrays in memory, and of an unpacked archive on disk.
        max_files: In an archive, or of masks on one side.
        max_pixels: Of all the images, or of all the masks on one side.
        max_image_pixels: Of one image or mask.
        max_values: Of class scores, or of similarities between images and texts.
    """

    max_bytes: int | None = None
    max_files: int | None = None
    max_pixels: int | None = None
    max_image_pixels: int | None = None
    max_values: int | None = None

    def check_bytes(self, needed: int, path: Path | str) -> None:
        if self.max_bytes is not None and needed > self.max_bytes:
            raise InputError(f"{path} would take {needed:,} bytes in memory, over the limit of {self.max_bytes:,}.")

    def check_pixels(self, pixels: int, total_so_far: int, name: Path | str) -> None:
        """Refuse one image or mask that is too large, or with which all of them are."""
        if self.max_image_pixels is not None and pixels > self.max_image_pixels:
            raise InputError(f"{name} is over the limit of {self.max_image_pixels:,} pixels: it has {pixels:,}.")
        if self.max_pixels is not None and total_so_far > self.max_pixels:
            raise InputError(f"With {name}, the files hold more than the limit of {self.max_pixels:,} pixels.")

    def check_values(self, count: int, what: str) -> None:
        if self.max_values is not None and count > self.max_values:
            raise InputError(f"That is over the limit of {self.max_values:,} {what}: there are {count:,}.")


NO_LIMITS = Limits()
