"""A mask, depth or normals file as a cell that lines up with its image."""

from typing import Any

from cmc_eval.errors import InputError
from cmc_eval.files.cells import file_cell
from cmc_eval.files.images import encode_map, read_depth, read_header, read_mask, turned
from cmc_eval.files.listing import suffix
from cmc_eval.files.normals import encode_normals, read_normals


def map_cell(column: str, path: str, image: str) -> dict[str, Any]:
    orientation = _turn_needed(image, path)
    if not orientation and suffix(path) != ".npy":
        return file_cell(path)
    if column == "normals":
        if orientation:
            raise InputError(f"{image} is turned by its EXIF orientation and {path} is not. Save both upright.")
        content = encode_normals(read_normals(path))
    else:
        values = read_mask(path) if column == "mask" else read_depth(path)
        content = encode_map(turned(values, orientation) if orientation else values)
    return {"bytes": content, "path": f"{path} (converted)"}


def _turn_needed(image: str, mask: str) -> int | None:
    """The image's EXIF orientation, where the mask was drawn on its pixels as stored and not as shown."""
    try:
        (width, height), orientation = read_header(image)
        mask_size, own_orientation = read_header(mask, "mask") if orientation not in (None, 1) else (None, 1)
    except InputError:
        return None  # whoever reads the row names the file, and a check of the copy goes on to the next
    if orientation is None or own_orientation is not None:
        return None
    if orientation < 5 or width == height:
        raise InputError(
            f"{image} is turned by its EXIF orientation ({orientation}), and nothing tells whether {mask} was drawn "
            "before or after that turn. Save both upright, with no orientation tag."
        )
    return orientation if mask_size == (width, height) else None
