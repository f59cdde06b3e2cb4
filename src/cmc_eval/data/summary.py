"""One line that says how a dataset was read."""

from collections.abc import Mapping, Sequence

import datasets

from cmc_eval.data.facts import describe
from cmc_eval.data.labels import is_unlabeled
from cmc_eval.errors import some


def what_was_read(
    data: Mapping[str, datasets.Dataset], task: str, names: str | None = None, folds: int | None = None
) -> str:
    """Return the line. `names` says what is predicted, where the dataset's own classes do not."""
    facts = describe(data)
    if names is None and facts.class_names:
        names = counted(facts.class_names, "classes")
    reading = facts.name
    if facts.layout:
        reading += f" (layout {facts.layout})"
    reading += f" as {task}"
    if names:
        reading += f", {names}"
    return f"{reading}; {_splits_in_words(data, folds)}; groups: {_groups_in_words(data)}"


def counted(names: Sequence[str], what: str) -> str:
    """Return, for example, "2 classes (cat, dog)"."""
    return f"{len(names):,} {what} ({some(names)})"


def _splits_in_words(data: Mapping[str, datasets.Dataset], folds: int | None) -> str:
    labeled = [name for name, split in data.items() if not is_unlabeled(split)]
    if folds:
        return f"{sum(len(data[name]) for name in labeled):,} items in {folds} folds"
    sizes = []
    for name, split in data.items():
        size = f"{name} {len(split):,}"
        if labeled and name not in labeled:
            size += " (no labels)"
        sizes.append(size)
    return f"{', '.join(sizes)}, from {describe(data).split_origin or 'its own splits'}"


def _groups_in_words(data: Mapping[str, datasets.Dataset]) -> str:
    first_split = next(iter(data.values()))
    if "group" not in first_split.features:
        return "each image, with its copies"
    groups = set()
    for split in data.values():
        groups.update(split.unique("group"))
    return f"{len(groups):,}, from {describe(data).unit or 'its column of groups'}"
