"""List the feature cache, or clear it. Downloaded datasets are left alone."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="remove the features that are listed")
    parser.add_argument("--encoder", help="only this encoder's features")
    parser.add_argument("--cache-dir", metavar="P", help="default: $CMC_EVAL_CACHE, or ~/.cache/cmc-eval")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.features.store import stored_entries
    from cmc_eval.files.cache_root import cache_root
    from cmc_eval.results.report.summary import table_text
    from cmc_eval.results.sections import Table

    root = cache_root(args.cache_dir)
    entries = [entry for entry in stored_entries(root) if args.encoder in (None, entry.label.get("encoder"))]
    columns = ("encoder", "layer", "pooling", "size", "precision")
    rows = [[*(str(entry.label.get(key, "-")) for key in columns), f"{entry.size / 1e6:.1f}"] for entry in entries]
    if rows:
        print(table_text(Table([*columns, "MB"], sorted(rows))))
    if args.clear:
        for entry in entries:
            entry.remove()
    total = sum(entry.size for entry in entries) / 1e6
    print(f"{len(entries)} entries, {total:.1f} MB, {'removed from' if args.clear else 'in'} {root}")
