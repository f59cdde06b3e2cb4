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
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
_PANDAS_FOOTER = re.compile(r"\s*(\[\d+ rows x \d+ columns\]|(Name: .*, )?(Length: \d+, )?dtype: \w+)\s*\Z")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf|nan", re.IGNORECASE)


class Typed:
    def __init__(self, scratch: Path) -> None:
        self._folder = scratch

    def matrix(self, upload: str | None, text: str | None, name: str) -> Path | None:
        """The upload, or else the text: a row a line, or nested brackets as Python prints them."""
        if not _is_given(upload, text, name):
            return Path(upload) if upload else None
        rows = _without_pandas_footer(str(text), name)
        if frame := _printed_frame(rows):
            return self._written(f"{name}.csv", "".join("\t".join(cells) + "\n" for cells in frame))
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

    def scores_or_classes(self, upload: str | None, text: str | None, true_classes: str | None) -> Path | None:
        """A flat list is a predicted class for each item, unless there is one item, whose scores it then is."""
        if _is_given(upload, text, "scores") and _is_list_of_classes(str(text)) and len(listed(true_classes)) != 1:
            return self.labels(None, text, "predicted_classes")
        return self.matrix(upload, text, "scores")

    def labels(self, upload: str | None, text: str | None, name: str) -> Path | None:
        """The upload, or else the text: classes or ids, as numbers or as names."""
        if not _is_given(upload, text, name):
            return Path(upload) if upload else None
        items = listed(_without_printed_index(_without_pandas_footer(str(text), name)))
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
        path = self._folder / "typed" / f"typed_{name}"  # so that no upload has the same name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path


def listed(text: str | None) -> list[str]:
    """One a line or, on one line, with commas, semicolons, tabs or else spaces between them."""
    line = (text or "").strip()
    if bracketed := _AS_PYTHON_PRINTS.fullmatch(line):
        line = " ".join(re.sub(r"[][]", "", bracketed[1]).split())
    if line and not _QUOTED.sub("", line).strip(",; \t\r\n"):  # each is quoted, and may hold spaces or commas
        return [single or double for single, double in _QUOTED.findall(line)] or [line]
    separator = next((mark for mark in "\n\t;," if mark in line), None)
    return [item for part in line.split(separator) if (item := part.strip().rstrip(",").strip("'\""))]


def whole_number(text: str | int | None, what: str) -> int | None:
    """From a text box, because an emptied number box sends 0, which is a label."""
    written = str("" if text is None else text).strip()
    if not re.fullmatch(r"(-?[0-9]{1,9})?", written):
        raise InputError(f"{what} must be a whole number, such as 255. Got {written!r:.40}.")
    return int(written) if written else None


def _is_list_of_classes(text: str) -> bool:
    """Whole numbers or names, in one pair of brackets or on one line."""
    bracketed = _AS_PYTHON_PRINTS.fullmatch(text.strip())
    is_flat = bracketed[1].count("[") == 1 if bracketed else len(text.strip().splitlines()) == 1
    return is_flat and all(item.isdecimal() or not _NUMBER.fullmatch(item) for item in listed(text))


def _without_pandas_footer(text: str, name: str) -> str:
    if re.search(r"(?<!\S)\.\.\.,?(?!\S)", text):
        raise InputError(
            f"The {name.replace('_', ' ')} have a part left out as “...”. Paste all of them, or give a file."
        )
    return _PANDAS_FOOTER.sub("", text).strip()


def _printed_frame(text: str) -> list[list[str]] | None:
    """Return the cells of a DataFrame as pandas prints it, whose header has no name for the index."""
    header, *rows = [line.split() for line in text.splitlines() if line.strip()] or [[]]
    if not rows or re.search(r"[][,;]", text) or any(len(row) != len(rows[0]) for row in rows):
        return None
    is_numbered = header == list(map(str, range(len(header))))
    is_header = is_numbered or not any(map(_NUMBER.fullmatch, header))
    spaced_names = re.split(r" {2,}", text.splitlines()[0])  # pandas puts two spaces between columns
    if len(header) >= len(rows[0]) and len(spaced_names) > 1:
        header = spaced_names
    index = [row[0] for row in rows]
    is_index = len(set(index)) == len(index) and all(cell.isdecimal() or not _NUMBER.fullmatch(cell) for cell in index)
    return [["", *header], *rows] if is_header and is_index and len(header) + 1 == len(rows[0]) else None


def _without_printed_index(text: str) -> str:
    """pandas prints a Series, or a frame of one column, with each row's number and two spaces or more before it."""
    lines = text.splitlines()
    rows = [re.fullmatch(r"\s*\d+ {2,}(\S.*)", line) for line in lines]
    if len(lines) > 1 and all(rows[1:]) and (rows[0] or len(lines[0].split()) == 1):
        return "\n".join(row[1] for row in rows if row)
    return text


def _is_given(upload: str | None, text: str | None, name: str) -> bool:
    limits.require_at_most(len(text or ""), limits.TYPED_CHARACTERS, "typed characters in a box")
    if upload and listed(text):
        raise InputError(f"The {name.replace('_', ' ')} are given as a file and typed too. Remove one of the two.")
    return bool(listed(text))
