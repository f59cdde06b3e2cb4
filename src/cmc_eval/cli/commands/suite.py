"""Run every encoder of a YAML file on every dataset, and compare them.

Finished runs are skipped, so the same command resumes. After a failed run the others go on, and the exit code is 1.
"""

import argparse
from pathlib import Path

from cmc_eval.cli.arguments import add_paper_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG.yaml", help="encoders, datasets and options; or an installed suite")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="each run goes to DIR/DATASET/ENCODER")
    parser.add_argument("--dry-run", action="store_true", help="load each encoder and dataset, list the runs, and stop")
    add_paper_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from cmc_eval.suites.suite_file import find_suite, read_suite

    entries = read_suite(find_suite(args.config))  # a fault in the file shows before transformers is imported
    from cmc_eval.suites.suite import Suite

    suite = Suite(entries, args.out)
    print(suite.describe() if args.dry_run else suite.run(paper=args.paper or args.intervals, intervals=args.intervals))
    return 1 if suite.failures else 0
