"""Make a benchmark of a finished suite: its protocols, and fingerprints of its data, with no encoders."""

import argparse
from pathlib import Path

from cmc_eval.cli.arguments import add_copies_argument, given


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", metavar="SUITE", help="the folder of a finished suite or run")
    parser.add_argument("--name", required=True, help="the benchmark's")
    parser.add_argument("--version", required=True, help="give a new one whenever a task changes")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="the YAML file to write")
    add_copies_argument(parser)


def run(args: argparse.Namespace) -> None:
    from cmc_eval.suites.new_benchmark import make_benchmark

    make_benchmark(**given(args))
    print(f"Wrote {args.out}. To run it: cmc-eval suite {args.out} --encoder ENCODER --out DIR")
