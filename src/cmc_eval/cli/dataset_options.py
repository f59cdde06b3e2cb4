"""The options by which check-dataset and export-dataset name a dataset."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cmc_eval.loaders.source import Source


def add_dataset_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="stl10, ucf101, hmdb51, nyu_depth_v2, imagenet, digits, a folder or a Hub id")
    parser.add_argument("--config", metavar="NAME", help="such as fold0, split2 or 13classes")
    parser.add_argument("--data-dir", metavar="PATH", help="an official set's files; without it they are downloaded")
    parser.add_argument("--allow-partial", action="store_true", help="accept other than the official counts")
    parser.add_argument("--cache-dir", metavar="PATH", help="where downloads and unpacked archives are kept")


def source_from(args: argparse.Namespace) -> "Source":
    from cmc_eval.loaders.load import load_source

    return load_source(args.dataset, args.config, data_dir=args.data_dir, cache_dir=args.cache_dir)
