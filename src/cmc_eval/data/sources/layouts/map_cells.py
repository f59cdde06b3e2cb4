"""A mask, depth or normals file as a cell that lines up with its image."""

from typing import Any

from cmc_eval.errors import InputError
from cmc_eval.files.cells import file_cell
from cmc_eval.files.listing import ARRAY_SUFFIX, suffix
from cmc_eval.files.maps import encode_map, read_depth, read_mask
from cmc_eval.files.normals import encode_normals, read_normals
from cmc_eval.files.orientation import turned
from cmc_eval.files.stored_images import read_header


def map_cell(column: str, path: str, image: str) -> dict[str, Any]:
    """Return the file itself, or its converted bytes where it is an array or must be turned with its image."""
    orientation = _turn_needed(image, path)
    if not orientation and suffix(path) != ARRAY_SUFFIX:
        return file_cell(path)
    if column == "normals":
        if orientation:
            raise InputError(f"{image} is turned by its EXIF orientation and {path} is not. Save both upright.")
        content = encode_normals(read_normals(path))
    else:
        values = read_mask(path) if column == "mask" else read_depth(path)
        content = encode_map(turned(values, orientation))
    return {"bytes": content, "path": f"{path} (converted)"}


def _turn_needed(image: str, mask: str) -> int | None:
    """Return the image's EXIF orientation, where the mask was drawn on its pixels as stored and not as shown."""
    try:
        (width, height), orientation, _ = read_header(image)
        if orientation is None or orientation == 1:
            return None
        mask_size, mask_orientation, _ = read_header(mask, "mask")
    except InputError:
        return None  # whoever reads the row names the file, and a check of the copy goes on to the next
    if mask_orientation is not None:
        return None
    turn_changes_size = orientation >= 5 and width != height
    if not turn_changes_size:
        raise InputError(
            f"{image} is turned by its EXIF orientation ({orientation}), and nothing tells whether {mask} was drawn "
            "before or after that turn. Save both upright, with no orientation tag."
        )
    return orientation if mask_size == (width, height) else None
