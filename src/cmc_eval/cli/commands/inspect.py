"""Show an encoder's layers, pooling and preprocessing, and what was read from its checkpoint.

It takes the encoder flags of `probe`, and reads no dataset.
"""

import argparse
import json
from typing import cast

from cmc_eval.cli.arguments import ENCODER_HELP, add_group, given
from cmc_eval.core.options.groups import POOLINGS, EncoderOptions, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("encoder", help=ENCODER_HELP)
    parser.add_argument("--pooling", choices=POOLINGS, default="default", help="how a layer becomes a vector")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of random weights (default: 0)")
    parser.add_argument("--json", action="store_true", help="print it as JSON, with every list in full")
    add_group(parser, EncoderOptions)


def run(args: argparse.Namespace) -> None:
    from cmc_eval.encoders.inspection import inspect_encoder, inspection_lines
    from cmc_eval.engine.encoder_loading import load_encoder
    from cmc_eval.report.summary import printable

    encoder = load_encoder(args.encoder, cast(Options, {"seed": args.seed, **given(args, EncoderOptions)}))
    description = inspect_encoder(encoder, args.pooling)
    print(json.dumps(description, indent=2) if args.json else "\n".join(map(printable, inspection_lines(description))))
