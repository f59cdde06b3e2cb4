"""Files that give images their captions or labels: CSV, TSV, JSON Lines, and JSON in COCO's or a plainer form."""

import ast
import json
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cmc_eval.errors import InputError, explained
from cmc_eval.files.listing import MEDIA_SUFFIXES, suffix
from cmc_eval.files.tables import column_key, read_table
from cmc_eval.files.text import read_text
from cmc_eval.loaders.roles import is_usual_name

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".json", ".jsonl"})
_FILE_COLUMNS = (  # the likeliest first
    *("file_name", "filename", "filepath", "file_path", "image_path", "path", "file", "image", "image_name"),
    *("image_file", "img", "video", "name", "image_id", "id"),
)
_HEADER_WORDS = (*_FILE_COLUMNS, "caption", "captions", "text", "label", "class")

Record = tuple[str, dict[str, Any]]  # where it stands in its file, and its fields


class Annotation(NamedTuple):
    where: str
    file: str
    captions: list[str] | None
    label: str | None
    split: str | None
    group: str | None


def read_annotations(path: Path) -> list[Annotation]:
    """Empty for a file that has no column of file names, or none of captions or labels."""
    records = list(_json_records(path) if suffix(path) in (".json", ".jsonl") else _table_records(path))
    keys = list(dict.fromkeys(key for _, fields in records for key in fields))
    files = [key for key in _FILE_COLUMNS if key in keys]
    captions = [key for key in keys if is_usual_name("captions", key)]
    labels = ["label"] if "label" in keys else [key for key in keys if is_usual_name("label", key)]
    if not files or not (captions or labels):
        return []
    if "caption" in path.name.lower() and captions:
        labels = []
    elif "label" in path.name.lower() and labels:
        captions = []
    if len(labels) + bool(captions) > 1:
        raise InputError(f"{path} has several targets: {', '.join([*labels, *captions])}. Keep one of those columns.")
    # Of several columns that could name the file, one whose values have a suffix.
    file = next((key for key in files if _is_media_name(records[0][1].get(key))), files[0])
    return [
        Annotation(
            where,
            _required(fields, file, where),
            [text for key in captions for text in _texts(fields.get(key), where)] if captions else None,
            _text(fields.get(labels[0]), where) if labels else None,
            _text(fields.get("split"), where),
            _text(fields.get("group"), where),
        )
        for where, fields in records
    ]


def _is_media_name(value: object) -> bool:
    return isinstance(value, str) and suffix(without_caption_number(value)) in MEDIA_SUFFIXES


def without_caption_number(name: str) -> str:
    """Flickr's lists write photo.jpg#0."""
    return re.sub(r"(\.\w+)#\d+$", r"\1", name)


def _text(value: object, where: str) -> str | None:
    if isinstance(value, dict | list):
        raise InputError(f"{where}: expected one name or number, got {value!r:.60}.")
    return None if value is None else str(value).strip() or None


def _required(fields: dict[str, Any], key: str, where: str) -> str:
    if (text := _text(fields.get(key), where)) is None:
        raise InputError(f"{where} has no {key}. Fill it in, or remove the row.")
    return text


def _texts(value: object, where: str) -> list[str]:
    if isinstance(value, str) and re.fullmatch(r"""\[\s*['"].*['"]\s*\]""", value.strip(), re.DOTALL):
        value = _written_list(value.strip())
    texts = [item.get("raw", item) if isinstance(item, dict) else item for item in _as_list(value)]
    return [text for item in texts if (text := _text(item, where))]


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _written_list(text: str) -> Any:
    """pandas writes a cell that holds a list as Python would."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _table_records(path: Path) -> Iterator[Record]:
    table = read_table(path, column_names=_HEADER_WORDS)
    header = table.header
    if header is None:
        named = [column for column, cell in enumerate(table.rows[0]) if _is_media_name(cell)]
        if len(named) != 1 or len(table.rows[0]) < 2:
            return
        target = "caption" if re.search("caption|token", path.name.lower()) else "label"
        if target not in path.name.lower().replace("token", "caption") or len(table.rows[0]) > 2:
            raise InputError(f"{path} has no header to tell its columns. Add one: image,caption or image,label.")
        header = ["image", target] if named == [0] else [target, "image"]
    keys = [column_key(name) for name in header]
    for line, cells in zip(table.lines, table.rows, strict=True):
        fields = defaultdict(list)
        for key, cell in zip(keys, cells, strict=True):
            fields[re.sub(r"\.\d+$", "", key)].append(cell)  # a repeated name; pandas numbers them caption.1
        yield f"{path}, line {line}", {key: each[0] if len(each) == 1 else each for key, each in fields.items()}


def _json_records(path: Path) -> Iterator[Record]:
    text = read_text(path)
    lines = [(number, line) for number, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()]
    if suffix(path) == ".jsonl" or (len(lines) > 1 and all(re.fullmatch(r"\{.*\}\s*", line) for _, line in lines)):
        entries = [(f"{path}, line {number}", _parse(line, f"{path}, line {number}")) for number, line in lines]
    else:
        document = _parse(text, str(path))
        entries = [(f"{path}, entry {number}", entry) for number, entry in enumerate(_entries(document, path), 1)]
    for where, entry in entries:
        if not isinstance(entry, dict):
            raise InputError(f'{where}: expected an object such as {{"file_name": ..., "caption": ...}}.')
        yield where, {column_key(key): value for key, value in entry.items()}


def _parse(text: str, where: str) -> Any:
    with explained(f"{where} is not valid JSON"):
        return json.loads(text, parse_constant=lambda name: None)  # pandas writes an empty cell as NaN


def _entries(document: object, path: Path) -> list[Any]:
    if not isinstance(document, dict):
        return _as_list(document)
    if "images" in document and "annotations" in document:
        return _coco_entries(document, path)
    if document and all(map(_is_media_name, document)):
        target = "label" if "label" in path.name.lower() else "captions"
        return [{"file_name": name, target: value} for name, value in document.items()]
    return _as_list(document.get("images", document))


def _coco_entries(document: dict[str, Any], path: Path) -> list[Any]:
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
