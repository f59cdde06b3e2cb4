"""Tells the layout of a user's own folder."""

from pathlib import Path

from cmc_eval.loaders.layouts.annotated_folders import annotated_source
from cmc_eval.loaders.layouts.class_folders import class_folder_source
from cmc_eval.loaders.layouts.mask_folders import mask_folder_source
from cmc_eval.loaders.layouts.tree import Tree
from cmc_eval.loaders.source import CacheDir, Source


def folder_source(folder: Path, cache_dir: CacheDir = None) -> Source:
    tree = Tree(folder, cache_dir)
    return mask_folder_source(tree) or annotated_source(tree) or class_folder_source(tree)
