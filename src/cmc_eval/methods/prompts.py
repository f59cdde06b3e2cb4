"""The prompts of zero-shot classification: class names in words, set into templates."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from cmc_eval.core.options.groups import Lines
from cmc_eval.core.options.option import flag
from cmc_eval.errors import InputError, explained, some
from cmc_eval.files.listing import composed
from cmc_eval.files.text import read_lines, read_text

DEFAULT_TEMPLATE = "a photo of a {}."
_SLOT = re.compile(r"\{(c|label)?\}")  # CLIP_benchmark writes {c}
_JSON_START = re.compile(r'\s*[{\[]\s*"')
_WORDNET_ID = re.compile(r"n\d{8}")


def read_templates(given: Lines | None, dataset: str = "") -> list[str]:
    if given is None:
        return [DEFAULT_TEMPLATE]
    if isinstance(given, str) and _SLOT.search(given):
        given = _from_json(given, "templates", dataset) or [given]
    elif isinstance(given, str) and not os.path.exists(given):  # noqa: PTH110 - Path.exists raises on a long text
        raise InputError(f"--templates: {given!r:.80} is no file, and has no {{}} for the class name. Give either.")
    templates = read_entries(given, "templates", dataset)
    for template in templates:
        if not _SLOT.search(template):
            raise InputError(
                f"--templates: {template!r:.80} has no {{}} for the class name. Write it as {DEFAULT_TEMPLATE!r}."
            )
    return templates


def read_class_names(given: Lines | None, dataset_names: Sequence[str], dataset: str = "") -> list[str]:
    """Return the names that go into the prompts, in label order: those given, or the dataset's own as words."""
    if given is not None:
        names = read_entries(given, "class_names", dataset)
        order = _numbered_order(dataset_names)
        if len(names) != len(dataset_names):
            raise InputError(
                f"--class-names has {len(names)} names, but the dataset has {len(dataset_names)} classes. Give one for "
                f"each, in this order: {some((dataset_names[label] for label in order), 5)}."
            )
        if names != list(dataset_names):
            names = [names[order.index(label)] for label in range(len(names))]
        for label, (name, dataset_name) in enumerate(zip(names, dataset_names, strict=True)):
            if name != dataset_name and sorted(names) == sorted(dataset_names):
                raise InputError(
                    f"--class-names has the dataset's names in another order: class {label} is {dataset_name!r}, not "
                    f"{name!r}. List them in label order, or leave the option out."
                )
        return names
    if all(map(_WORDNET_ID.fullmatch, dataset_names)):
        raise InputError(
            f"The classes are named by WordNet ids, such as {dataset_names[0]}, which a text tower cannot read. "
            "Give --class-names, or use --dataset imagenet with --data-dir."
        )
    return [_as_words(name) for name in dataset_names]


def prompts_for(names: Sequence[str], templates: Sequence[str]) -> list[str]:
    """Return every template for the first class, then for the second, and so on."""
    return [name.join(_SLOT.split(template)[::2]) for name in names for template in templates]


def _numbered_order(names: Sequence[str]) -> list[int]:
    """Return the labels in a list's order. Folders 0, 1, 10, 2 are labelled in that order, and listed by number."""
    labels = list(range(len(names)))
    matches = [match for name in names if (match := re.fullmatch(r"(\D*)(\d+)", name))]
    prefixes = {match[1] for match in matches}
    if len(matches) < len(names) or len(prefixes) > 1 or list(names) != sorted(names):
        return labels
    return sorted(labels, key=lambda label: int(matches[label][2]))


def _as_words(name: str) -> str:
    """brush_hair is "brush hair", ApplyEyeMakeup "Apply Eye Makeup", and SUN's /c/church/outdoor "church outdoor"."""
    if re.match(r"/[a-z]/.", name):
        name = name[3:].replace("/", " ")
    if re.fullmatch(r"([A-Z][a-z]+)+", name):
        return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return name.replace("_", " ")


def _from_json(text: str, option: str, dataset: str) -> Any:
    """Return the list in a JSON text, which CLIP_benchmark keeps under its dataset's name; or None for other text."""
    if not _JSON_START.match(text):
        return None
    with explained(f"{flag(option)} begins as JSON and cannot be read"):
        content = json.loads(text)
    if isinstance(content, list):
        return content
    keys = [key for key in content if len(content) == 1 or key == dataset.rpartition("/")[2].removeprefix("wds_")]
    if not keys:
        raise InputError(f"{flag(option)} has lists for {some(content)}, and none for {dataset}. Keep only one.")
    return content[keys[0]]


def read_entries(given: Lines, option: str, dataset: str = "") -> list[str]:
    """Return the texts of a list, or of a file of lines or of JSON."""
    if isinstance(given, str | os.PathLike):
        given = _from_json(read_text(given), option, dataset) or read_lines(given)
    entries = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if not entries or not all(isinstance(entry, str) and entry.strip() for entry in entries):
        raise InputError(f"{flag(option)}: expected a list of texts or a file with one per line, got {given!r:.60}.")
    return [" ".join(composed(entry).split()) for entry in entries]
