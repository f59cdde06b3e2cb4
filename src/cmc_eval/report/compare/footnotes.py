"""Runs' caveats as footnotes: a letter on each number, and the text under the table."""

import itertools
import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cmc_eval.report.compare.runs import ComparedRun


@dataclass(frozen=True)
class Footnote:
    mark: str
    message: str
    text: str  # the message, after the runs that it is about

    def __str__(self) -> str:
        return f"[{self.mark}] {self.text}"


def footnotes_of(runs: Sequence[ComparedRun]) -> list[Footnote]:
    """Return one footnote for each caveat, however many runs have it."""
    runs_by_message = defaultdict(list)
    for run in runs:
        for message in dict.fromkeys(run.caveats):
            runs_by_message[message].append(run)
    footnotes = []
    for message, mark in zip(runs_by_message, _letters(), strict=False):
        subject = _subject(runs_by_message[message], runs)
        footnotes.append(Footnote(mark, message, text=f"{subject}: {message}"))
    return footnotes


def marks_of(runs: Sequence[ComparedRun], footnotes: Sequence[Footnote]) -> tuple[str, ...]:
    """Return the marks for a number that rests on these runs."""
    messages = {message for run in runs for message in run.caveats}
    return tuple(footnote.mark for footnote in footnotes if footnote.message in messages)


def with_marks(text: str, marks: Sequence[str]) -> str:
    return f"{text} [{','.join(marks)}]" if marks else text


def _subject(affected_runs: Sequence[ComparedRun], all_runs: Sequence[ComparedRun]) -> str:
    """Return the names of the affected runs. A dataset's name alone stands for all of its runs."""
    run_counts = Counter(run.dataset for run in all_runs)
    names_by_dataset = defaultdict(list)
    for run in affected_runs:
        names_by_dataset[run.dataset].append(run.name)
    parts = []
    for dataset, names in names_by_dataset.items():
        parts.append(dataset if len(names) == run_counts[dataset] else f"{', '.join(names)} on {dataset}")
    return "; ".join(parts)


def _letters() -> Iterator[str]:
    """Yield a to z, then aa, ab and so on."""
    for length in itertools.count(1):
        for letters in itertools.product(string.ascii_lowercase, repeat=length):
            yield "".join(letters)
