"""One line that says how a dataset was read."""

from collections.abc import Mapping, Sequence

import datasets

from cmc_eval.data.facts import describe
from cmc_eval.data.labels import is_unlabeled
from cmc_eval.errors import some


def what_was_read(
    data: Mapping[str, datasets.Dataset], task: str, names: str | None = None, folds: int | None = None
) -> str:
    """`names` says what is predicted, where the dataset's own classes do not."""
    facts, features = describe(data), next(iter(data.values())).features
    if names is None:
        names = counted(facts.class_names, "classes") if facts.class_names else ""
    has_truth = not all(map(is_unlabeled, data.values()))
    sizes = (
        f"{name} {len(rows):,}" + " (no labels)" * (has_truth and is_unlabeled(rows)) for name, rows in data.items()
    )
    if "group" in features:
        count = len({group for rows in data.values() for group in rows.unique("group")})
        unit = f"{count:,} groups, from {facts.unit or 'its column of groups'}"
    else:
        unit = "each image, with its copies"
    layout = f" (layout {facts.layout})" * bool(facts.layout)
    division = f"{', '.join(sizes)}, from {facts.split_origin or 'its own splits'}"
    if folds:
        division = f"{sum(len(rows) for rows in data.values() if not is_unlabeled(rows)):,} items in {folds} folds"
    return f"{facts.name}{layout} as {task}{', ' * bool(names)}{names}; {division}; units: {unit}"


def counted(names: Sequence[str], what: str) -> str:
    return f"{len(names):,} {what} ({some(names)})"
