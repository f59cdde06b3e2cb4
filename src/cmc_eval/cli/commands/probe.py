"""Score a frozen encoder on classes, tags, numbers, masks, depth or normals, or with no labels.

The dataset's columns tell the task. Everything is chosen on validation data, and the test split is scored once.
"""

import argparse

from cmc_eval.cli.arguments import add_run_arguments, given, print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, "probe")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.engine.entry import probe

    print_result(probe(**given(args)))
