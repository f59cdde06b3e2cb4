"""The error raised for input that the user can fix."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the file or argument, the cause and the fix."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name outside a known set, with the nearest match."""
    choices = list(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed}.")
