"""Write each metric as a self-contained Space folder.

A folder holds the metric's card, its code and a Gradio page, and loads with `evaluate.load` without this package.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="METRIC", help="the metrics to export (default: all three)")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="each metric becomes DIR/METRIC")
    parser.add_argument("--namespace", default="cmc", help="the Hub user or organisation that the cards' examples name")
    parser.add_argument("--static", action="store_true", help="with a plain page in place of Gradio's")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.cli.publishing.metric_export import export_metrics

    for folder in export_metrics(args.out, args.names, namespace=args.namespace, static=args.static):
        print(folder)
