"""Check a copy of a dataset: counts, missing and undecodable files, leaks between splits.

Decodes every file. Exits 1 if the copy has a fault.
"""

import argparse
import dataclasses
import json
from pathlib import Path

from cmc_eval.cli.arguments import DATASET_HELP, add_group, dataset_options
from cmc_eval.core.options.groups import DatasetOptions
from cmc_eval.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help=DATASET_HELP)
    add_group(parser, DatasetOptions)
    parser.add_argument("--samples", type=Path, metavar="FILE.png", help="save a picture of samples from each split")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON, with every list in full")


def run(args: argparse.Namespace) -> int:
    from cmc_eval.data.check import check_as_text, check_source
    from cmc_eval.data.load import load_source

    if args.samples and args.samples.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"Expected --samples to end in .png or .jpg, got {args.samples}.")
    if args.samples:
        from cmc_eval.data.contact_sheet import require_sheet_replaceable

        require_sheet_replaceable(args.samples)
    source = load_source(args.dataset, dataset_options(args))
    check, samples = check_source(source, args.cache_dir)
    print(json.dumps(dataclasses.asdict(check), indent=2) if args.json else check_as_text(check))
    if args.samples:
        from cmc_eval.data.contact_sheet import save_contact_sheet

        save_contact_sheet(source, samples, args.samples)
    return 0 if check.passes(allow_partial=bool(args.allow_partial)) else 1
