"""Matches one dataset's classes to another's, by name or by WordNet id and never by position."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from cmc_eval.data.sources.official.imagenet import classes
from cmc_eval.errors import InputError, some, unknown_name
from cmc_eval.files.listing import composed

_WORDNET_ID = re.compile(r"n\d{8}")


def match_classes(names: Sequence[str], needed: Iterable[int], known: Sequence[str]) -> dict[int, int]:
    """For each of the `needed` labels, which `names` name, its label among `known`."""
    exact, alike = {name: label for label, name in enumerate(known)}, defaultdict(list)
    for label, name in enumerate(known):
        alike[_key(name)].append(label)
    found = {label: [exact[names[label]]] if names[label] in exact else alike[_key(names[label])] for label in needed}
    if unknown := [names[label] for label, matches in found.items() if not matches]:
        more = f" Nor does it know {some(map(repr, unknown[1:]))}." * (len(unknown) > 1)
        raise InputError(
            f"{unknown_name('class', unknown[0], known)}{more} Rename or remove what the probe cannot know."
        )
    for label, matches in found.items():
        if len(matches) > 1:
            raise InputError(
                f"The class {names[label]!r} could be {some(repr(known[at]) for at in matches)}. Spell it as one."
            )
    return {label: matches[0] for label, matches in found.items()}


def _key(name: str) -> str:
    words = classes().get(name, name) if _WORDNET_ID.fullmatch(name) else name
    return re.sub(r"[\s_-]+", " ", composed(words).casefold()).strip()
