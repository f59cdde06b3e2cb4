"""Pre-train a CMC encoder, with one network for each view.

The output folder is a model that `probe --encoder` takes. For several devices, start the command with
`torchrun --nproc-per-node N -m cmc_eval pretrain ...` or `accelerate launch -m cmc_eval pretrain ...`.
"""

import argparse
from pathlib import Path
from typing import Any

# Flag, type and help. A flag that is left out keeps the default of the Python argument of the same name.
_DATA = [
    ("--data-dir", str, "the files of an official dataset"),
    ("--depth-scale", float, "metres per unit of the depth files"),
    ("--cache-dir", str, "where downloads, rows and optical flow are kept"),
]
_NETWORKS = [
    ("--arch", str, "alexnet (default), small_alexnet, resnet18, resnet50, resnet101 or unet"),
    ("--width", float, "multiplies the channels (default 1)"),
    ("--embedding-size", int, "default 128"),
    ("--image-size", int, "the side of a crop (default 224; 64 for small_alexnet; 128 for unet and NYU's patches)"),
    ("--flow-frames", int, "flow fields in the flow view (default 10)"),
    ("--flow-method", str, "dis (default) or tvl1"),
    ("--frame-gap", int, "frames from the other views to later_frame (default 10)"),
]
_TRAINING = [
    ("--splits", str, "comma-separated (default: train, and unlabeled if there is one)"),
    ("--core-view", str, "contrast this view with each other one (default: all pairs, the full graph)"),
    ("--negatives", str, "batch (default) or bank"),
    ("--bank-negatives", int, "negatives drawn from the memory bank (default 16384)"),
    ("--bank-momentum", float, "default 0.5"),
    ("--temperature", float, "default 0.07"),
    ("--crop", str, "resized: a random resized crop; patch: unscaled (default: patch for nyu_depth_v2)"),
    ("--min-crop-area", float, "the smallest share of the image in a resized crop (default 0.2)"),
    ("--ignore-index", int, "the mask value of unlabelled pixels, for the labels view"),
    ("--epochs", int, "default 200"),
    ("--batch-size", int, "over all processes (default 128)"),
    (
        "--learning-rate",
        float,
        "of SGD, with cosine decay (default 0.03, and less in proportion for batches under 128)",
    ),
    ("--weight-decay", float, "default 0.0001"),
    ("--precision", str, "fp32 (default), bf16 or fp16"),
    ("--seed", int, "default 0"),
    ("--save-every", int, "steps between checkpoints (default 500)"),
    ("--log-every", int, "steps between log lines (default 50)"),
    ("--probe-every", int, "steps between kNN probes on a held-out part of train (default: none)"),
    ("--report-to", str, "a Trainer integration, such as tensorboard or wandb"),
    ("--device", str, "auto (default), cuda, mps or cpu"),
    ("--workers", int, "processes that decode and crop"),
]
_NYU_PATCH = 128


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dataset", required=True, help="an official name, a folder or a Hub id")
    parser.add_argument(
        "--views",
        required=True,
        help="two or more of RGB, L, ab, Y, CbCr, DbDr, depth, normals, labels, later_frame, flow; comma-separated",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the new model folder")
    parser.add_argument("--resume", action="store_true", help="continue from the last checkpoint in --out")
    data, networks, training = map(parser.add_argument_group, ("data", "networks", "training"))
    data.add_argument("--config", help="STL-10's fold, a video set's split, NYU's classes or a Hub config")
    data.add_argument("--allow-partial", action="store_true", help="accept an incomplete copy of an official set")
    networks.add_argument("--num-labels", type=int, metavar="N", help="the classes of the labels view")
    networks.add_argument(
        "--intrinsics",
        type=float,
        nargs=4,
        metavar=("FX", "FY", "CX", "CY"),
        help="the camera behind normals, as fractions of the image's width and height",
    )
    for group, flags in ((data, _DATA), (networks, _NETWORKS), (training, _TRAINING)):
        for flag, kind, text in flags:
            group.add_argument(flag, type=kind, help=text, metavar={int: "N", float: "X"}.get(kind))


def run(args: argparse.Namespace) -> None:
    from cmc_eval.encoders.cmc_config import CMCConfig, parse_views
    from cmc_eval.features.processes import is_main
    from cmc_eval.loaders.facts import describe
    from cmc_eval.loaders.load import load_dataset
    from cmc_eval.tasks.pretrain import pretrain

    views, networks = parse_views(args.views), _given(args, _NETWORKS)
    CMCConfig(**networks)  # a bad value is reported before a long download
    data = load_dataset(args.dataset, args.config, allow_partial=args.allow_partial, **_given(args, _DATA))
    facts = describe(data)
    if facts.name == "nyu_depth_v2" and args.crop != "resized":
        networks.setdefault("image_size", _NYU_PATCH)
    if "labels" in views:
        networks["mask_classes"] = args.num_labels or len(facts.class_names)
    config = CMCConfig(views=views, intrinsics=args.intrinsics, **networks)
    pretrain(config, data, out=args.out, resume=args.resume, cache_dir=args.cache_dir, **_given(args, _TRAINING))
    if is_main():
        print(f"Wrote {args.out}. Score it with: cmc-eval probe --encoder {args.out} --dataset ...")


def _given(args: argparse.Namespace, flags: list[tuple[str, Any, str]]) -> dict[str, Any]:
    names = [flag.removeprefix("--").replace("-", "_") for flag, _, _ in flags]
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}
