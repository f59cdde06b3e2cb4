"""Publish the metrics as Spaces on the Hugging Face Hub.

Each becomes NAMESPACE/METRIC, which anyone can then give to `evaluate.load`. Log in first with `hf auth login`.
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="METRIC", help="the metrics to publish (default: all three)")
    parser.add_argument("--namespace", required=True, help="your user or organisation name on the Hub")
    parser.add_argument("--private", action="store_true", help="create the Spaces as private")
    parser.add_argument("--static", action="store_true", help="with no Gradio page, which needs a paid plan")
    parser.add_argument("--dry-run", action="store_true", help="list what would be uploaded, and send nothing")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.cli.publishing.metric_export import publish_metrics

    for upload in publish_metrics(
        args.namespace, args.names, private=args.private, dry_run=args.dry_run, static=args.static
    ):
        print(upload, flush=True)
