"""Probe many checkpoints, and choose one on validation.

Started again, it runs only the new or changed ones. After a failed checkpoint the others go on, and the exit code is 1.
"""

import argparse

from cmc_eval.cli.arguments import add_run_arguments, given


def add_arguments(parser: argparse.ArgumentParser) -> None:
    checkpoints = "checkpoint files, model folders, or a folder of them"
    parser.add_argument("--weights", required=True, nargs="+", action="extend", metavar="FILE", help=checkpoints)
    add_run_arguments(parser, "probe", without=["weights"])


def run(args: argparse.Namespace) -> int:
    from cmc_eval.core.runtime.processes import Processes
    from cmc_eval.suites.sweep import sweep

    summary = sweep(**given(args))
    if Processes.current().is_main:
        print(f"{summary}\n\nReport: {args.out / 'report.html'}" if summary.is_saved else summary)
    return 1 if summary.failures else 0
