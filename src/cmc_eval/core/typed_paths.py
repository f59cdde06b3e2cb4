"""Paths that remember what the user typed, so that a file which we write tells no more of their machine than that."""

import os
from pathlib import Path
from typing import Self

RANDOM = "random:"  # before an encoder's name or path
WORKING_DIRECTORY = "PWD"


class TypedPath(str):
    """An absolute path, perhaps after `random:`."""

    as_typed: str | None  # where that does not depend on a starting folder; as a suite file would hold it
    typed_names: frozenset[str]  # the folders and files that the user named on the way to it

    @classmethod
    def of(cls, absolute: str, as_typed: str | None, typed_names: frozenset[str]) -> Self:
        path = cls(absolute)
        path.as_typed = as_typed
        path.typed_names = typed_names
        return path

    @classmethod
    def from_argument(cls, given: str | os.PathLike[str]) -> "TypedPath":
        """Return a path that starts from the working directory."""
        if isinstance(given, TypedPath):
            return given
        typed = Path(given)
        is_anchored = typed.is_absolute() or str(typed).startswith("~")
        as_typed = without_variables(typed.as_posix()) if is_anchored else None
        return cls.of(str(typed.expanduser().absolute()), as_typed, frozenset(typed.parts))

    def with_random_weights(self) -> "TypedPath":
        return TypedPath.of(RANDOM + self, self.as_typed, self.typed_names)

    def written_for(self, folder: Path) -> str | None:
        """Return it for a suite file in `folder`, or None if every way there has a name that was never typed."""
        prefix = RANDOM if self.startswith(RANDOM) else ""
        if self.as_typed is not None:
            return prefix + self.as_typed
        target = Path(self.removeprefix(RANDOM))
        for start, start_as_written in ((folder, "."), (Path.cwd(), f"${{{WORKING_DIRECTORY}}}")):
            way = _way_from(start, target)
            if way is not None and set(way.parts) <= self.typed_names | {".."}:
                written = f"{start_as_written}/{without_variables(way.as_posix())}"
                return prefix + (written.removeprefix("./") if written.startswith("./..") else written)
        return None


def without_variables(text: str) -> str:
    """Return the text so that a suite file reads no ${NAME} in it."""
    return text.replace("${", "$${")


def _way_from(start: Path, target: Path) -> Path | None:
    """Return the relative path, unless it leads elsewhere: `..` does not come back through a link."""
    for end in (target, target.parent.resolve() / target.name):
        try:
            way = Path(os.path.relpath(end, start.resolve()))
        except ValueError:  # another drive
            return None
        if (start.resolve() / way).resolve() == target.resolve():
            return way
    return None
