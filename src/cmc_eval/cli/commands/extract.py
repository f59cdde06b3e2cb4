"""Write an encoder's features as plain arrays: DIR/SPLIT/LAYER.npy, with a table of their rows beside them.

`probe --encoder precomputed --dataset DIR` scores such a folder, whichever program wrote it.
"""

import argparse
from pathlib import Path

from cmc_eval.cli.arguments import DATASET_HELP, ENCODER_HELP, add_group, given
from cmc_eval.core.options import groups


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoder", required=True, help=ENCODER_HELP)
    parser.add_argument("--dataset", required=True, help=DATASET_HELP)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new folder, or an earlier extraction")
    for group in (
        groups.EncoderOptions,
        groups.DatasetOptions,
        groups.MachineOptions,
        groups.VideoOptions,
        groups.CameraOptions,
        groups.ArrayOptions,
    ):
        add_group(parser, group)


def run(args: argparse.Namespace) -> None:
    from cmc_eval.engine.extract import extract

    print(extract(**given(args)))
