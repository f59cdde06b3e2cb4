"""The targets. A run predicts the first whose column its dataset has, or the one that `--target` names."""

from typing import NamedTuple

from cmc_eval.options.groups import MaskOptions


class TargetRow(NamedTuple):
    name: str
    home: str  # module:class, imported only for a run
    column: str
    holds: str  # the column in words, for messages
    options: tuple[type, ...] = ()


TARGETS = [
    TargetRow("mask", "cmc_eval.targets.masks:Masks", "mask", "masks", (MaskOptions,)),
    TargetRow("captions", "cmc_eval.targets.captions:Captions", "captions", "captions"),
    TargetRow("class", "cmc_eval.targets.classes:Classes", "label", "labels"),
]
