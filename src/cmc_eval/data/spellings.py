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
    """Return the commonest spelling of each name that has a commoner one: `cat` for `CAT` and `cat.`."""
    counts = Counter(names)
    commonest_first = sorted(counts, key=lambda name: (-counts[name], name != _simplified(name), name))
    spellings_by_key = defaultdict(list)
    for name in commonest_first:
        spellings_by_key[_simplified(name)].append(name)
    variants = {key: spellings for key, spellings in spellings_by_key.items() if len(spellings) > 1}

    letters = [key for key in variants if len(key) == 1 and key.isalpha()]
    if len(letters) >= _FEWEST_LETTERS_OF_AN_ALPHABET:  # the classes are small and capital letters
        for letter in letters:
            del variants[letter]

    usual = {}
    for commonest, *others in variants.values():
        for name in others:
            usual[name] = commonest
    if usual:
        merged = some((f"{name!r} as {commoner!r}" for name, commoner in usual.items()), 6)
        report(info("spellings_merged", f"names that differ only in how they are typed are one class: {merged}"))
    return usual


def _simplified(name: str) -> str:
    words = re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold())
    return words.strip().rstrip(".,;: ") or name
