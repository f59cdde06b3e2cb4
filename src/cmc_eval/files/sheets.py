"""A table, a list or a JSON file about images or videos, as named columns."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cmc_eval.errors import InputError
from cmc_eval.files.column_names import column_key
from cmc_eval.files.json_text import read_json
from cmc_eval.files.listing import MEDIA_SUFFIXES, is_media_name, suffix
from cmc_eval.files.tables import read_table

SHEET_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".json", ".jsonl", ".token", ".lst", ".list"})
_FILE_AND_MORE = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, MEDIA_SUFFIXES))})(?:#\d+)?)\s+(\S.*)", re.IGNORECASE)
_SPLIT_NAME = re.compile(r"(train|val|valid|validation|dev|test)(ing)?", re.IGNORECASE)
_REPEAT_NUMBER = re.compile(r"(?<=[a-z])\.\d+$")  # pandas names a second `caption` column `caption.1`


@dataclass(frozen=True)
class Sheet:
    path: str
    columns: dict[str, list[Any]]  # by `column_key`; with no header, by position: "0", "1"
    place: Callable[[int], str]  # names a row, for messages
    has_header: bool = True
    titles: dict[str, str] = field(default_factory=dict)  # the columns' names as they are written

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def title(self, key: str) -> str:
        return self.titles.get(key, key)

    def texts(self, key: str) -> list[str]:
        """Return one name or number for each row, and "" where there is none."""
        texts = []
        for row, cell in enumerate(self.columns[key]):
            if isinstance(cell, dict | list):
                raise InputError(f"{self.place(row)}: expected one name or number as {key}, got {cell!r:.60}.")
            texts.append("" if cell is None else str(cell).strip())
        return texts


def read_sheet(path: str, header_words: Collection[str]) -> Sheet:
    """Return the file's columns. In a table of text, a row with one of `header_words` is the header."""
    if suffix(path) in (".json", ".jsonl"):
        return _read_json_sheet(path)
    return _read_text_sheet(path, header_words)


def _read_text_sheet(path: str, header_words: Collection[str]) -> Sheet:
    table = read_table(path, column_names=header_words)
    lines = table.lines

    def place(row: int) -> str:
        return f"{path}, line {lines[row]}"

    header = table.header
    rows = table.rows
    if len(rows[0]) == 1:
        rows = _split_after_file_names(rows, place)
        if header is not None and len(rows[0]) > 1:
            words = header[0].split()
            header = words if len(words) == len(rows[0]) else None
    titles = {column_key(name): name for name in header or ()}
    return Sheet(path, _as_columns(header, rows), place, header is not None, titles)


def _as_columns(header: list[str] | None, rows: list[list[str]]) -> dict[str, list[Any]]:
    """Return the cells by column. Columns that share a name become one, with a list in each row."""
    namesakes = defaultdict(list)
    for position, cells in enumerate(zip(*rows, strict=True)):
        key = _REPEAT_NUMBER.sub("", column_key(header[position])) if header else str(position)
        if key or any(cells):  # not a spreadsheet's empty margin
            namesakes[key].append(cells)
    columns: dict[str, list[Any]] = {}
    for key, parts in namesakes.items():
        if len(parts) == 1:
            columns[key] = list(parts[0])
        else:
            columns[key] = [list(row) for row in zip(*parts, strict=True)]
    return columns


def _split_after_file_names(rows: list[list[str]], place: Callable[[int], str]) -> list[list[str]]:
    """Lists often have only a space between a file, whose name may hold spaces too, and its label."""
    matches = [_FILE_AND_MORE.fullmatch(cell) for [cell] in rows]
    if not any(matches):
        rows_of_words = [cell.split() for [cell] in rows]
        has_labels = all(len(words) == 2 and words[1].lstrip("-").isdecimal() for words in rows_of_words)
        return rows_of_words if has_labels else rows
    split_rows = []
    for row, match in enumerate(matches):
        if match is None:
            raise InputError(f"{place(row)}: expected a file's name and its label, as on the other lines.")
        split_rows.append(list(match.groups()))
    return split_rows


def _read_json_sheet(path: str) -> Sheet:
    content, lines = read_json(path, parse_constant=lambda name: None)  # pandas writes an empty cell as NaN
    entries = content if lines is not None else _entries_of(content, path)

    def place(row: int) -> str:
        return f"{path}, entry {row + 1}" if lines is None else f"{path}, line {lines[row]}"

    records = [_as_record(entry, place(row)) for row, entry in enumerate(entries)]
    keys = dict.fromkeys(key for record in records for key in record)
    columns = {key: [record.get(key) for record in records] for key in keys}
    return Sheet(path, columns, place)


def _as_record(entry: object, where: str) -> dict[str, Any]:
    if isinstance(entry, dict):
        return {column_key(key): value for key, value in entry.items()}
    if isinstance(entry, str | int):
        return {"file_name": entry}
    if isinstance(entry, list) and len(entry) in (2, 3):  # a file, its class's number and perhaps its name
        return {"file_name": entry[0], "label": entry[-1]}
    raise InputError(f'{where}: expected an object such as {{"file_name": ..., "caption": ...}}.')


def _entries_of(document: object, path: str) -> list[Any]:
    """Return an entry for each row of a JSON document, whichever way it is arranged."""
    if isinstance(document, dict):
        if "images" in document and "annotations" in document:
            return _coco_entries(document, path)
        if document and all(map(is_media_name, document)):
            return _entries_keyed_by_file(document, path)
        if "images" in document:
            document = document["images"]
        elif column := _column_named_by_keys(document):
            return _entries_of_lists(document, column, path)
    return document if isinstance(document, list) else [document]


def _entries_keyed_by_file(document: dict[str, Any], path: str) -> list[dict[str, Any]]:
    """Return the rows of {"a.jpg": value, ...}."""
    if all(isinstance(value, str) and _SPLIT_NAME.fullmatch(value) for value in document.values()):
        column = "split"
    elif "label" in Path(path).name.lower():
        column = "label"
    else:
        column = "captions"
    return [{"file_name": name, column: value} for name, value in document.items()]


def _column_named_by_keys(document: dict[str, Any]) -> str | None:
    """Return "split" for {"train": [...], ...}, "label" for {"cat": ["cat/1.jpg", ...], ...}, and otherwise None."""
    lists = document.values()
    if not lists or not all(isinstance(value, list) for value in lists):
        return None
    if all(map(_SPLIT_NAME.fullmatch, document)):
        return "split"
    if all(isinstance(entry, str) and "/" in entry for entries in lists for entry in entries):
        return "label"
    return None


def _entries_of_lists(document: dict[str, Sequence[Any]], column: str, path: str) -> list[dict[str, Any]]:
    records = []
    for name, entries in document.items():
        records += [_as_record(entry, path) | {column: name} for entry in entries]
    return records


def _coco_entries(document: dict[str, Any], path: str) -> list[Any]:
    try:
        names = {image["id"]: image["file_name"] for image in document["images"]}
        if len(names) != len(document["images"]):
            raise InputError(f"{path} gives two images the same id. Make the ids distinct.")
        captioned = [entry for entry in document["annotations"] if "caption" in entry]
        return [{"file_name": names[entry["image_id"]], "caption": entry["caption"]} for entry in captioned]
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not COCO JSON ({error!r:.60}): each image needs an id and a file_name, "
            "and each annotation a caption and the image_id of one of the images."
        ) from None
