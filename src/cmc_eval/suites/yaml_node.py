"""A suite file's YAML as people save it.

Values stay text until their option says what they are, so `1e-3`, `no` and `010` mean what they look like.
"""

import contextlib
import logging
import os
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import yaml

from cmc_eval.core.options.option import keyword_of
from cmc_eval.core.typed_paths import WORKING_DIRECTORY
from cmc_eval.errors import InputError, first_line
from cmc_eval.files.text import read_text

logger = logging.getLogger(__name__)

# A word processor's quotes around a whole value. Inside one, as in a folder's name, they are only letters.
_CURLY = re.compile(r"(^ *|[-:] +|[,\[{] *)[\u201c\u2018](.*?)[\u201d\u2019](?= *([,:\]}#]|\r|$))", re.MULTILINE)
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_MOST_MERGES = 8


@dataclass(frozen=True)
class Node:
    """A part of the file, which knows its line."""

    file: Path
    raw: yaml.Node
    typed_names: frozenset[str] = frozenset()  # the folders in the file's path, if the user typed that

    @classmethod
    def read(cls, file: Path, keys: Container[str] = (), typed_names: frozenset[str] = frozenset()) -> Self:
        """A line of text on top is a title, unless it is one of `keys` and a value, with no colon."""
        text = read_text(file).replace("\N{NO-BREAK SPACE}", " ")
        lines = _CURLY.sub(_with_straight_quotes, text).splitlines()
        _blank_titles(lines, file, keys)
        try:
            root = _compose("\n".join("" if line.startswith("```") else line for line in lines))
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
            mark = getattr(error, "problem_mark", None)
            where = f"{file}, line {mark.line + 1}" if mark else file
            cause = getattr(error, "problem", None) or first_line(error)
            raise InputError(
                f"{where} is not valid YAML: {cause}. Check the indentation, and put odd values in 'single quotes'."
            ) from None
        if root is None:
            raise InputError(f"{file} is empty. It needs a list of encoders and a list of datasets.")
        return cls(file, root, typed_names)

    def error(self, message: object) -> InputError:
        return InputError(f"{self.file}, line {self.raw.start_mark.line + 1}: {message}")

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Give this line to whatever the block refuses."""
        try:
            yield
        except InputError as error:
            raise self.error(error) from None

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.raw, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.raw, yaml.SequenceNode)

    @property
    def is_empty(self) -> bool:
        return self.raw.tag.endswith(":null")

    def mapping(self, merges: int = 0, *, of_names: bool = False) -> dict[str, "Node"]:
        """Return its values by key, each spelt as its keyword in Python.

        With `of_names`, the keys are the user's own names, and stay as they are.
        """
        if not self.is_mapping or merges > _MOST_MERGES:
            raise self.error("expected lines of `key: value`, with a space after the colon.")
        by_key: dict[str, Node] = {}
        for raw_key, value in self.raw.value:
            key = replace(self, raw=raw_key)
            name = key.text() if of_names else keyword_of(key.text())
            if name in by_key:
                raise key.error(f"{name!r} is given twice. Keep one.")
            by_key[name] = replace(self, raw=value)
        if "<<" in by_key:
            for merged in by_key.pop("<<").items():
                by_key = merged.mapping(merges + 1, of_names=of_names) | by_key
        return by_key

    def name_and_value(self) -> tuple[str, "Node"]:
        """Return the two sides of `NAME=VALUE`. Any ${NAME} in the value stays as it was typed."""
        name, _, value = self.raw.value.partition("=") if isinstance(self.raw, yaml.ScalarNode) else ("", "", "")
        if not name.strip() or not value.strip():
            raise self.error("expected NAME=VALUE.")
        return name.strip(), replace(self, raw=yaml.ScalarNode("str", value, self.raw.start_mark, self.raw.end_mark))

    def items(self, separators: str = ",;") -> list["Node"]:
        """Return a list's items, the parts of `a, b`, or this one mapping."""
        if self.is_list:
            nodes = [replace(self, raw=raw) for raw in self.raw.value]
            return [node for node in nodes if not node.is_empty]
        if self.is_mapping:
            return [self]
        parts = [] if self.is_empty else filter(str.strip, re.split(f"[{separators}]", self.raw.value))
        marks = (self.raw.start_mark, self.raw.end_mark)
        return [replace(self, raw=yaml.ScalarNode("str", part, *marks)) for part in parts]

    def text(self) -> str:
        """Return its text, with each ${NAME} replaced from the environment. $${ stands for ${ itself."""
        if not isinstance(self.raw, yaml.ScalarNode) or not self.raw.value.strip():
            raise self.error("expected one value.")
        if re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", self.raw.value.strip()):
            raise self.error(f"{self.raw.value!a:.60} holds a control character. Put Windows paths in 'single quotes'.")
        return re.sub(r"\$\$\{|\$\{(\w+)\}", self._variable, self.raw.value.strip())

    def verbatim(self) -> str:
        """Return its text with its outer spaces, and nothing replaced."""
        if not isinstance(self.raw, yaml.ScalarNode) or not self.raw.value.isprintable():
            raise self.error("expected one line of text. Put it in 'single quotes'.")
        return str(self.raw.value)

    def whole_number(self) -> int:
        text = self.text()
        if not re.fullmatch(r"[-+]?[0-9]{1,18}", text):
            raise self.error(f"expected a whole number, got {text!r:.60}.")
        return int(text)

    def number(self) -> float:
        text = self.text()
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            raise self.error(f"{text} could be {text.replace(',', '.')} or {text.replace(',', '')}. Write one of them.")
        try:
            return float(text.replace(",", "."))
        except ValueError:
            raise self.error(f"expected a number, got {text!r:.60}.") from None

    def numbers(self) -> list[float]:
        written = self.raw.value if isinstance(self.raw, yaml.ScalarNode) else ""
        if ";" not in written and "." not in written and re.search(r"\d,\d", written):
            raise self.error(f"the commas in {written!r:.60} could be decimal. Write a list such as [0.1, 0.3].")
        return [item.number() for item in self.items(";" if ";" in written else ",")]

    def truth(self) -> bool:
        text = self.text()
        if text.lower() not in _TRUTHS:
            raise self.error(f"expected true or false, got {text!r:.60}.")
        return _TRUTHS[text.lower()]

    def _variable(self, match: re.Match[str]) -> str:
        if match[1] is None:
            return "${"
        if match[1] == WORKING_DIRECTORY:  # which only a shell keeps up to date
            return str(Path.cwd())
        if not os.environ.get(match[1]):
            raise self.error(f"the environment variable {match[1]} is not set. Set it, or write its value here.")
        return os.environ[match[1]]


def _with_straight_quotes(match: re.Match[str]) -> str:
    escaped = match[2].replace("'", "''")
    return f"{match[1]}'{escaped}'"


def _blank_titles(lines: list[str], file: Path, keys: Container[str]) -> None:
    for number, line in enumerate(lines):
        if re.match(r"\s*(#|$)", line):
            continue
        if not re.fullmatch(r"\w[^:]*", line):
            return
        setting = re.fullmatch(r"(.+?)(\s*=.*|\s+\S+\s*)", line)
        if setting and keyword_of(setting[1]) in keys:
            raise InputError(f"{file}, line {number + 1}: expected `key: value`. Put # before a title.")
        logger.info("%s, line %d is taken for a title: %.60a", file, number + 1, line)
        lines[number] = ""


def _compose(text: str) -> yaml.Node | None:
    """YAML forbids tabs. Beside the two columns of a `- `, only the right width gives valid indentation."""
    with contextlib.suppress(yaml.YAMLError):
        return yaml.compose(text.expandtabs(2), yaml.SafeLoader)
    return yaml.compose(text.expandtabs(4), yaml.SafeLoader)
