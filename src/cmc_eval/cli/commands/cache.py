"""List the cache, clear it, or prune it to a size. Do not remove what a running job is reading."""

import argparse

from cmc_eval.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    removal = parser.add_mutually_exclusive_group()
    removal.add_argument("--clear", action="store_true", help="remove features and optical flow")
    removal.add_argument("--prune", type=float, metavar="GB", help="remove the longest unused of those, down to this")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--encoder", help="only this encoder's features")
    choice.add_argument("--all", action="store_true", help="remove from all that is listed, downloads too")
    parser.add_argument("--cache-dir", metavar="P", help="default: $CMC_EVAL_CACHE, or ~/.cache/cmc-eval")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.core.sections import Table
    from cmc_eval.features.inventory import FEATURES, FLOW, beyond, kept_in, remove_all_leftovers
    from cmc_eval.files.cache_root import cache_root
    from cmc_eval.report.summary import table_text

    if args.prune is not None and not args.prune >= 0:
        raise InputError(f"--prune must be a number of gigabytes from 0, got {args.prune}.")
    root, removes = cache_root(args.cache_dir), args.clear or args.prune is not None
    if removes:
        remove_all_leftovers(root)
    entries = [each for each in kept_in(root) if args.encoder in (None, each.label.get("encoder"))]
    if removes and not args.all:
        entries = [each for each in entries if each.kind in (FEATURES, FLOW)]
    if args.prune is not None:
        entries = beyond(entries, args.prune * 1e9)
    columns = ("layer", "pooling", "size", "precision")
    rows = [
        [
            each.kind,
            each.label.get("encoder") or each.label.get("name") or "-",
            *(str(each.label.get(key, "-")) for key in columns),
            f"{each.size / 1e6:.1f}",
        ]
        for each in entries
    ]
    if rows:
        print(table_text(Table(["kind", "of", *columns, "MB"], sorted(rows))))
    for each in entries if removes else ():
        each.remove()
    total = sum(each.size for each in entries) / 1e6
    print(f"{len(entries)} entries, {total:.1f} MB, {'removed from' if removes else 'in'} {root}")
