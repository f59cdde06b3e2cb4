"""The methods. A run uses the first that fits its command and target, or the one that `--protocol` names."""

from typing import NamedTuple

from cmc_eval.options.groups import HeadOptions, LogregOptions, PromptOptions, SgdOptions, VectorOptions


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
        ("class",),
        "--protocol logreg, which solves to convergence",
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
    MethodRow(None, "cmc_eval.methods.dense:DenseHeads", ("mask",), "segmentation", (SgdOptions, HeadOptions)),
    MethodRow(None, "cmc_eval.methods.zero_shot:ZeroShot", ("class",), "zero-shot runs", (PromptOptions,), "retrieve"),
    MethodRow(None, "cmc_eval.methods.zero_shot:Matching", ("captions",), "retrieval by captions", (), "retrieve"),
]
