"""Matches one dataset's classes to another's, by name or by WordNet id and never by position."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from cmc_eval.data.sources.official.imagenet import classes as imagenet_classes
from cmc_eval.errors import InputError, some, unknown_name
from cmc_eval.files.listing import composed

_WORDNET_ID = re.compile(r"n\d{8}")


def match_classes(names: Sequence[str], needed: Iterable[int], known: Sequence[str]) -> dict[int, int]:
    """Return, for each of the `needed` labels, the label of the same class in `known`. `names` name the former."""
    label_by_name = {name: label for label, name in enumerate(known)}
    labels_by_key = defaultdict(list)
    for label, name in enumerate(known):
        labels_by_key[_matching_key(name)].append(label)

    matches = {}
    for label in needed:
        name = names[label]
        matches[label] = [label_by_name[name]] if name in label_by_name else labels_by_key[_matching_key(name)]

    unknown = [names[label] for label, candidates in matches.items() if not candidates]
    if unknown:
        message = str(unknown_name("class", unknown[0], known))
        if len(unknown) > 1:
            message += f" Nor does it know {some(map(repr, unknown[1:]))}."
        raise InputError(f"{message} Rename or remove what the probe cannot know.")
    for label, candidates in matches.items():
        if len(candidates) > 1:
            choices = some(repr(known[candidate]) for candidate in candidates)
            raise InputError(f"The class {names[label]!r} could be {choices}. Spell it as one.")
    return {label: candidates[0] for label, candidates in matches.items()}


def _matching_key(name: str) -> str:
    if _WORDNET_ID.fullmatch(name):
        name = imagenet_classes().get(name, name)
    return re.sub(r"[\s_-]+", " ", composed(name).casefold()).strip()
