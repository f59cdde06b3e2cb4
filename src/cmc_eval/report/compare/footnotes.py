"""Runs' caveats as footnotes: a letter on each number, and the text under the table."""

import itertools
import string
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cmc_eval.report.compare.runs import Run


@dataclass(frozen=True)
class Footnote:
    mark: str
    message: str
    text: str  # the message, after the runs that it is about

    def __str__(self) -> str:
        return f"[{self.mark}] {self.text}"


def footnotes_of(runs: Sequence[Run]) -> list[Footnote]:
    """One for each caveat, however many runs have it."""
    holders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))  # names, by message and dataset
    for run in runs:
        for message in dict.fromkeys(run.caveats):
            holders[message][run.dataset].append(run.name)

    def subject(dataset: str, names: list[str]) -> str:
        is_shared = len(names) == sum(run.dataset == dataset for run in runs)
        return dataset if is_shared else f"{', '.join(names)} on {dataset}"

    return [
        Footnote(mark, message, f"{'; '.join(itertools.starmap(subject, by_dataset.items()))}: {message}")
        for (message, by_dataset), mark in zip(holders.items(), _letters(), strict=False)
    ]


def marks_of(runs: Sequence[Run], footnotes: Sequence[Footnote]) -> tuple[str, ...]:
    """For a number that rests on these runs."""
    return tuple(footnote.mark for footnote in footnotes if any(footnote.message in run.caveats for run in runs))


def with_marks(text: str, marks: Sequence[str]) -> str:
    return f"{text} [{','.join(marks)}]" if marks else text


def _letters() -> Iterator[str]:
    """a to z, then aa, ab and so on."""
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_lowercase, repeat=length))
