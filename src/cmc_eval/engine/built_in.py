"""The built-in targets and methods. Their classes are imported only for a run, so that `--help` stays quick."""

from dataclasses import dataclass, replace

from cmc_eval.core.options import groups


@dataclass(frozen=True)
class TargetEntry:
    name: str
    source: object  # the class, or where it is, as "module:class"
    kind: str
    column: str
    description: str  # the column in words, for messages
    option_groups: tuple[type, ...] = ()
    other_columns: tuple[str, ...] = ()  # those that will do too, where `--target` names it


@dataclass(frozen=True)
class MethodEntry:
    protocol: str | None  # None: it is its target's default, and has no name to be asked for by
    source: object  # the class or a list of scikit-learn estimators, or where the class is, as "module:class"
    kinds: tuple[str, ...]  # of the targets that it fits
    title: str  # completes "--option does not apply to"
    option_groups: tuple[type, ...] = ()
    command: str = "probe"
    scored_as: TargetEntry | None = None  # the target that takes the classes' place, where it predicts no class


def _target(
    name: str, source: str, column: str, description: str, *option_groups: type, other_columns: tuple[str, ...] = ()
) -> TargetEntry:
    return TargetEntry(name, f"cmc_eval.targets.{source}", name, column, description, option_groups, other_columns)


def _method(
    protocol: str | None, source: str, kinds: tuple[str, ...], title: str, *option_groups: type, command: str = "probe"
) -> MethodEntry:
    return MethodEntry(protocol, f"cmc_eval.methods.{source}", kinds, title, option_groups, command)


def _on_test_alone(protocol: str, source: str, target_source: str) -> MethodEntry:
    """Return a method that trains nothing, and has its own way to score the features against the classes."""
    method = _method(protocol, source, ("class",), f"--protocol {protocol}, which trains nothing", groups.VectorOptions)
    return replace(method, scored_as=_target(protocol, target_source, "label", "labels"))


# A run predicts the first whose column its dataset has, or the one that `--target` names.
TARGETS = (
    _target("mask", "masks:Masks", "mask", "masks", groups.MaskOptions),
    _target("captions", "captions:Captions", "captions", "captions"),
    _target("class", "classes:Classes", "label", "labels", groups.ClassOptions),
    _target("tags", "tags:Tags", "tags", "tags"),
    _target("number", "numbers:Numbers", "numbers", "numbers"),
    _target("depth", "depth:Depth", "depth", "depth maps", groups.CropOptions, groups.DepthOptions),
    _target(
        "normals",
        "normals:Normals",
        "normals",
        "normals",
        groups.CropOptions,
        groups.NormalsOptions,
        other_columns=("depth",),
    ),
    _target("none", "rankme:RankMe", "", "no labels", other_columns=("image", "video")),
)

# A run uses the first that fits its command and its target, or the one that `--protocol` names.
METHODS = (
    _method(
        "logreg",
        "logreg:LogisticRegression",
        ("class", "tags"),
        "--protocol logreg, which solves to convergence",
        groups.VectorOptions,
        groups.LogregOptions,
        groups.WeightOptions,
    ),
    _method(
        "ridge",
        "ridge:Ridge",
        ("class", "tags", "number"),
        "--protocol ridge, which is solved exactly",
        groups.VectorOptions,
        groups.LogregOptions,
        groups.WeightOptions,
    ),
    _method("knn", "knn:NearestNeighbours", ("class",), "--protocol knn, which trains nothing", groups.VectorOptions),
    _method(
        "cmc",
        "augmented:AugmentedSgd",
        ("class",),
        "--protocol cmc, which trains linear heads with no weight decay",
        groups.VectorOptions,
        groups.SgdOptions,
    ),
    _method(
        "attentive",
        "attentive:Attentive",
        ("class", "tags"),
        "--protocol attentive",
        groups.VectorOptions,
        groups.SgdOptions,
    ),
    _method(
        "mil",
        "mil:MultipleInstance",
        ("class",),
        "--protocol mil",
        groups.VectorOptions,
        groups.SgdOptions,
        groups.WeightOptions,
    ),
    _method("mieb", "mieb:Mieb", ("class",), "--protocol mieb, whose classifier is fixed", groups.VectorOptions),
    _on_test_alone("neighbors", "unfitted:NeighbourSearch", "neighbours:ImageRetrieval"),
    _on_test_alone("cluster", "kmeans:KMeansClustering", "clusters:Clusters"),
    _on_test_alone("mieb-cluster", "kmeans:MiebClustering", "clusters:Clusters"),
    _method(None, "dense:SegmentationHeads", ("mask",), "segmentation", groups.SgdOptions, groups.HeadOptions),
    _method("knn", "dense_knn:DenseNeighbours", ("mask",), "--protocol knn on masks", groups.MemoryOptions),
    _method("ridge", "map_ridge:MapRidge", ("depth", "normals"), "--protocol ridge on maps", groups.LogregOptions),
    _method("bins", "dense:DepthBins", ("depth",), "--protocol bins", groups.SgdOptions),
    _method(None, "unfitted:Unfitted", ("none",), "RankMe", groups.VectorOptions),
    _method(None, "zero_shot:ZeroShot", ("class",), "zero-shot runs", groups.PromptOptions, command="retrieve"),
    _method(None, "zero_shot:CaptionMatching", ("captions",), "retrieval by captions", command="retrieve"),
)


def protocol_names(command: str = "probe") -> list[str]:
    return list(dict.fromkeys(method.protocol for method in METHODS if method.protocol and method.command == command))


def targets_of(command: str) -> list[TargetEntry]:
    """Return the targets for which that command has a method."""
    kinds = {kind for method in METHODS if method.command == command for kind in method.kinds}
    return [target for target in TARGETS if target.kind in kinds]
