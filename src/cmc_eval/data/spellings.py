"""One class for the several ways in which people type its name."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from cmc_eval.errors import some
from cmc_eval.findings import info, report

# How spreadsheets, R and pandas write an empty cell. "None" is left out, as it is a common name for a class.
NO_VALUE = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "nan", "NaN", "NULL", "null", "?"})

_FEWEST_LETTERS_OF_AN_ALPHABET = 4


def usual_spellings(names: Iterable[str]) -> dict[str, str]:
    """For each name that has a commoner spelling among `names`, that spelling: `cat` for `CAT` and `cat.`."""
    counts = Counter(names)
    alike = defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name != _plain(name), name)):
        alike[_plain(name)].append(name)
    letters = [key for key, spellings in alike.items() if len(key) == 1 and key.isalpha() and len(spellings) > 1]
    if len(letters) >= _FEWEST_LETTERS_OF_AN_ALPHABET:  # the classes are small and capital letters
        alike = defaultdict(list, {key: spellings for key, spellings in alike.items() if key not in letters})
    usual = {name: spellings[0] for spellings in alike.values() for name in spellings[1:]}
    if usual:
        merged = some((f"{name!r} as {commoner!r}" for name, commoner in usual.items()), 6)
        report(info("spellings_merged", f"names that differ only in how they are typed are one class: {merged}"))
    return usual


def _plain(name: str) -> str:
    words = re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold())
    return words.strip().rstrip(".,;: ") or name
