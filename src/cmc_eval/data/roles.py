"""The standard columns, the names that people give them, and the kinds of a dataset's columns."""

import re
from collections.abc import Sequence

import datasets

from cmc_eval.data.request import RAW_TARGET

MAP_ROLES = ("mask", "depth", "normals")
UNKNOWN_TAGS = "unknown_tags"  # those of which it is not known whether the row has them
OWN_ID = "own_id"  # the user's name for the row; only a run's datasets have it
# The standard columns.
ROLES = (
    "image",
    "video",
    "label",
    "tags",
    UNKNOWN_TAGS,
    "numbers",
    "group",
    *MAP_ROLES,
    "captions",
    RAW_TARGET,
    OWN_ID,
)
ID_COLUMNS = ("id", "image_id", "img_id", "item_id", "sample_id", "tile_id", "uid")
TARGET_COLUMNS = ("label", "tags", "numbers", *MAP_ROLES, "captions", RAW_TARGET)
LABEL_ROLES = ("label", "class", "tags", "number")  # as `columns` states them
FILE_COLUMNS = (  # the likeliest first
    *("file_name", "filename", "filepath", "file_path", "image_path", "path", "file", "image", "image_name"),
    *("image_file", "img", "video", "name", "image_id", "img_id", "id"),
)
HEADER_WORDS = (*FILE_COLUMNS, "caption", "captions", "text", "label", "labels", "class", "tags", "split")
USUAL_NAMES = {
    "image": "image|img|jpe?g|png|webp|rgb|picture|photo|pixel_values",
    "video": "video|clip|mp4|avi",
    "label": "labels?|cls|class|target|category|y|(class|label|category)_(id|name|idx)",
    "tags": "tags?",
    "number": "numbers",
    "group": "group",
    "mask": "masks?(_(path|file))?|seg|annotation|labels?|label_map|target|"
    "(segmentation|semantic|seg)(_(mask|map))?|segmentations",
    "depth": "depth(_(map|path|file))?",
    "normals": "(surface_)?normals?(_(map|path|file))?",
    "captions": r"(captions?|sentences?|texts?|txt|comment|descriptions?)([ _-]?\d+)?",
}
_FOLDER_NAMES = {
    "image": "images?|imgs?|rgb|jpegimages",
    "mask": "masks?|labels?|annotations?|anns?|segmentations?|segs?|gts?|ground[ _-]?truths?",
    "depth": "depths?([ _-]?maps?)?",
    "normals": "(surface[ _-]?)?normals|normal[ _-]?maps?",
}
_IDENTIFIER = re.compile(
    r"(.*[_ ])?(id|idx|index|key|url|path|file|filename|name|split|width|height)|__.*__|"
    r"fold|licen[cs]e|md5|sha256|bytes|notes?|remarks?|date|timestamp"
)


def is_usual_name(role: str, name: str) -> bool:
    return re.fullmatch(USUAL_NAMES[role], name.strip().lower()) is not None


def is_identifier(name: str) -> bool:
    """Return whether a column only tells about the file, and is never a target unasked."""
    return _IDENTIFIER.fullmatch(name.lower()) is not None


def are_ids(cells: Sequence[object]) -> bool:
    """Return whether every cell is filled, and no two are equal."""
    return len(set(cells) - {None, ""}) == len(cells)


def folder_role(name: str) -> str | None:
    """Return what a folder of that name usually holds: images, or one kind of map."""
    for role, pattern in _FOLDER_NAMES.items():
        if re.fullmatch(pattern, name.lower()):
            return role
    return None


def kind_of(feature: object) -> str:
    """Return a word for the type of a dataset's column."""
    if isinstance(feature, datasets.Image):
        return "image"
    if isinstance(feature, datasets.Video):
        return "video"
    if isinstance(feature, datasets.ClassLabel):
        return "class"
    if isinstance(feature, datasets.Array2D | datasets.Array3D):
        return "array"
    if isinstance(feature, datasets.Value):
        if "string" in feature.dtype:
            return "text"
        if "binary" in feature.dtype:
            return "file"
        if feature.dtype.startswith(("float", "decimal")):
            return "number"
        return "integer" if feature.dtype.startswith(("int", "uint", "bool")) else "other"
    if isinstance(feature, dict):
        return "file" if feature.keys() == {"bytes", "path"} else "other"
    inner = getattr(feature, "feature", None)
    if hasattr(inner, "feature"):
        return "array"
    kinds = {"text": "texts", "class": "list", "integer": "list", "number": "list"}
    return "other" if inner is None else kinds.get(kind_of(inner), "other")
