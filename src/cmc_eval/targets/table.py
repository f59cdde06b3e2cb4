"""The targets. A run predicts the first whose column its dataset has, or the one that `--target` names."""

from typing import NamedTuple

from cmc_eval.core.options.groups import CropOptions, DepthOptions, MaskOptions, NormalsOptions


class TargetRow(NamedTuple):
    name: str
    home: str  # module:class, imported only for a run
    column: str
    holds: str  # the column in words, for messages
    options: tuple[type, ...] = ()
    on_request: tuple[str, ...] = ()  # other columns that will do, where `--target` names it


TARGETS = [
    TargetRow("mask", "cmc_eval.targets.masks:Masks", "mask", "masks", (MaskOptions,)),
    TargetRow("captions", "cmc_eval.targets.captions:Captions", "captions", "captions"),
    TargetRow("class", "cmc_eval.targets.classes:Classes", "label", "labels"),
    TargetRow("tags", "cmc_eval.targets.tags:Tags", "tags", "tags"),
    TargetRow("number", "cmc_eval.targets.numbers:Numbers", "numbers", "numbers"),
    TargetRow("depth", "cmc_eval.targets.depth:Depth", "depth", "depth maps", (CropOptions, DepthOptions)),
    TargetRow(
        "normals", "cmc_eval.targets.normals:Normals", "normals", "normals", (CropOptions, NormalsOptions), ("depth",)
    ),
    TargetRow("none", "cmc_eval.targets.spread:Spread", "", "no labels", (), ("image", "video")),
]
