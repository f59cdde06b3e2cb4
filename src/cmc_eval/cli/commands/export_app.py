"""Write the Gradio app as a self-contained Space folder.

It holds the card, the pages, this package and requirements pinned to the versions installed here.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.cli.publishing.app_export import export_app

    print(export_app(args.out))
