"""Flags, made from the options' declarations. One that is left out is not passed on, so its default has one home."""

import argparse
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from cmc_eval.core.options.groups import Columns, DatasetOptions
from cmc_eval.core.options.option import Option, checked_options, declared, flag, parse_columns
from cmc_eval.engine.run_options import option_groups
from cmc_eval.errors import InputError

if TYPE_CHECKING:
    from cmc_eval.report.result import Result

ENCODER_HELP = (
    "a Hub id, a timm name, open_clip:NAME/TAG or a folder; random:NAME for random weights; precomputed; or a plugin"
)
DATASET_HELP = "stl10, ucf101, hmdb51, nyu_depth_v2, imagenet, digits, a folder, a table, a Hub id or a plugin"


def add_run_arguments(parser: argparse.ArgumentParser, command: str, without: Collection[str] = ()) -> None:
    parser.add_argument("--encoder", required=True, help=ENCODER_HELP)
    parser.add_argument("--dataset", required=True, help=DATASET_HELP)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="where the record and the report go")
    for group, options in option_groups(command).items():
        add_group(parser, group, {name: option for name, option in options.items() if name not in without})


def add_group(parser: argparse.ArgumentParser, group: type, options: Mapping[str, Option] | None = None) -> None:
    add_options(parser.add_argument_group(group.__doc__), options or declared(group))


def add_options(
    flags: argparse._ArgumentGroup, options: Mapping[str, Option], shown: Collection[str] | None = None
) -> None:
    for name, option in options.items():
        help_text = option.help.replace("%", "%%")  # argparse reads it as a format
        if shown is not None and name not in shown:
            help_text = argparse.SUPPRESS
        flags.add_argument(flag(name), dest=name, help=help_text, **_parsing_of(option))


def add_copies_argument(parser: argparse.ArgumentParser) -> None:
    help_text = "a local copy of a task's data, which must be what the file fixes"
    parser.add_argument("--data", action=_CollectNamed, metavar="TASK=PATH", help=help_text)


def _parsing_of(option: Option) -> dict[str, Any]:
    """Return the arguments of `add_argument` that read this option's values."""
    if option.kind is bool:
        return {"action": "store_true", "default": None}
    if option.kind is dict and option.repeated:
        return {"action": _CollectNamed, "metavar": option.metavar}
    action = "store"
    if option.repeated:
        action = "extend" if option.many else "append"
    readers: dict[type, Callable[[str], object]] = {int: int, float: float, dict: _read_columns}
    reader = _comma_list if option.many else readers.get(option.kind, str)
    return {"action": action, "type": reader, "choices": option.choices or None, "metavar": option.metavar}


def add_paper_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--paper", action="store_true", help="encoders as rows and datasets as columns, for a paper")
    parser.add_argument("--intervals", action="store_true", help="the same, with each score's 95%% interval")


def given(args: argparse.Namespace, group: type | None = None) -> dict[str, Any]:
    """Return all the flags that were given, or those of one group."""
    names = declared(group) if group else vars(args).keys() - {"run_command"}
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def dataset_options(args: argparse.Namespace) -> DatasetOptions:
    return cast(DatasetOptions, checked_options(given(args, DatasetOptions), declared(DatasetOptions)))


def print_result(result: "Result") -> None:
    from cmc_eval.core.runtime.processes import Processes

    if Processes.current().is_main and result.folder:
        print(f"{result}\n\nReport: {result.folder / 'report.html'}")


class _CollectNamed(argparse.Action):
    """Gathers NAME=VALUE into a dict."""

    def __call__(self, parser: object, namespace: argparse.Namespace, text: object, option: str | None = None) -> None:
        name, _, value = str(text).partition("=")
        known = getattr(namespace, self.dest) or {}
        if not (name and value) or name in known:
            raise argparse.ArgumentError(self, f"expected {self.metavar}, with a new name each time; got {text!r}")
        setattr(namespace, self.dest, known | {name: value})


def _comma_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _read_columns(text: str) -> Columns:
    try:
        return parse_columns(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix("--columns: ")) from None
