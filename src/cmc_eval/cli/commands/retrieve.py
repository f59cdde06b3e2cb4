"""Score CLIP, SigLIP or a like model on retrieval or zero-shot classification.

A dataset with captions gives recall at 1, 5 and 10, both ways. One with labels is classified from its class names.
"""

import argparse

from cmc_eval.cli.arguments import add_run_arguments, given_options, print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--split", metavar="NAME", help="the split to score (default: test, or else validation)")
    zero_shot = parser.add_argument_group("zero-shot classification")
    zero_shot.add_argument(
        "--templates", metavar="TEXT|FILE", help="one template, or a file with one per line (default: a photo of a {}.)"
    )
    zero_shot.add_argument("--class-names", metavar="FILE", help="a name per line, in label order, for the prompts")
    zero_shot.add_argument("--frames", type=int, metavar="N", help="frames averaged per video (default: 8)")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.tasks.retrieve import retrieve

    print_result(retrieve(**given_options(args)))
