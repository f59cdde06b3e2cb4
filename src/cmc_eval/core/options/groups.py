"""The options, in the groups that commands, targets and methods take. A group's docstring heads it in `--help`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Protocol, TypedDict

from cmc_eval.core.options.option import Option
from cmc_eval.core.score import Score

PathLike = str | os.PathLike[str]
Columns = Mapping[str, str | Sequence[str]]
Lines = Sequence[str] | PathLike  # a list, or a text file with an entry per line
POOLINGS = ("default", "own", "cls", "mean", "cls+mean", "grid", "projected")
PRECISIONS = ("auto", "fp32", "bf16", "fp16")
STORAGES = ("fp32", "fp16")
DEPTH_CROPS = ("eigen", "none")
TRANSFORMS = ("apply", "drop")
OVERLAPS = ("drop", "keep")
HEADS = ("linear", "decoder")
LARGEST_IMAGE_SIZE = 8192
OVERLAP = Option(
    "training items that share a group or a picture with test (default: drop; keep for what is published)",
    choices=OVERLAPS,
)


class Device(Protocol):
    """A `torch.device`, described without importing torch."""

    @property
    def type(self) -> str: ...


class Estimator(Protocol):
    """A scikit-learn classifier or regressor, described without importing scikit-learn."""

    def fit(self, X: Any, y: Any, /) -> object: ...

    def predict(self, X: Any, /) -> object: ...


class EncoderOptions(TypedDict, total=False):
    """encoder"""

    image_size: Annotated[int | None, Option("the short side (default: its own)", "N", int, most=LARGEST_IMAGE_SIZE)]
    revision: Annotated[str | None, Option("the encoder's branch, tag or commit on the Hub")]
    views: Annotated[Sequence[str] | None, Option("some of a CMC encoder's views (default: all)", "A,B", many=True)]
    weights: Annotated[PathLike | None, Option("your own checkpoint for the encoder's architecture", "FILE", Path)]
    weights_key: Annotated[str | None, Option("the entry of the checkpoint that holds the weights", "K")]
    strip_prefix: Annotated[str | None, Option("what stands before the encoder's keys", "P")]
    ignore_weights: Annotated[
        str | Sequence[str] | None, Option("its tensors that may go unused", "GLOB", many=True, repeated=True)
    ]
    model_args: Annotated[
        str | Mapping[str, object] | None, Option("such as num_heads=12,qk_norm=true", "K=V,...", repeated=True)
    ]
    mean: Annotated[Sequence[float] | float | None, Option("as in training: one, or one a channel", "R,G,B", many=True)]
    std: Annotated[Sequence[float] | float | None, Option("likewise, for pixels from 0 to 1", "R,G,B", many=True)]


class CopyOptions(TypedDict, total=False):
    """How to read a copy of a dataset. `pretrain` takes these beside a `config` of another meaning."""

    data_dir: Annotated[PathLike | None, Option("an official set's files; without it they are downloaded", "P", Path)]
    dataset_revision: Annotated[str | None, Option("the dataset's branch, tag or commit on the Hub", "REVISION")]
    allow_partial: Annotated[bool, Option("accept an incomplete copy of an official set", kind=bool, default=False)]
    columns: Annotated[
        Columns | str | None,
        Option("such as label=breed,group=patient_id; group=none for independent rows", "ROLE=NAME,...", dict),
    ]
    group_pattern: Annotated[str | None, Option("its first capture, in each file's path, is the group", "REGEX")]
    transform: Annotated[str | None, Option("a torch or Hugging Face dataset's own transform", choices=TRANSFORMS)]
    layout: Annotated[str | None, Option("settles a folder that can be read in two ways", "NAME")]
    bands: Annotated[
        Sequence[int] | str | None, Option("the bands or pages that the encoder sees, from 0", "3,2,1", many=True)
    ]
    value_range: Annotated[
        Sequence[float] | str | None,
        Option("the stored values of black and white (default: from train)", "LOW,HIGH", many=True),
    ]
    bit_depth: Annotated[int | None, Option("12 is --value-range 0,4095, with a check", "N", int, least=8, most=16)]
    depth_holes: Annotated[
        float | None, Option("a stored value that marks no depth, beside 0 and NaN", "VALUE", float, is_signed=True)
    ]
    depth_scale: Annotated[float | None, Option("metres per unit of the depth files", "X", float)]


class DatasetOptions(CopyOptions, total=False):
    """dataset"""

    config: Annotated[str | int | None, Option("STL-10's fold, a video set's split, NYU's class count or a Hub config")]
    cache_dir: Annotated[PathLike | None, Option("default: $CMC_EVAL_CACHE, or ~/.cache/cmc-eval", "P")]


class MachineOptions(TypedDict, total=False):
    """machine"""

    device: Annotated[str | Device | None, Option("cuda, cuda:N, mps or cpu (default: the first that is there)", "D")]
    precision: Annotated[str, Option("auto: 16 bits on CUDA, else 32", choices=PRECISIONS, default="auto")]
    batch_size: Annotated[int | None, Option("images per encoder pass", "N", int)]
    workers: Annotated[int | None, Option("decoding processes (default: none on a CPU)", "N", int, least=0, most=1024)]
    storage: Annotated[str, Option("fp16 halves the cache, and rounds by 0.05%", choices=STORAGES, default="fp32")]
    eager: Annotated[bool, Option("run the stock network, not a faster checked copy", kind=bool, default=False)]
    seed: Annotated[int, Option("default: 0", "N", int, least=0, default=0)]


class VideoOptions(TypedDict, total=False):
    """video"""

    frames: Annotated[int | None, Option("evenly spaced frames averaged per clip (default: 8)", "N", int, most=1024)]


class FittingOptions(TypedDict, total=False):
    """every probe"""

    target: Annotated[str | type | None, Option("what to predict, where the columns allow more than one", "NAME")]
    protocol: Annotated[
        str | type | Estimator | Sequence[Estimator] | None,
        Option("default: logreg for classes and tags; ridge for numbers and geometry", "NAME"),
    ]
    layers: Annotated[str | Sequence[str], Option("default: last", "last|all|A,B", default="last")]
    last_blocks: Annotated[int | None, Option("join each layer with the N - 1 before it", "N", int)]
    shots: Annotated[int | None, Option("train on N items per class, in 5 draws", "N", int)]
    seeds: Annotated[int | None, Option("repeat with N seeds (or draws) and add their spread", "N", int, most=10_000)]
    all_splits: Annotated[bool, Option("the mean over the official splits or folds", kind=bool, default=False)]
    select: Annotated[str | None, Option("the validation score that chooses (default: the main one)", "SCORE")]
    test_sets: Annotated[
        Mapping[str, object] | None, Option("also score the chosen probe on this", "NAME=DATASET", dict, repeated=True)
    ]
    fractions: Annotated[
        Sequence[float] | float | None, Option("also train on these shares of the labels", "X,Y", float, many=True)
    ]
    overlap: Annotated[str | None, OVERLAP]
    folds: Annotated[int | None, Option("cross-validate, and score every item once", "K", int, least=2, most=1000)]
    bags: Annotated[bool, Option("each group, such as a slide or a patient, is one example", kind=bool, default=False)]


class ClassOptions(TypedDict, total=False):
    """two classes"""

    positive: Annotated[str | int | None, Option("the class to find (default: the rarer one in train)", "CLASS")]


class WeightOptions(TypedDict, total=False):
    """logreg, ridge and mil, on classes and tags"""

    class_weight: Annotated[str | None, Option("have every class weigh the same in the fit", choices=("balanced",))]


class ScoreOptions(TypedDict, total=False):
    """scores"""

    main_score: Annotated[str | None, Option("the one that tables show (default: the target's first)", "SCORE")]
    scores: Annotated[
        Sequence[Score | str] | Score | str | None,
        Option("installed names, or package.module:name", "A,B", many=True, repeated=True),
    ]


class ArrayOptions(TypedDict, total=False):
    """arrays"""

    layers: Annotated[str | Sequence[str], Option("default: last", "last|all|A,B", default="last")]
    last_blocks: Annotated[int | None, Option("join each layer with the N - 1 before it", "N", int)]
    pooling: Annotated[str, Option("how a layer becomes a vector", choices=POOLINGS, default="default")]
    splits: Annotated[Sequence[str] | None, Option("default: all but unlabeled", "A,B", many=True)]


class VectorOptions(TypedDict, total=False):
    """one vector per item"""

    pooling: Annotated[str, Option("how a layer becomes a vector", choices=POOLINGS, default="default")]
    clips: Annotated[int | None, Option("clips per video, which vote (default: 1)", "N", int, most=256)]


class LogregOptions(TypedDict, total=False):
    """logreg and ridge"""

    l2: Annotated[float | None, Option("fix the L2 strength, which needs no validation", "X", float)]


class SgdOptions(TypedDict, total=False):
    """cmc, attentive, mil, segmentation and bins"""

    epochs: Annotated[
        int | None, Option("default: 60 for cmc, 20 or more for attentive, 100 for mil, else 10", "N", int)
    ]
    learning_rates: Annotated[Sequence[float] | float | None, Option("those to choose among", "X,Y", float, many=True)]
    train_batch_size: Annotated[
        int | None, Option("default: 256 for cmc, 64 for attentive, 32 for mil, else 8", "N", int)
    ]


class MaskOptions(TypedDict, total=False):
    """masks"""

    num_labels: Annotated[int | None, Option("the masks hold ids below N", "N", int)]
    ignore_index: Annotated[int | None, Option("the id of unlabelled pixels", "N", int, least=-(2**31) + 1)]


class HeadOptions(TypedDict, total=False):
    """segmentation"""

    head: Annotated[str | None, Option("default: linear", choices=HEADS)]


class MemoryOptions(TypedDict, total=False):
    """knn on masks"""

    memory_patches: Annotated[int | None, Option("the most patches remembered (default: 409,600)", "N", int)]


class CropOptions(TypedDict, total=False):
    """depth and normals"""

    depth_crop: Annotated[
        str | None, Option("default: eigen for the official nyu_depth_v2, else none", choices=DEPTH_CROPS)
    ]


class DepthOptions(TypedDict, total=False):
    """depth"""

    max_depth: Annotated[float | None, Option("farther pixels do not count (default: 10)", "METRES", float)]


class NormalsOptions(TypedDict, total=False):
    """normals"""

    normals_from: Annotated[str | None, Option("default: files, if there are any", choices=("files", "depth"))]


class CameraOptions(TypedDict, total=False):
    """normals from depth"""

    intrinsics: Annotated[
        Sequence[float] | str | None,
        Option("the camera, as fractions of the image's size; or nyu", "FX,FY,CX,CY", many=True),
    ]


class ScoredSplitOptions(TypedDict, total=False):
    """image-text models"""

    split: Annotated[str | None, Option("the split to score (default: test, or else validation)", "NAME")]


class PromptOptions(TypedDict, total=False):
    """zero-shot classification"""

    templates: Annotated[Lines | None, Option("one, or a file of them (default: a photo of a {}.)", "TEXT|FILE")]
    class_names: Annotated[Lines | None, Option("a name per line, in label order, for the prompts", "FILE")]
    raw_names: Annotated[
        bool, Option("prompt with the dataset's class names as they are stored", kind=bool, default=False)
    ]


class RunOptions(EncoderOptions, DatasetOptions, MachineOptions, VideoOptions, total=False):
    """What every evaluation takes."""


class ProbeOptions(
    RunOptions,
    FittingOptions,
    ScoreOptions,
    ClassOptions,
    WeightOptions,
    VectorOptions,
    LogregOptions,
    SgdOptions,
    MaskOptions,
    HeadOptions,
    MemoryOptions,
    CropOptions,
    DepthOptions,
    NormalsOptions,
    CameraOptions,
    total=False,
):
    """The keywords of `probe`."""


class GroupingOptions(TypedDict, total=False):
    """inputs"""

    columns: Annotated[Columns | str | None, Option("such as image=tile,group=slide_id", "ROLE=NAME,...", dict)]
    group_pattern: Annotated[str | None, Option("its first capture, in each file's path, is the group", "REGEX")]
    cache_dir: Annotated[PathLike | None, Option("default: $CMC_EVAL_CACHE, or ~/.cache/cmc-eval", "P")]


class AuditedLayerOptions(TypedDict, total=False):
    """features of the audit"""

    layer: Annotated[str | None, Option("default: the last", "NAME")]
    pooling: Annotated[str, Option("how a layer becomes a vector", choices=POOLINGS, default="default")]


class PredictOptions(GroupingOptions, MachineOptions, total=False):
    """The keywords of `predict`."""


class AuditOptions(RunOptions, AuditedLayerOptions, total=False):
    """The keywords of `audit`."""


class ExtractOptions(RunOptions, CameraOptions, ArrayOptions, total=False):
    """The keywords of `extract`."""


class RetrieveOptions(RunOptions, ScoreOptions, ClassOptions, ScoredSplitOptions, PromptOptions, total=False):
    """The keywords of `retrieve`."""


class Options(ProbeOptions, RetrieveOptions, total=False):
    """A run's checked options. Those that were left out, or are at their defaults, are absent."""
