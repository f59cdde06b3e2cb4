"""Score CLIP, SigLIP or a like model on retrieval or zero-shot classification.

A dataset with captions gives recall at 1, 5 and 10, both ways. One with labels is classified from its class names.
"""

import argparse

from cmc_eval.cli.arguments import add_run_arguments, given, print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, "retrieve")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.engine.entry import retrieve

    print_result(retrieve(**given(args)))
