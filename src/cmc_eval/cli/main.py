"""Parses the command line, runs a subcommand and turns bad input into exit code 2."""

import argparse
import gc
import importlib
import logging
import pkgutil
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from cmc_eval.cli import commands
from cmc_eval.errors import InputError
from cmc_eval.version import __version__

_BAD_INPUT = 2
_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cmc-eval", description="How good are a frozen vision encoder's features?")
    parser.add_argument("--version", action="version", version=f"cmc-eval {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        description = module.__doc__ or ""
        # No abbreviated flags: a flag added later would make a user's abbreviation ambiguous.
        subparser = subparsers.add_parser(
            found.name.replace("_", "-"),
            help=description.partition("\n")[0],
            description=description,
            allow_abbrev=False,
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run)
    return parser


class _EachFindingOnce(logging.Filter):
    """A suite reads a dataset several times, and would say the same of it each time."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name != "cmc_eval.findings":
            return True
        is_new = record.getMessage() not in self._said
        self._said.add(record.getMessage())
        return is_new


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(_with_negative_lists_joined(sys.argv[1:] if argv is None else argv))
    logger = logging.getLogger("cmc_eval")
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(_EachFindingOnce())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        return args.run_command(args) or 0
    except (InputError, OSError) as error:
        print(f"cmc-eval: error: {error}", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        print("cmc-eval: interrupted", file=sys.stderr)
        return _INTERRUPTED
    finally:
        logger.removeHandler(handler)


def run_as_program() -> NoReturn:
    """Run `main` in a process of its own, where the garbage collector may be set to suit it.

    Our libraries make a million objects that live to the end. Searching those for cycles, again and again while they
    are imported and once more at exit, would take a third of a short run.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    exit_code = main()
    gc.freeze()
    sys.exit(exit_code)


def _with_negative_lists_joined(words: Sequence[str]) -> list[str]:
    """argparse takes the -1000,400 of `--value-range -1000,400` for a flag, unless = joins the two."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1].startswith("--") and re.fullmatch(r"-\.?\d\S*,.*", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
