"""What the report shows of a tagging run: each tag's average precision, and the most confident mistakes."""

from collections.abc import Sequence

import numpy as np

from cmc_eval.core.record_parts import Params
from cmc_eval.core.score import percent
from cmc_eval.core.sections import Picture, Section, Table
from cmc_eval.data.examples import Examples
from cmc_eval.errors import some
from cmc_eval.report.coverage import BY_CLASS
from cmc_eval.targets.classes_report import item_picture

_MISTAKES = 18


def tagging_sections(test: Examples, logits: np.ndarray, by_tag: Sequence[Params]) -> list[Section]:
    rows = []
    for tag, known_count in zip(by_tag, (~np.isnan(test.truth)).sum(axis=0), strict=True):
        precision = percent(tag["average_precision"], tag["interval"])
        by_chance = percent(tag["positives"] / max(known_count, 1))
        rows.append([tag["name"], precision, by_chance, f"{tag['positives']:,}"])
    return [
        Section("Tags", BY_CLASS, table=Table(["tag", "AP, %", "by chance, %", "test items"], rows)),
        _confident_mistakes(test, logits, [tag["name"] for tag in by_tag]),
    ]


def _confident_mistakes(test: Examples, logits: np.ndarray, names: Sequence[str]) -> Section:
    dataset = test.as_dataset()
    wrongness = np.select([test.truth == 1, test.truth == 0], [-logits, logits], 0)
    pictures = []
    for row in np.argsort(-wrongness.max(axis=1), kind="stable")[:_MISTAKES].tolist():
        worst_tag = int(wrongness[row].argmax())
        if wrongness[row, worst_tag] <= 0:
            continue
        mistake = "missed" if test.truth[row, worst_tag] else "wrongly"
        true_tags = [names[tag] for tag in np.flatnonzero(test.truth[row] == 1).tolist()]
        caption = [f"{mistake}: {names[worst_tag]}", f"its tags: {some(true_tags, 8) or 'none'}", test.name_of(row)]
        pictures.append(Picture(item_picture(dataset, row), caption))
    return Section("Most confident mistakes", pictures=pictures, wide_pictures="video" in dataset.features)
