"""The error raised for input that the user can fix, and the parts of its messages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input. The message names the file or argument, the cause and the fix."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name outside a known set, with the nearest match."""
    choices = list(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed}.")


@contextmanager
def explained(what: str, fix: str = "") -> Iterator[None]:
    """Turn whatever a library raises into "what: its cause. fix". Parsers raise a dozen types on damaged files."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{what}: {first_line(error)}. {fix}".rstrip()) from error


def first_line(error: BaseException) -> str:
    cause = str(getattr(error, "strerror", None) or error).strip() or type(error).__name__
    return cause.splitlines()[0][:300].rstrip(".:")


def some(names: Iterable[object], most: int = 3) -> str:
    """The first few of a list."""
    listed = [str(name) for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")
