"""The options of `pretrain`. `CMCConfig` and `PretrainSettings` check their values, and hold their defaults."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from cmc_eval.core.options.groups import LARGEST_IMAGE_SIZE, OVERLAP, CopyOptions
from cmc_eval.core.options.option import Option


class NetworkOptions(TypedDict, total=False):
    """networks"""

    arch: Annotated[str, Option("alexnet (default), small_alexnet, resnet18, resnet50, resnet101 or unet")]
    width: Annotated[float, Option("multiplies the channels (default: 1)", "X", float)]
    embedding_size: Annotated[int, Option("default: 128", "N", int, least=0)]
    image_size: Annotated[
        int, Option("of a crop (default: by network; 128 for NYU)", "N", int, most=LARGEST_IMAGE_SIZE)
    ]
    flow_frames: Annotated[int, Option("flow fields in the flow view (default: 10)", "N", int)]
    flow_method: Annotated[str, Option("dis (default) or tvl1")]
    frame_gap: Annotated[int, Option("frames from the other views to later_frame (default: 10)", "N", int)]


class TrainingOptions(TypedDict, total=False):
    """training"""

    splits: Annotated[Sequence[str] | None, Option("default: train, and unlabeled if there is one", "A,B")]
    overlap: Annotated[str | None, OVERLAP]
    core_view: Annotated[str | None, Option("contrast this view with each other one (default: all pairs)")]
    negatives: Annotated[str, Option("batch (default) or bank")]
    bank_negatives: Annotated[int, Option("negatives drawn from the memory bank (default: 16384)", "N", int)]
    bank_momentum: Annotated[float, Option("default: 0.5", "X", float)]
    temperature: Annotated[float, Option("default: 0.07", "X", float)]
    crop: Annotated[str | None, Option("resized: a random resized crop; patch: unscaled (default: patch for NYU)")]
    min_crop_area: Annotated[float, Option("a resized crop's least share of the image (default: 0.2)", "X", float)]
    frame_scale: Annotated[float, Option("scales each frame before a patch is cut (default: 1)", "X", float)]
    ignore_index: Annotated[int | None, Option("the mask value of unlabelled pixels, for the labels view", "N", int)]
    epochs: Annotated[int, Option("default: 200", "N", int)]
    batch_size: Annotated[int, Option("over all processes (default: 128)", "N", int)]
    optimizer: Annotated[str, Option("sgd (default) or adamw")]
    learning_rate: Annotated[
        float | None, Option("default: 0.03 for sgd, less for batches under 128; 0.001 for adamw", "X", float)
    ]
    warmup: Annotated[float | None, Option("the share of steps that warm up (default: 0; 0.1 for adamw)", "X", float)]
    weight_decay: Annotated[float, Option("default: 0.0001", "X", float)]
    precision: Annotated[str, Option("fp32 (default), bf16 or fp16")]
    seed: Annotated[int, Option("default: 0", "N", int)]


class ProgressOptions(TypedDict, total=False):
    """progress and machine"""

    save_every: Annotated[int, Option("steps between checkpoints (default: 500)", "N", int)]
    log_every: Annotated[int, Option("steps between log lines (default: 50)", "N", int)]
    probe_every: Annotated[int, Option("steps between kNN probes on a part of train (default: none)", "N", int)]
    report_to: Annotated[str, Option("a Trainer integration, such as tensorboard or wandb")]
    device: Annotated[str, Option("auto (default), cuda, mps or cpu")]
    workers: Annotated[int, Option("processes that decode and crop", "N", int)]


class PretrainOptions(TrainingOptions, CopyOptions, total=False):
    """The keywords of `pretrain`, whose `config` is the model's."""

    dataset_config: str | int | None
