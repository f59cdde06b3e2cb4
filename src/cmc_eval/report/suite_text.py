"""Writes a suite file: the one that makes a run or a suite again, or a benchmark."""

import dataclasses
import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import xxhash
import yaml

from cmc_eval.core.suite_spec import ListedDataset, ListedEncoder, SuiteSpec, Unnamed
from cmc_eval.core.typed_paths import TypedPath, without_variables
from cmc_eval.version import __version__

SUITE_FILE = "suite.yaml"
Subject = Literal["run", "suite"]
_FIRST_LINE = re.compile(r"# This makes the (run|suite) beside it again\. Checksum: ([0-9a-f]{16})")


def rerun_text(spec: SuiteSpec, folder: Path, subject: Subject) -> str:
    """Its first line has a checksum, by which any machine can tell that nobody has edited it."""
    body = f"# Written by cmc-eval {__version__}. To use it: cmc-eval suite THIS_FILE --out DIR\n"
    body += suite_text(spec, folder)
    return f"# This makes the {subject} beside it again. Checksum: {_checksum(body)}\n{body}"


def rerun_file(folder: Path, subject: Subject) -> Path:
    """Return `suite.yaml` in the folder; or, where that is the user's own, the first of its other names that is not."""
    other_names = (f"suite.{number}.yaml" for number in itertools.count(2))
    paths = (folder / name for name in itertools.chain([SUITE_FILE], other_names))
    return next(path for path in paths if not (path.exists() or path.is_symlink()) or is_rerun_file(path, subject))


def is_rerun_file(path: Path, subject: Subject) -> bool:
    """Return whether we wrote the file, and it is as we left it."""
    if not path.is_file():
        return False
    first_line, _, body = path.read_text(encoding="utf-8", errors="replace").partition("\n")
    match = _FIRST_LINE.fullmatch(first_line)
    return match is not None and match.groups() == (subject, _checksum(body))


def suite_text(spec: SuiteSpec, folder: Path) -> str:
    """Return the YAML of a file in `folder`, from which its paths start."""
    writer = _ValueWriter(folder)
    sections = {
        **(spec.benchmark._asdict() if spec.benchmark else {}),
        "encoders": [_encoder_entry(encoder) for encoder in spec.encoders],
        "tasks" if spec.benchmark else "datasets": [_dataset_entry(dataset) for dataset in spec.datasets],
        "options": spec.options,
    }
    # In ASCII, as the reader takes curly quotes and no-break spaces for a word processor's slips.
    text = yaml.safe_dump(writer.plain(sections), sort_keys=False, default_flow_style=None, width=120)
    comments = [f"# Set the variable {name}: it stands for what this file cannot name.\n" for name in writer.variables]
    return "".join(comments) + text


def _encoder_entry(encoder: ListedEncoder) -> dict[str, object]:
    return {"encoder": encoder.source, "name": encoder.name, **encoder.options, **dataclasses.asdict(encoder.pins)}


def _dataset_entry(dataset: ListedDataset) -> dict[str, object]:
    return {
        "name": dataset.name,
        "dataset": dataset.source,
        "copy": dataset.copy,
        **dataset.options,
        **dataclasses.asdict(dataset.pins),
        "published": [dataclasses.asdict(score) for score in dataset.published],
    }


class _ValueWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.variables: list[str] = []

    def plain(self, value: object, key: str = "") -> object:
        """Return the value in YAML's own types, without the entries that are empty."""
        if isinstance(value, Mapping):
            entries = {self.plain(name): self.plain(part, name) for name, part in value.items()}
            return {name: part for name, part in entries.items() if part not in (None, [], {})}
        if isinstance(value, list | tuple):
            return [self.plain(part, key) for part in value]
        if isinstance(value, TypedPath):
            return value.written_for(self.folder) or self.plain(Unnamed(f"{key}_{Path(value).name}"))
        if isinstance(value, Unnamed):
            name = re.sub(r"\W", "_", value.variable, flags=re.ASCII).upper()
            if name not in self.variables:
                self.variables.append(name)
            return f"${{{name}}}"
        if isinstance(value, str):
            return str(value) if key == "group_pattern" else without_variables(str(value))
        return value


def _checksum(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode(errors="replace"))
