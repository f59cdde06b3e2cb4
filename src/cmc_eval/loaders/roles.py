"""Which column of a foreign dataset is the image, the label, the mask and so on."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import datasets

from cmc_eval.errors import InputError, unknown_name

ROLES = ("image", "video", "label", "group", "mask", "depth", "captions")
_TARGETS = ("label", "mask", "captions")
USUAL_NAMES = {
    "image": "image|img|jpe?g|png|webp|rgb|picture|photo|pixel_values",
    "video": "video|clip|mp4|avi",
    "label": "labels?|cls|class|target|category|y|(class|label|category)_(id|name|idx)",
    "group": "group",
    "mask": "masks?|seg|annotation|labels?|label_map|target|(segmentation|semantic|seg)(_(mask|map))?|segmentations",
    "depth": "depth(_map)?",
    "captions": r"(captions?|sentences?|texts?|txt|comment|descriptions?)([ _-]?\d+)?",
}
_IDENTIFIER = re.compile(r"(.*[_ ])?(id|idx|index|key|url|path|file|filename|name|split|width|height)|__.*__")


def is_usual_name(role: str, name: str) -> bool:
    return re.fullmatch(USUAL_NAMES[role], name.strip().lower()) is not None


def find_roles(features: Mapping[str, Any], given: Mapping[str, str | Sequence[str]]) -> dict[str, list[str]]:
    """Role to column. Only `captions` may have several. Types decide first, and names break ties."""
    roles = {role: [names] if isinstance(names, str) else list(names) for role, names in given.items()}
    for role, names in roles.items():
        if role not in ROLES:
            raise unknown_name("column role", role, ROLES)
        for name in names:
            if name not in features:
                raise unknown_name("column", name, features)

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
                f"The {role} could be any of the columns {', '.join(names)}. {_how_to_choose(role, names[0])}"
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
    if not roles.keys() & set(_TARGETS):
        targets = {"label": named("label", "class", "integer", "text")}
        if "image" in roles:
            targets |= {"mask": named("mask", "image", "array"), "captions": named("captions", "text", "texts")}
        typed = [name for name in targets["label"] if kind_of(features[name]) == "class"]
        if targets["label"] != ["label"]:
            targets["label"] = typed or [*targets["label"], *free("class")]
        found = [role for role, names in targets.items() if names]
        if len(found) > 1:
            listed = " and ".join(f"{role} in {targets[role][0]!r}" for role in found)
            raise InputError(
                f"The dataset has several targets: {listed}. {_how_to_choose(found[0], targets[found[0]][0])}"
            )
        if found:
            assign(found[0], targets[found[0]])
        elif unusable := [name for name in features if is_usual_name("label", name)]:
            raise InputError(
                f"The column {unusable[0]!r} holds {features[unusable[0]]}. Give one class or mask per row."
            )
        elif "image" in roles and free("image"):
            assign("mask", free("image"))
        elif "image" in roles and len(free("texts")) == 1:
            assign("captions", free("texts"))
        else:
            assign("label", [name for name in free("integer", "text") if not _IDENTIFIER.fullmatch(name.lower())])
    return {role: roles[role] for role in ROLES if role in roles}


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
        return "integer" if feature.dtype.startswith(("int", "uint", "bool")) else "other"
    if isinstance(feature, dict):
        return "file" if feature.keys() == {"bytes", "path"} else "other"
    inner = getattr(feature, "feature", None)
    if hasattr(inner, "feature"):
        return "array"
    return "texts" if inner is not None and kind_of(inner) == "text" else "other"


def _how_to_choose(role: str, name: str) -> str:
    return f"Choose one with --columns {role}={name}, or in Python columns={{{role!r}: {name!r}}}."
