"""Pre-train a CMC encoder, with one network for each view.

The output folder is a model that `probe --encoder` takes. For several devices, start the command with
`torchrun --nproc-per-node N -m cmc_eval pretrain ...` or `accelerate launch -m cmc_eval pretrain ...`.
"""

import argparse
from pathlib import Path

from cmc_eval.cli.arguments import DATASET_HELP, add_group, dataset_options, given
from cmc_eval.cmc.options import NetworkOptions, ProgressOptions, TrainingOptions
from cmc_eval.core.options.groups import DatasetOptions
from cmc_eval.core.options.option import checked_options, declared

_NYU_PATCH = 128


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dataset", required=True, help=DATASET_HELP)
    parser.add_argument(
        "--views",
        required=True,
        help="two or more of RGB, L, ab, Y, CbCr, DbDr, depth, normals, labels, later_frame, flow; comma-separated",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the new model folder")
    parser.add_argument("--resume", action="store_true", help="continue from the last checkpoint in --out")
    parser.add_argument("--num-labels", type=int, metavar="N", help="the classes of the labels view")
    camera = "the camera behind normals, as fx fy cx cy in fractions of the image's width and height; or nyu"
    parser.add_argument("--intrinsics", nargs="+", metavar="X", help=camera)
    for group in (DatasetOptions, NetworkOptions, TrainingOptions, ProgressOptions):
        add_group(parser, group)


def run(args: argparse.Namespace) -> None:
    from cmc_eval.cmc.encoder.config import CMCConfig, parse_views
    from cmc_eval.cmc.pretraining.pretrain import pretrain
    from cmc_eval.core.runtime.processes import Processes
    from cmc_eval.data.facts import describe
    from cmc_eval.data.load import as_dataset
    from cmc_eval.features.camera import read_camera

    views = parse_views(args.views)
    network_options = given(args, NetworkOptions)
    CMCConfig(**checked_options(network_options, declared(NetworkOptions)))  # to fail before a long download
    data = as_dataset(args.dataset, dataset_options(args))
    facts = describe(data)
    if facts.is_official_nyu and args.crop != "resized":
        network_options.setdefault("image_size", _NYU_PATCH)
    if "labels" in views:
        network_options["mask_classes"] = args.num_labels or len(facts.class_names)
    camera = None
    if args.intrinsics:
        camera = list(read_camera(",".join(args.intrinsics)).as_fractions())
    config = CMCConfig(views=views, intrinsics=camera, **network_options)
    options = given(args, TrainingOptions) | given(args, ProgressOptions)
    pretrain(config, data, out=args.out, resume=args.resume, cache_dir=args.cache_dir, **options)
    if Processes.current().is_main:
        print(f"Wrote {args.out}. Score it with: cmc-eval probe --encoder {args.out} --dataset ...")
