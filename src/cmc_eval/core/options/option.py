"""What a declaration says of an option, and the checks that follow from it."""

import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import cast, get_type_hints

from cmc_eval.errors import InputError, unknown_name


@dataclass(frozen=True)
class Option:
    """`kind` is int, float (above 0), bool, str, dict or Path (which must exist); with `many`, a list of that."""

    help: str
    metavar: str | None = None
    kind: type = str
    many: bool = False
    repeated: bool = False  # its flag may be given several times
    is_signed: bool = False  # a float may then be 0 or less
    least: int = 1
    most: int = 2**31 - 1
    choices: Sequence[str] = ()
    default: object = None  # giving it is the same as leaving the option out

    def checked(self, name: str, value: object) -> object:
        """Return the value as a plain Python one, or refuse it."""
        if self.choices and value not in self.choices:
            raise unknown_name(name, str(value), self.choices)
        if self.kind is int:
            return self._checked_whole_number(name, value)
        if self.kind is dict and not self.repeated and isinstance(value, str):
            return parse_columns(value)
        if self.kind is not float:
            return value
        if self.is_signed:
            return _finite(name, value)
        if not self.many:
            return _positive(name, value)
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        numbers = list(cast(Iterable[object], value)) if is_list else [value]
        if not numbers:
            raise InputError(f"{flag(name)} must be a number above 0, or several; got none.")
        return sorted({_positive(name, number) for number in numbers})

    def _checked_whole_number(self, name: str, value: object) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < self.least:
            floor = f" of at least {self.least}" if self.least >= 0 else ""
            raise InputError(f"{flag(name)} must be a whole number{floor}, got {value!r:.60}.")
        if int(value) > self.most:
            raise InputError(f"{flag(name)} must be at most {self.most:,}, got {int(value):,}.")
        return int(value)

    def is_default(self, value: object) -> bool:
        return value is None or (type(value) is type(self.default) and value == self.default)


@functools.cache
def declared(group: type) -> dict[str, Option]:
    """Return the options of a TypedDict whose every key is `Annotated` with one."""
    return {name: hint.__metadata__[0] for name, hint in get_type_hints(group, include_extras=True).items()}


def checked_options(values: Mapping[str, object], known: Mapping[str, Option]) -> dict[str, object]:
    """Return the options that are not at their defaults, as plain Python values."""
    unknown = sorted(values.keys() - known.keys())
    if unknown:
        raise unknown_name("option", unknown[0], known)
    return {
        name: known[name].checked(name, value) for name, value in values.items() if not known[name].is_default(value)
    }


def refuse(options: Mapping[str, object], names: Iterable[str], reason: str) -> None:
    """An option that would do nothing is an error, so that nobody believes it was applied."""
    for name in names:
        if name in options:
            raise InputError(f"{flag(name)} does not apply {reason}. Leave it out.")


def parse_columns(text: str) -> dict[str, str | list[str]]:
    """Return the value of `columns` that is written as `label=breed,group=patient`. A role may come several times."""
    names_by_role: dict[str, list[str]] = {}
    for part in text.split(","):
        role, _, name = (word.strip() for word in part.partition("="))
        if not (role and name):
            raise InputError(f"--columns: expected ROLE=NAME, such as label=fine_label, got {text!r:.80}.")
        names_by_role.setdefault(role, []).append(name)
    return {role: names[0] if len(names) == 1 else names for role, names in names_by_role.items()}


def flag(name: str) -> str:
    return "--test-set" if name == "test_sets" else "--" + name.replace("_", "-")  # given once for each


def keyword_of(text: str) -> str:
    """Return the keyword for a flag, however it is spelt: `Image Size` and `--image-size` are `image_size`."""
    name = re.sub(r"[-\s]+", "_", text.lstrip("-").lower())
    return "test_sets" if name == "test_set" else name


def _positive(name: str, value: object) -> float:
    number = _number_or_nan(value)
    if not 0 < number < math.inf:
        raise InputError(f"{flag(name)} must be a number above 0, got {value!r:.60}.")
    return number


def _finite(name: str, value: object) -> float:
    number = _number_or_nan(value)
    if not math.isfinite(number):
        raise InputError(f"{flag(name)} must be a number, got {value!r:.60}.")
    return number


def _number_or_nan(value: object) -> float:
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return math.nan
