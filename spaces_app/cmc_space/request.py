"""One request: its scratch folder, its files under distinct names, and its messages in the page's own terms."""

import logging
import shutil
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gradio as gr

from cmc_eval import Finding, InputError
from cmc_eval.uploads import collecting
from cmc_space.answer import Answer
from cmc_space.wording import in_page_terms

logger = logging.getLogger(__name__)

_LONGEST_SHOWN_TEXT = 48


class SpaceError(Exception):
    """A request failed through no fault of the visitor's. The message is for them."""


@dataclass(frozen=True)
class Request:
    scratch: Path
    values: list[Any]
    fields: Mapping[str, str]  # each argument's label
    folders: list[str]  # of the server, which no message may show
    renamed: dict[str, str]  # by its new name, what an upload was called
    findings: list[Finding]  # those that were reported outside any run

    def worded(self, messages: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(in_page_terms(message, self.fields, self.folders) for message in messages))

    def caveats(self, others: Iterable[str] = ()) -> list[str]:
        return self.worded([*others, *(finding.message for finding in self.findings if finding.is_caveat)])

    def notes(self, others: Iterable[str] = ()) -> list[str]:
        return self.worded([*others, *(finding.message for finding in self.findings if not finding.is_caveat)])

    def answered_by(self, work: Callable[..., Answer]) -> Answer:
        answer = work(self.scratch, *self.values)
        on_names = [
            f"Two uploads are called {old}. The command calls the later one {new}, so give it that name."
            for new, old in self.renamed.items()
            if new in answer.command
        ]
        return replace(answer, notes=self.notes(answer.notes) + on_names, caveats=self.caveats(answer.caveats))


@contextmanager
def new_request(values: Sequence[Any], fields: Mapping[str, str]) -> Iterator[Request]:
    """Whatever goes wrong in the block comes out as an `InputError` or a `SpaceError` that a visitor may read."""
    with tempfile.TemporaryDirectory(prefix="cmc-space-") as name, collecting([]) as findings:
        scratch = Path(name)
        uploads = [item for value in values for item in _items(value) if _is_upload(item)]
        copies = _copies_with_distinct_names(uploads, scratch / ".renamed")
        values = [_with_copies(value, copies) for value in values]
        folders = [f"{name}/typed", f"{name}/.renamed", name, *(str(Path(upload).parent) for upload in uploads)]
        renamed = {Path(copy).name: Path(upload).name for upload, copy in copies.items()}
        try:
            yield Request(scratch, values, fields, folders, renamed, findings)
        except InputError as error:
            raise InputError(in_page_terms(str(error), fields, folders, is_refusal=True)) from None
        except SpaceError:
            raise
        except Exception as error:
            logger.exception("A request failed.")
            raise SpaceError("The Space itself failed, and its log says why. Try again later.") from error


def inputs_in_words(values: Sequence[Any], fields: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the label and the value of each input that is not blank."""
    described = []
    for label, value in zip(fields.values(), values, strict=True):
        items = [item for item in _items(value) if item is not None and item is not False and str(item).strip()]
        if items:
            described.append((label, ", ".join(map(_in_words, items))))
    return described


def _in_words(item: object) -> str:
    if _is_upload(item):
        return Path(str(item)).name
    if item is True:
        return "yes"
    text = " / ".join(str(item)[: 10 * _LONGEST_SHOWN_TEXT].strip().splitlines())
    return textwrap.shorten(text, _LONGEST_SHOWN_TEXT, placeholder=" …") if " " in text else text


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_upload(item: object) -> bool:
    return isinstance(item, gr.utils.NamedString)


def _with_copies(value: Any, copies: Mapping[str, str]) -> Any:
    if isinstance(value, list):
        return [_with_copies(item, copies) for item in value]
    return copies.get(value, value) if _is_upload(value) else value


def _copies_with_distinct_names(uploads: Sequence[str], folder: Path) -> dict[str, str]:
    """The command for home reads all its files from one folder, where two cannot have one name."""
    all_names = {Path(upload).name.casefold() for upload in uploads}
    seen = set()
    copies = {}
    for upload in dict.fromkeys(uploads):
        name = Path(upload).name
        if name.casefold() in seen:
            number = 2
            while f"{number}_{name}".casefold() in all_names:
                number += 1
            all_names.add(f"{number}_{name}".casefold())
            folder.mkdir(exist_ok=True)
            copies[upload] = str(shutil.copyfile(upload, folder / f"{number}_{name}"))
        seen.add(name.casefold())
    return copies
