"""Probe every layer of a ResNet-18 on handwritten digits, in about a minute."""

import argparse
from pathlib import Path

from cmc_eval.cli.arguments import print_result
from cmc_eval.errors import InputError

_ENCODER = "timm/resnet18.a1_in1k"
_IMAGE_SIZE = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: runs/demo")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.encoders.sources import NoNetworkError
    from cmc_eval.engine.entry import probe

    try:
        print_result(probe(_ENCODER, "digits", layers="all", image_size=_IMAGE_SIZE, out=args.out))
    except NoNetworkError as error:
        raise InputError(
            f"The demo downloads {_ENCODER}, and there is no network. With random weights it needs none:\n"
            f"  cmc-eval probe --encoder random:{_ENCODER} --dataset digits --layers all "
            f"--image-size {_IMAGE_SIZE} --out {args.out}"
        ) from error
