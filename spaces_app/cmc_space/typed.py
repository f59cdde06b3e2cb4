"""What a visitor types or pastes, as the files that `cmc-eval score` reads."""

import json
import re
from pathlib import Path

from cmc_eval import InputError
from cmc_space import limits
from cmc_space.archives import zipped

# What stands above a column that is pasted with its heading.
_HEADING = re.compile(
    r"(reference|label|target|id)s?|(label|class|image|text)_ids?|class(_name)?|y_true|true_(label|class)|"
    r"(ground_)?truth|gt|actual"
)
_AS_PYTHON_PRINTS = re.compile(r"(?:[\w.]+\()?(\[.*\])(?:,[^][]*)?\)?", re.DOTALL)


class Typed:
    def __init__(self, scratch: Path) -> None:
        self._folder = scratch

    def matrix(self, upload: str | None, text: str | None, name: str) -> Path | None:
        """The upload, or else the text: a row a line, or nested brackets as Python prints them."""
        if not _is_given(upload, text, name):
            return Path(upload) if upload else None
        rows = str(text).strip()
        if bracketed := _AS_PYTHON_PRINTS.fullmatch(rows):
            if re.search(r"\.\.\.|(\[\s*){3}", rows):
                raise InputError(f"The {name.replace('_', ' ')} must be one matrix, with nothing left out as “...”.")
            rows = "\n".join(
                " ".join(row.replace(",", " ").split()) for row in re.findall(r"\[([^][]*)\]", bracketed[1])
            )
        lines = [line.strip(" ") for line in rows.splitlines()]
        is_spaced = not re.search(r";|,(?![0-9])", rows) and ("," not in rows or " " in "".join(lines))
        if is_spaced and not all("\t" in line for line in lines if line):
            lines = ["\t".join(line.split()) for line in lines]
        if re.search(r"\.|[\t;].*,", "\n".join(lines[1:])) and re.match(r"0[\t,; ]+1(?![0-9.])", lines[0]):
            lines[0] = f"0e{lines[0]}"  # or the row 0, 1 above fractions would be taken for pandas' header
        return self._written(f"{name}.csv", "\n".join(lines) + "\n")

    def labels(self, upload: str | None, text: str | None, name: str) -> Path | None:
        """The upload, or else the text: classes or ids, as numbers or as names."""
        if not _is_given(upload, text, name):
            return Path(upload) if upload else None
        items = listed(text)
        if _HEADING.fullmatch(items[0].lower()) and items.count(items[0]) == 1:
            items = items[1:]
        are_numbers = all(re.fullmatch(r"-?[0-9]{1,15}(\.0*)?", item) for item in items)
        return self._written(f"{name}.json", json.dumps([int(float(item)) for item in items] if are_numbers else items))

    def names(self, text: str | None, name: str) -> Path | None:
        return self._written(f"{name}.txt", "\n".join(listed(text)) + "\n") if _is_given(None, text, name) else None

    def download(self) -> Path | None:
        """The files that were written, for the local command."""
        return zipped(self._folder / "typed", "typed.zip") if (self._folder / "typed").is_dir() else None

    def _written(self, name: str, text: str) -> Path:
        path = self._folder / "typed" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path


def listed(text: str | None) -> list[str]:
    """One a line or, on one line, with commas, semicolons, tabs or else spaces between them."""
    line = (text or "").strip()
    if bracketed := _AS_PYTHON_PRINTS.fullmatch(line):
        line = " ".join(re.sub(r"[][]", "", bracketed[1]).split())
    separator = next((mark for mark in "\n\t;," if mark in line), None)
    return [item for part in line.split(separator) if (item := part.strip().rstrip(",").strip("'\""))]


def whole_number(text: str | int | None, what: str) -> int | None:
    """From a text box, because an emptied number box sends 0, which is a label."""
    written = str("" if text is None else text).strip()
    if not re.fullmatch(r"(-?[0-9]{1,9})?", written):
        raise InputError(f"{what} must be a whole number, such as 255. Got {written!r:.40}.")
    return int(written) if written else None


def _is_given(upload: str | None, text: str | None, name: str) -> bool:
    limits.require_at_most(len(text or ""), limits.TYPED_CHARACTERS, "typed characters in a box")
    if upload and listed(text):
        raise InputError(f"The {name.replace('_', ' ')} are given as a file and typed too. Remove one of the two.")
    return bool(listed(text))
