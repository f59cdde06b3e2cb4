"""The public interface as plain values. `surface.json` holds what the released manual shows of it."""

import argparse
import inspect
from operator import attrgetter

import cmc_eval
from cmc_eval.cli.main import build_parser


def parameters(name):
    """Of a public function, class or method: each one's name, its kind, and its default or whether it needs a value."""
    value = attrgetter(name)(cmc_eval)
    if name == "InputError" or not callable(value):
        return []
    plain = (str, int, float, bool, tuple, type(None))
    described = []
    for parameter in inspect.signature(value).parameters.values():
        default = parameter.default
        described.append(
            [
                parameter.name,
                parameter.kind.name,
                repr(default) if isinstance(default, plain) else default is parameter.empty,
            ]
        )
    return described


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
