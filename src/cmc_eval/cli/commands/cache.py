"""List the cache, clear it, or prune it to a size. Do not remove what a running job is reading."""

import argparse
from typing import TYPE_CHECKING

from cmc_eval.errors import InputError

if TYPE_CHECKING:
    from cmc_eval.features.inventory import CachedItem


def add_arguments(parser: argparse.ArgumentParser) -> None:
    removal = parser.add_mutually_exclusive_group()
    removal.add_argument("--clear", action="store_true", help="remove features and optical flow")
    removal.add_argument("--prune", type=float, metavar="GB", help="remove the longest unused of those, down to this")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--encoder", help="only this encoder's features")
    choice.add_argument("--all", action="store_true", help="remove from all that is listed, downloads too")
    parser.add_argument("--cache-dir", metavar="P", help="default: $CMC_EVAL_CACHE, or ~/.cache/cmc-eval")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.features.inventory import FEATURES, FLOW, cached_items, items_to_prune, remove_all_leftovers
    from cmc_eval.files.cache_root import cache_root

    if args.prune is not None and not args.prune >= 0:
        raise InputError(f"--prune must be a number of gigabytes from 0, got {args.prune}.")
    root = cache_root(args.cache_dir)
    removes = args.clear or args.prune is not None
    if removes:
        remove_all_leftovers(root)
    items = [item for item in cached_items(root) if args.encoder in (None, item.label.get("encoder"))]
    if removes and not args.all:
        items = [item for item in items if item.kind in (FEATURES, FLOW)]
    if args.prune is not None:
        items = items_to_prune(items, args.prune * 1e9)
    if items:
        print(_as_table(items))
    if removes:
        for item in items:
            item.remove()
    megabytes = sum(item.size for item in items) / 1e6
    print(f"{len(items)} entries, {megabytes:.1f} MB, {'removed from' if removes else 'in'} {root}")


def _as_table(items: "list[CachedItem]") -> str:
    from cmc_eval.core.sections import Table
    from cmc_eval.report.summary import table_text

    columns = ("layer", "pooling", "size", "precision")
    rows = []
    for item in items:
        owner = item.label.get("encoder") or item.label.get("name") or "-"
        settings = [str(item.label.get(column, "-")) for column in columns]
        rows.append([item.kind, owner, *settings, f"{item.size / 1e6:.1f}"])
    return table_text(Table(["kind", "of", *columns, "MB"], sorted(rows)))
