"""Check a copy of a dataset: counts, missing and undecodable files, leaks between splits.

Decodes every file. Exits 1 if the copy has a fault. With --encoder and --out, it also ranks near-duplicates and
suspect labels.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from cmc_eval.cli.arguments import DATASET_HELP, ENCODER_HELP, add_group, dataset_options, given
from cmc_eval.core.options.groups import (
    AuditedLayerOptions,
    DatasetOptions,
    EncoderOptions,
    MachineOptions,
    VideoOptions,
)
from cmc_eval.core.options.option import refuse
from cmc_eval.errors import InputError

if TYPE_CHECKING:
    from cmc_eval.data.check import DatasetCheck

_AUDIT_GROUPS = (EncoderOptions, AuditedLayerOptions, VideoOptions, MachineOptions)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help=DATASET_HELP)
    add_group(parser, DatasetOptions)
    parser.add_argument("--samples", type=Path, metavar="FILE.png", help="save a picture of samples from each split")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON, with every list in full")
    parser.add_argument("--encoder", help=f"audit with its features: {ENCODER_HELP}")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where the audit's tables and report go")
    for group in _AUDIT_GROUPS:
        add_group(parser, group)


def run(args: argparse.Namespace) -> int:
    audit_options = {name: value for group in _AUDIT_GROUPS for name, value in given(args, group).items()}
    if args.encoder is None:
        refuse(given(args), ["out", *audit_options], "without --encoder")
        return 0 if _check_files(args).passes(allow_partial=bool(args.allow_partial)) else 1
    if args.out is None:
        raise InputError("--encoder makes an audit, which needs a folder. Give --out DIR.")

    from cmc_eval.audits.entry import audit, require_outside_dataset
    from cmc_eval.audits.result import require_audit_folder
    from cmc_eval.features.precomputed import PRECOMPUTED

    require_outside_dataset(args.out, args.dataset)
    require_audit_folder(args.out)
    check = None if args.encoder == PRECOMPUTED else _check_files(args)  # arrays are checked as they are read
    if check is not None and check.undecodable:
        print("The audit needs every file, so it was not made. Replace or remove those above.", file=sys.stderr)
        return 1
    result = audit(args.encoder, args.dataset, out=args.out, **given(args, DatasetOptions), **audit_options)
    print(f"\n{result}\n\nReport: {args.out / 'report.html'}", file=sys.stderr if args.json else sys.stdout)
    return 0 if check is None or check.passes(allow_partial=bool(args.allow_partial)) else 1


def _check_files(args: argparse.Namespace) -> "DatasetCheck":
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
    return check
