"""Check a copy of a dataset: counts, missing and undecodable files, leaks between splits.

Decodes every file. Exits 1 if the copy has a fault.
"""

import argparse
import dataclasses
import json
from pathlib import Path

from cmc_eval.cli.dataset_options import add_dataset_options, source_from
from cmc_eval.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset_options(parser)
    parser.add_argument("--samples", type=Path, metavar="FILE.png", help="save a picture of samples from each split")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON, with every list in full")


def run(args: argparse.Namespace) -> int:
    from cmc_eval.loaders.check import check_source, findings_as_text

    if args.samples and args.samples.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"Expected --samples to end in .png or .jpg, got {args.samples}.")
    source = source_from(args)
    findings, samples = check_source(source)
    print(json.dumps(dataclasses.asdict(findings), indent=2) if args.json else findings_as_text(findings))
    if args.samples:
        from cmc_eval.loaders.contact_sheet import save_contact_sheet

        save_contact_sheet(source, samples, args.samples)
    return 0 if findings.passes(allow_partial=args.allow_partial) else 1
