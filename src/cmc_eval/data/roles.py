"""Which column of a foreign dataset is the image, the label, the mask and so on."""

import re
from collections.abc import Mapping
from typing import Any

import datasets

from cmc_eval.data.group_names import may_name_groups
from cmc_eval.data.request import AbsentColumnError, ReadOptions, how_to_choose
from cmc_eval.errors import InputError

MAP_ROLES = ("mask", "depth", "normals")
ROLES = ("image", "video", "label", "tags", "numbers", "group", *MAP_ROLES, "captions")  # the standard columns
TARGET_COLUMNS = ("label", "tags", "numbers", *MAP_ROLES, "captions")
LABEL_ROLES = ("label", "class", "tags", "number")  # as `columns` states them
FILE_COLUMNS = (  # the likeliest first
    *("file_name", "filename", "filepath", "file_path", "image_path", "path", "file", "image", "image_name"),
    *("image_file", "img", "video", "name", "image_id", "img_id", "id"),
)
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
    """Whether a column only tells about the file, and is never a target unasked."""
    return _IDENTIFIER.fullmatch(name.lower()) is not None


def folder_role(name: str) -> str | None:
    return next((role for role, names in _FOLDER_NAMES.items() if re.fullmatch(names, name.lower())), None)


def find_roles(features: Mapping[str, Any], request: ReadOptions) -> dict[str, list[str]]:
    """Role to columns. Types decide first, and names break ties."""
    roles = {role: names for role, names in request.columns.items() if role != "split"}
    for name in (name for names in roles.values() for name in names if name not in features):
        raise AbsentColumnError.among(name, features)

    def free(*kinds: str) -> list[str]:
        taken = {name for names in roles.values() for name in names}
        return [name for name, feature in features.items() if kind_of(feature) in kinds and name not in taken]

    def named(role: str, *kinds: str) -> list[str]:
        names = free(*kinds)
        return [role] if role in names else [name for name in names if is_usual_name(role, name)]

    def assign(role: str, names: list[str]) -> None:
        if role in roles or not names:
            return
        if len(names) > 1 and role != "captions":
            raise InputError(
                f"The {role} could be any of the columns {', '.join(names)}. {how_to_choose(role, names[0])}"
            )
        roles[role] = names

    if "image" not in roles:
        assign("video", named("video", "video", "file") or free("video"))
    if "video" not in roles:
        assign("depth", named("depth", "image", "array"))
        pictures = [name for name in free("image") if not is_usual_name("mask", name)]
        assign("image", named("image", "image", "array", "file") or pictures)
        if "image" not in roles:
            raise InputError(
                f"The dataset has no image or video column among {', '.join(features)}. "
                "Cast one with cast_column(name, datasets.Image())."
            )
    assign("group", named("group", "integer", "text", "class"))
    if "image" in roles and (request.target == "normals" or "normals" in features):
        assign("normals", named("normals", "image", "array"))
    if request.target in ("tags", "number") and not roles.keys() & set(LABEL_ROLES):
        kinds = ("list", "texts", "text") if request.target == "tags" else ("number", "list")
        if found := named(request.target, *kinds) or [name for name in free(kinds[0]) if not is_identifier(name)]:
            roles[request.target] = found
    if not roles.keys() & {*LABEL_ROLES, "mask", "captions"}:
        targets = {"label": named("label", "class", "integer", "text", "number", "list", "texts")}
        if "image" in roles:
            targets |= {"mask": named("mask", "image", "array"), "captions": named("captions", "text", "texts")}
        typed = [name for name in targets["label"] if kind_of(features[name]) == "class"]
        if targets["label"] != ["label"]:
            targets["label"] = typed or [*targets["label"], *free("class")]
        found = [role for role, names in targets.items() if names]
        found = [
            role for role in found if role == {"class": "label"}.get(request.target or "", request.target)
        ] or found
        if len(found) > 1:
            listed = " and ".join(f"{role} in {targets[role][0]!r}" for role in found)
            raise InputError(
                f"The dataset has several targets: {listed}. {how_to_choose(found[0], targets[found[0]][0])}"
            )
        if found:
            assign(found[0], targets[found[0]])
        elif unusable := [name for name in features if is_usual_name("label", name)]:
            raise InputError(
                f"The column {unusable[0]!r} holds {features[unusable[0]]}. Give classes, tags, numbers or a mask."
            )
        elif role := next((role for role in ("tags", "number") if named(role, "list", "texts", "text")), None):
            assign(role, named(role, "list", "texts", "text"))
        elif request.target not in ("depth", "normals", "none"):
            pictures = [name for name in free("image") if not is_usual_name("normals", name)]
            guesses = [name for name in free("integer", "text") if not (is_identifier(name) or may_name_groups(name))]
            if "image" in roles and pictures:
                assign("mask", pictures)
            elif "image" in roles and len(free("texts")) == 1:
                assign("captions", free("texts"))
            else:
                assign("label", guesses or [name for name in free("number") if not is_identifier(name)])
    return roles


def kind_of(feature: object) -> str:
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
