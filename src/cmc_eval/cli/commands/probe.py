"""Score a frozen encoder on images, videos or masks.

The dataset's columns tell the task. Everything is chosen on validation data, and the test split is scored once.
"""

import argparse

from cmc_eval.cli.arguments import add_run_arguments, comma_list, given_options, print_result
from cmc_eval.tasks.options import PROTOCOLS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    features = parser.add_argument_group("features")
    features.add_argument("--layers", metavar="last|all|A,B", help="default: last")
    features.add_argument("--pooling", choices=("default", "cls", "mean", "cls+mean", "grid"))
    features.add_argument("--last-blocks", type=int, metavar="N", help="join each layer with the N - 1 before it")
    features.add_argument(
        "--views", type=comma_list, metavar="A,B", help="some of a CMC encoder's views (default: all)"
    )
    features.add_argument("--depth-scale", type=float, metavar="X", help="metres per unit of the depth files")

    protocol = parser.add_argument_group("protocol")
    protocol.add_argument("--protocol", choices=PROTOCOLS, help="default: logreg")
    protocol.add_argument("--l2", type=float, metavar="X", help="fix logreg's L2 strength, which needs no validation")
    protocol.add_argument("--shots", type=int, metavar="N", help="train on N items per class, in 5 draws")
    protocol.add_argument("--seeds", type=int, metavar="N", help="repeat with N seeds (or draws) and add their spread")
    protocol.add_argument("--epochs", type=int, metavar="N", help="for cmc (default: 60) and segmentation")
    protocol.add_argument("--learning-rates", type=comma_list, metavar="X,Y", help="for cmc and segmentation")
    protocol.add_argument("--train-batch-size", type=int, metavar="N", help="for cmc (default: 256) and segmentation")

    video = parser.add_argument_group("video")
    video.add_argument("--frames", type=int, metavar="N", help="evenly spaced frames averaged per clip (default: 8)")
    video.add_argument("--clips", type=int, metavar="N", help="clips per video, which vote (default: 1)")
    video.add_argument("--all-splits", action="store_true", default=None, help="the mean of the three official splits")

    masks = parser.add_argument_group("segmentation")
    masks.add_argument("--num-labels", type=int, metavar="N", help="the masks hold ids below N")
    masks.add_argument("--ignore-index", type=int, metavar="N", help="the id of unlabelled pixels")
    masks.add_argument("--head", choices=("linear", "decoder"), help="default: linear")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.tasks.probe import probe

    print_result(probe(**given_options(args)))
