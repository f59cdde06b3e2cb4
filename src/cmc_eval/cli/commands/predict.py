"""Label new files, a folder or a table with a run's saved probe.

The table has the columns of the run's predictions.csv, without the label.
"""

import argparse
from pathlib import Path

from cmc_eval.cli.arguments import add_group, given
from cmc_eval.core.options.groups import GroupingOptions, MachineOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a folder that `probe --out` wrote, or a saved probe")
    parser.add_argument("inputs", metavar="INPUT", nargs="+", help="images, videos, folders of them, or one table")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.csv", help="for maps, a new folder")
    add_group(parser, GroupingOptions)
    add_group(parser, MachineOptions)


def run(args: argparse.Namespace) -> None:
    from cmc_eval.engine.predict import predict

    table = predict(**given(args))
    print(f"{len(table):,} predictions: {args.out}")
