"""Publish the Gradio app as a Space on the Hugging Face Hub.

It becomes NAMESPACE/NAME. Log in first with `hf auth login`.
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--namespace", required=True, help="your user or organisation name on the Hub")
    parser.add_argument("--name", default="cmc-eval", help="the Space's name (default: cmc-eval)")
    parser.add_argument("--private", action="store_true", help="create the Space as private")
    parser.add_argument("--dry-run", action="store_true", help="list what would be uploaded, and send nothing")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.cli.publishing.app_export import publish_app

    print(publish_app(args.namespace, args.name, private=args.private, dry_run=args.dry_run))
