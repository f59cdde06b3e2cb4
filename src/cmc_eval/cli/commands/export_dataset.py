"""Write a dataset as a Parquet folder that stock `datasets` opens, and push it to the Hub if asked."""

import argparse
from pathlib import Path

from cmc_eval.cli.arguments import DATASET_HELP, add_group, dataset_options
from cmc_eval.core.options.groups import DatasetOptions
from cmc_eval.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help=DATASET_HELP)
    add_group(parser, DatasetOptions)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder, or an earlier export")
    parser.add_argument("--card", type=Path, metavar="FILE.md", help="a dataset card, for the folder's README")
    parser.add_argument("--push-to-hub", metavar="OWNER/NAME", help="upload the folder to this dataset repository")
    parser.add_argument("--public", action="store_true", help="create it as public; see the dataset's terms first")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.cli.publishing.dataset_export import export_source, push_folder
    from cmc_eval.data.headers import with_headers_checked
    from cmc_eval.data.load import load_source
    from cmc_eval.data.sources.official.catalog import require_complete

    if args.public and not args.push_to_hub:
        raise InputError("--public applies only with --push-to-hub.")
    source = require_complete(load_source(args.dataset, dataset_options(args)), allow_partial=bool(args.allow_partial))
    export_source(with_headers_checked(source), args.out, card=args.card)
    print(args.out)
    if args.push_to_hub:
        print(push_folder(args.out, args.push_to_hub, private=not args.public))
