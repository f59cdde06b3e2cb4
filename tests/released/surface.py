"""The public interface as plain values. `surface.json` holds that of the first release."""

import argparse
import inspect

import cmc_eval
from cmc_eval.cli.main import build_parser


def parameters(function):
    found = inspect.signature(function).parameters.values()
    plain = (str, int, float, bool, tuple, type(None))
    return [
        [
            each.name,
            each.kind.name,
            repr(each.default) if isinstance(each.default, plain) else each.default is each.empty,
        ]
        for each in found
    ]


def signatures():
    """Each public function and class, and each public method that our own classes define."""
    found = {}
    for name in cmc_eval.__all__:
        value = getattr(cmc_eval, name)
        found[name] = [] if name == "InputError" else parameters(value)
        owners = [each for each in getattr(value, "__mro__", ()) if each.__module__.startswith("cmc_eval")]
        for member in sorted({member for owner in owners for member in vars(owner) if member[0] != "_"}):
            attribute = getattr(value, member)
            if inspect.isroutine(attribute) or isinstance(attribute, property):
                found[f"{name}.{member}"] = [] if isinstance(attribute, property) else parameters(attribute)
    return found


def flags():
    """By command and argument: the number of its values, whether it is required, and its choices."""
    [commands] = [each for each in build_parser()._actions if isinstance(each, argparse._SubParsersAction)]
    return {
        command: {
            (each.option_strings or [each.dest])[-1]: [each.nargs, each.required, sorted(each.choices or [])]
            for each in parser._actions
        }
        for command, parser in commands.choices.items()
    }
