"""The parts of a run's record. Each is a plain dict, as `result.json` holds it; docs/results.md describes them."""

from typing import Any, Literal, NotRequired, Required, TypedDict

Scores = dict[str, float]  # by score key
Interval = list[float] | None  # at 95%; None where no reliable one can be given
Intervals = dict[str, Interval]
Params = dict[str, Any]  # hyperparameters or other settings by name, as JSON values


class EncoderRecord(TypedDict, total=False):
    id: Required[str]
    weights_fingerprint: Required[str]
    revision: str | None
    views: list[str]
    preprocessing: Params
    checkpoint: Params
    adapter: Params
    model_args: Params
    ignored_weights: list[str]
    position_embedding: Params
    seed: int  # of random weights
    text: Params  # how the text tower reads
    precomputed: bool


GroupsRecord = TypedDict("GroupsRecord", {"count": int, "from": str})


class OverlapRecord(TypedDict):
    rule: str
    train_items_left_out: int
    test_items_overlapping: int


class DatasetRecord(TypedDict, total=False):
    name: Required[str]
    config: Required[str | None]
    fingerprint: Required[str]
    test_fingerprint: Required[str]
    train_size: Required[int]
    test_size: Required[int]
    partial: Required[bool]
    revision: str  # its commit on the Hub
    available_train_size: int
    read: str
    groups: GroupsRecord | None
    overlap: OverlapRecord
    # The target adds these.
    classes: int
    num_labels: int
    ignore_index: int | None
    depth_scale: float
    captions: int


class ValidationRecord(TypedDict, total=False):
    source: Required[str]
    size: Required[int]
    score: str
    pixels_per_image_each_epoch: int


class ProtocolRecord(TypedDict, total=False):
    """A method or a target may add settings of its own beside these."""

    name: Required[str]
    seed: int
    seeds: int
    shots: int | None
    validation: ValidationRecord | None
    layer_choice: str
    select: str
    folds: int
    bags: bool
    positive: str
    class_weight: str
    split: str
    frames: int
    clips: int
    pooling: str | None
    last_blocks: int | None
    test_crops: int
    interval: str | dict[str, str]
    # Built-in methods add these, and comparisons read them.
    reads: list[str]  # the layers that a head on maps reads together
    fitted_on: int
    optimizer: str
    epochs: int
    epoch: int  # that validation chose
    sampler_seed: int  # where the draws do not follow `seed`
    l2_strengths: list[float]
    learning_rates: list[float]
    neighbour_counts: list[int]


class LayerResult(TypedDict):
    name: str
    validation: Scores
    test: Scores
    intervals: Intervals
    chosen: Params
    pooling: NotRequired[str | None]
    dimensions: NotRequired[int]
    tokens: NotRequired[int]
    reads: NotRequired[list[str]]
    patches: NotRequired[int]


class SeedResult(TypedDict):
    seed: int
    scores: Scores


class SeedSpread(TypedDict):
    over: Literal["seeds", "draws"]
    runs: list[SeedResult]
    mean: Scores
    std: Scores


class SplitResult(TypedDict):
    split: int
    train_size: int
    test_size: int
    selected_layer: str
    chosen: Params
    scores: Scores


class FoldResult(TypedDict):
    fold: int
    train_size: int
    test_size: int
    selected_layer: str
    chosen: Params


class FractionResult(TypedDict):
    fraction: float
    train_size: int
    validation_size: int
    fitted_on: NotRequired[int]
    draws: int  # of the labels, which its intervals cover
    scores: Scores
    intervals: Intervals
    selected_layer: str
    chosen: Params
    std: NotRequired[Scores]


class TestSetResult(TypedDict):
    scores: Scores
    intervals: Intervals
    spread: SeedSpread | None
    baseline: Scores
    dataset: str
    size: int
    classes: NotRequired[int]
    fingerprint: str


class Details(TypedDict, total=False):
    """A method or a target may add details of its own beside these."""

    # Every record has these five.
    baseline: Scores  # empty where none was measured
    score_kinds: dict[str, Params]
    default_pooling: bool
    default_preprocessing: bool
    interval_covers: Literal["test_items", "test_items_and_draws", "items_and_folds"]
    # An option or a task adds these.
    splits: list[SplitResult]
    folds: list[FoldResult]
    fractions: list[FractionResult]
    test_sets: dict[str, TestSetResult]
    without_overlap: TestSetResult
    class_names: list[str]
    prompt_names: list[str]
    classes: list[Params]
    tags: list[Params]
    numbers: list[Params]
    galleries: dict[str, Params]
    calibration: dict[str, float]  # the `temperature` and the `threshold` of the saved probe
    tied: int | dict[str, int]


class PublishedRecord(TypedDict):
    score: str  # its key
    value: float
    draws: list[float]
    source: str


class BenchmarkRecord(TypedDict):
    name: str
    version: str
    task: str
    definition: dict[str, str]  # a hash of each thing that the task fixes
    dataset: str | None  # its name or its id on the Hub; None for a path
    dataset_revision: str | None
    content: str | None  # a hash of the fingerprints that the data was found to have
    published: list[PublishedRecord]  # for this encoder at this revision


class SuitePlace(TypedDict):
    """Where a run stands in its suite's table."""

    encoder: str
    dataset: str
    row: int
    column: int


class DeviceRecord(TypedDict):
    type: str
    name: str
    precision: str | None
    storage: str
    processes: int
    threads: int
    kernels: NotRequired[str]  # on a CPU
