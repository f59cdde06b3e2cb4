"""Run a benchmark, or every encoder of a YAML file on every dataset, and compare the runs.

Finished runs are skipped, so the same command resumes. After a failed run the others go on, and the exit code is 1.
"""

import argparse
from pathlib import Path

from cmc_eval.cli.arguments import ENCODER_HELP, add_copies_argument, add_options, add_paper_arguments
from cmc_eval.core.suite_spec import FREE_OPTIONS
from cmc_eval.engine.run_options import known_options
from cmc_eval.errors import InputError

_OPTIONS = known_options()
del _OPTIONS["config"]  # the name of this command's first argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", metavar="NAME_OR_FILE", help="mieb, cmc, an installed suite or a file")
    parser.add_argument("--encoder", action="append", help=f"{ENCODER_HELP}; once for each, in place of the file's")
    parser.add_argument("--out", type=Path, metavar="DIR", help="each run goes to DIR/DATASET/ENCODER")
    parser.add_argument("--only", metavar="TASK,...", action="append", help="some of its tasks or datasets")
    add_copies_argument(parser)
    parser.add_argument("--list", action="store_true", help="show the benchmarks, or the tasks of one, and stop")
    parser.add_argument("--dry-run", action="store_true", help="load each encoder and dataset, list the runs, and stop")
    add_paper_arguments(parser)
    # The others are parsed too, so that their refusal can say why.
    add_options(parser.add_argument_group("encoder and machine"), _OPTIONS, shown=FREE_OPTIONS)


def run(args: argparse.Namespace) -> int:
    if args.list:
        from cmc_eval.suites.listing import list_suites, list_tasks

        print(list_tasks(args.config) if args.config else list_suites())
        return 0
    if args.config is None or args.out is None:
        raise InputError("Give a benchmark's name or a suite file, and --out. `cmc-eval suite --list` shows the names.")

    from cmc_eval.core.runtime.processes import Processes
    from cmc_eval.suites.suite import prepare_suite

    options = {name: getattr(args, name) for name in _OPTIONS if getattr(args, name) is not None}
    only = ",".join(args.only) if args.only else None
    runner = prepare_suite(args.config, args.encoder, args.out, only, args.data or {}, options)
    if args.dry_run:
        text = runner.describe()
    else:
        result = runner.run(intervals=args.intervals)
        shows_table = result.table is not None and (args.paper or args.intervals)
        text = f"{result.table}\n\n{result.conclusion}" if shows_table else str(result)
    if Processes.current().is_main:
        print(text)
    return 1 if runner.failures else 0
