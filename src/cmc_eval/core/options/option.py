"""What a declaration says of an option, and the checks that follow from it."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import get_type_hints

from cmc_eval.errors import InputError, unknown_name


@dataclass(frozen=True)
class Option:
    """`kind` is int, float (above 0), bool, str, dict or Path (which must exist); with `many`, a list of that."""

    help: str
    metavar: str | None = None
    kind: type = str
    many: bool = False
    repeated: bool = False  # its flag may be given several times
    least: int = 1
    most: int = 2**31 - 1
    choices: Sequence[str] = ()
    default: object = None  # giving it is the same as leaving the option out

    def checked(self, name: str, value: object) -> object:
        if self.choices and value not in self.choices:
            raise unknown_name(name, str(value), self.choices)
        if self.kind is int:
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < self.least:
                floor = f" of at least {self.least}" * (self.least >= 0)
                raise InputError(f"{flag(name)} must be a whole number{floor}, got {value!r:.60}.")
            if int(value) > self.most:
                raise InputError(f"{flag(name)} must be at most {self.most:,}, got {int(value):,}.")
            return int(value)
        if self.kind is float and self.many:
            values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
            return sorted({_positive(name, each) for each in values or [None]})
        return _positive(name, value) if self.kind is float else value


@functools.cache
def declared(group: type) -> dict[str, Option]:
    """The options of a TypedDict whose every key is `Annotated` with one."""
    return {name: hint.__metadata__[0] for name, hint in get_type_hints(group, include_extras=True).items()}


def checked_options(values: Mapping[str, object], known: Mapping[str, Option]) -> dict[str, object]:
    """Those of `values` that are not at their defaults, as plain Python values."""
    for name in sorted(values.keys() - known.keys()):
        raise unknown_name("option", name, known)
    return {
        name: known[name].checked(name, value)
        for name, value in values.items()
        if value is not None and not (type(value) is type(known[name].default) and value == known[name].default)
    }


def refuse(options: Mapping[str, object], names: Iterable[str], reason: str) -> None:
    """An option that would do nothing is an error, so that nobody believes it was applied."""
    for name in names:
        if name in options:
            raise InputError(f"{flag(name)} does not apply {reason}. Leave it out.")


def flag(name: str) -> str:
    return "--test-set" if name == "test_sets" else "--" + name.replace("_", "-")  # given once for each


def _positive(name: str, value: object) -> float:
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"{flag(name)} must be a number above 0, got {value!r:.60}.")
    return number
