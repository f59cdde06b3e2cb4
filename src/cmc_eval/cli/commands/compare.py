"""Put runs in one table, and say which differences are real.

Every two runs on the same test data get their difference, with a paired 95 percent interval.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="folders that --out wrote")
    parser.add_argument("--scores", metavar="all|A,B", help="keys of the runs' scores (default: the main one)")
    parser.add_argument(
        "--format",
        choices=("table", "markdown", "csv", "latex", "html", "json"),
        help="default: table, or what the suffix of --out says",
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="write this file, and print the table")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.results.compare.comparison import compare

    comparison = compare(args.runs, scores=args.scores)
    if args.out:
        comparison.save(args.out, format=args.format)
    print(comparison.render("table" if args.out else args.format or "table"), end="")
