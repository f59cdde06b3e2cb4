"""Write a dataset as a Parquet folder that stock `datasets` opens, and push it to the Hub if asked."""

import argparse
from pathlib import Path

from cmc_eval.cli.dataset_options import add_dataset_options, source_from
from cmc_eval.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset_options(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder, or an earlier export")
    parser.add_argument("--card", type=Path, metavar="FILE.md", help="a dataset card, for the folder's README")
    parser.add_argument("--push-to-hub", metavar="OWNER/NAME", help="upload the folder to this dataset repository")
    parser.add_argument("--public", action="store_true", help="create it as public; see the dataset's terms first")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.loaders.export import export_source, push_folder
    from cmc_eval.loaders.folders import with_headers_checked
    from cmc_eval.loaders.official import require_complete

    if args.public and not args.push_to_hub:
        raise InputError("--public applies only with --push-to-hub.")
    source = require_complete(source_from(args), allow_partial=args.allow_partial)
    export_source(with_headers_checked(source), args.out, card=args.card)
    print(args.out)
    if args.push_to_hub:
        print(push_folder(args.out, args.push_to_hub, private=not args.public))
