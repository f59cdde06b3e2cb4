"""The methods. A run uses the first that fits its command and target, or the one that `--protocol` names."""

from typing import NamedTuple

from cmc_eval.core.options.groups import (
    HeadOptions,
    LogregOptions,
    MemoryOptions,
    PromptOptions,
    SgdOptions,
    VectorOptions,
)


class MethodRow(NamedTuple):
    protocol: str | None  # None: it is its target's default, and has no name to be asked for by
    home: str  # module:class, imported only for a run
    targets: tuple[str, ...]
    title: str  # completes "--option does not apply to"
    options: tuple[type, ...] = ()
    command: str = "probe"


METHODS = [
    MethodRow(
        "logreg",
        "cmc_eval.methods.logreg:LogisticRegression",
        ("class", "tags"),
        "--protocol logreg, which solves to convergence",
        (VectorOptions, LogregOptions),
    ),
    MethodRow(
        "ridge",
        "cmc_eval.methods.ridge:Ridge",
        ("class", "tags", "number"),
        "--protocol ridge, which is solved exactly",
        (VectorOptions, LogregOptions),
    ),
    MethodRow(
        "knn",
        "cmc_eval.methods.knn:NearestNeighbours",
        ("class",),
        "--protocol knn, which trains nothing",
        (VectorOptions,),
    ),
    MethodRow(
        "cmc",
        "cmc_eval.methods.cmc:AugmentedSgd",
        ("class",),
        "--protocol cmc, which trains linear heads with no weight decay",
        (VectorOptions, SgdOptions),
    ),
    MethodRow(
        "attentive",
        "cmc_eval.methods.attentive:Attentive",
        ("class", "tags"),
        "--protocol attentive",
        (VectorOptions, SgdOptions),
    ),
    MethodRow(
        "mieb", "cmc_eval.methods.mieb:Mieb", ("class",), "--protocol mieb, whose classifier is fixed", (VectorOptions,)
    ),
    MethodRow(None, "cmc_eval.methods.dense:DenseHeads", ("mask",), "segmentation", (SgdOptions, HeadOptions)),
    MethodRow(
        "knn", "cmc_eval.methods.dense_knn:DenseNeighbours", ("mask",), "--protocol knn on masks", (MemoryOptions,)
    ),
    MethodRow(
        "ridge",
        "cmc_eval.methods.map_ridge:MapRidge",
        ("depth", "normals"),
        "--protocol ridge on maps",
        (LogregOptions,),
    ),
    MethodRow("bins", "cmc_eval.methods.dense:DepthBins", ("depth",), "--protocol bins", (SgdOptions,)),
    MethodRow(None, "cmc_eval.methods.unfitted:Unfitted", ("none",), "RankMe", (VectorOptions,)),
    MethodRow(None, "cmc_eval.methods.zero_shot:ZeroShot", ("class",), "zero-shot runs", (PromptOptions,), "retrieve"),
    MethodRow(None, "cmc_eval.methods.zero_shot:Matching", ("captions",), "retrieval by captions", (), "retrieve"),
]
