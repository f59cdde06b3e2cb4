"""Put runs in one table, and say which differences are real.

Every two runs on the same test data get their difference, with a paired 95 percent interval.
"""

import argparse
from pathlib import Path

from cmc_eval.cli.arguments import add_paper_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="folders that --out wrote, or zips of runs")
    parser.add_argument("--scores", metavar="all|A,B", help="keys of the runs' scores (default: the main one)")
    parser.add_argument(
        "--format",
        choices=("table", "markdown", "csv", "latex", "html", "json"),
        help="default: table, or what the suffix of --out says",
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="write this file, and print the table")
    add_paper_arguments(parser)
    curves = "also draw the curves over layers, fractions and checkpoints, as .pdf, .svg or .png"
    parser.add_argument("--figure", type=Path, metavar="FILE", help=curves)


def run(args: argparse.Namespace) -> None:
    from cmc_eval.report.compare.comparison import compare

    comparison = compare(args.runs, scores=args.scores)
    shown = comparison.paper_table(intervals=args.intervals) if args.paper or args.intervals else comparison
    if args.figure:
        comparison.save_figure(args.figure)
    if args.out:
        shown.save(args.out, format=args.format)
    print(shown.render("table" if args.out else args.format or "table"), end="")
