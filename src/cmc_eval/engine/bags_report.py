"""The report's section on bags: the items that decided each answer."""

from collections.abc import Sequence

import numpy as np

from cmc_eval.core.sections import Picture, Section
from cmc_eval.data.bags import items_in
from cmc_eval.data.examples import Examples
from cmc_eval.engine.fitting import FitResult
from cmc_eval.engine.folds import Repetition
from cmc_eval.engine.outcomes import predict
from cmc_eval.engine.run import Run
from cmc_eval.methods.selection import Candidate
from cmc_eval.targets.classes_report import item_picture
from cmc_eval.targets.outputs import class_probabilities

_MOST_BAGS = 8
_ITEMS_PER_BAG = 3


def deciding_items_sections(run: Run, folds: Repetition, fits: Sequence[FitResult]) -> list[Section]:
    """Return the deciding items of the surest bag of each pair of a label and an answer, then the next surest."""
    if run.target.kind != "class":
        return []
    test, candidate = folds[0].test, fits[0].selected
    probabilities = class_probabilities(predict(run.method, candidate, run.features.features(test)), len(test))
    answers = probabilities.argmax(axis=1)

    surest_first = np.argsort(-probabilities.max(axis=1), kind="stable").tolist()
    turns: dict[tuple[int, int], int] = {}
    turn_of_bag = {}
    for bag in surest_first:
        pair = (test.truth[bag], answers[bag])
        turn_of_bag[bag] = turns[pair] = turns.get(pair, 0) + 1

    pictures = []
    for bag in sorted(surest_first, key=turn_of_bag.__getitem__)[:_MOST_BAGS]:
        pictures += _pictures_of_bag(run, candidate, test.take(np.array([bag])), int(answers[bag]))
    basis = "that have most weight in it" if run.method.reads_bags else "that, scored alone, favour its answer most"
    text = f"For some test bags{' of the first fold' if len(folds) > 1 else ''}, the items {basis}."
    return [Section("Items that decided", text, pictures=pictures)] if pictures else []


def _pictures_of_bag(run: Run, candidate: Candidate, bag: Examples, answer: int) -> list[Picture]:
    items = items_in(bag)
    features = run.features.features(items)
    if run.method.reads_bags:
        weights = run.method.item_weights(candidate, features[candidate.layer][:])
        if weights is None:
            return []
    else:
        logits = predict(run.method, candidate, features)
        weights = logits[:, answer] - np.delete(logits, answer, axis=1).max(axis=1)

    names = run.target.names
    dataset = items.as_dataset()
    pictures = []
    for item in np.argsort(-weights, kind="stable")[:_ITEMS_PER_BAG].tolist():
        caption = [bag.name_of(0), f"label: {names[bag.truth[0]]}", f"predicted: {names[answer]}", items.ids[item]]
        if run.method.reads_bags:
            caption.append(f"{100 * weights[item]:.0f}% of the weight")
        pictures.append(Picture(item_picture(dataset, item), caption))
    return pictures
