"""The audit's report: the first rows of each table, as pictures side by side."""

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from cmc_eval.audits.label_suspects import FOLDS, Suspects
from cmc_eval.audits.near_duplicates import NearPairs
from cmc_eval.core.sections import Picture, Section, thumbnail
from cmc_eval.data.examples import DIGEST, Examples
from cmc_eval.data.facts import picture_of
from cmc_eval.files.video import evenly_spaced_frames
from cmc_eval.targets.classes_report import item_picture

_PAIRS = 24
_SUSPECTS = 36
_SIDE = 224
_GAP = 8


def duplicate_sections(items: Examples, pairs: NearPairs, table: pd.DataFrame) -> list[Section]:
    is_across = (table["split"] != table["other_split"]).to_numpy()
    kinds = (
        ("Near-duplicates across splits", "A test item that is also in train makes a score too high.", is_across),
        ("Near-duplicates within a split", "Such items are not independent examples.", ~is_across),
    )
    sections = []
    for title, harm, is_listed in kinds:
        pictures = []
        for pair in np.flatnonzero(is_listed)[:_PAIRS].tolist():
            first_id, split, other_id, other_split, similarity = table.iloc[pair]
            caption = [f"similarity {similarity:.3f}", f"{split}: {first_id}", f"{other_split}: {other_id}"]
            pictures.append(Picture(_side_by_side(items, pairs.rows[pair], pairs.other_rows[pair]), caption))
        if pictures:
            text = f"The most alike pairs, which need not be duplicates. {harm}"
            sections.append(Section(title, text, pictures=pictures, wide_pictures=True))
    return sections


def suspect_section(labelled: Examples, suspects: Suspects, table: pd.DataFrame) -> Section:
    dataset = labelled.as_dataset()
    pictures = []
    for place, index in enumerate(suspects.indices[:_SUSPECTS].tolist()):
        item_id, split, label, suggested, score = table.iloc[place]
        caption = [f"label: {label}", f"suggested: {suggested}", f"score {score:.3f}", f"{split}: {item_id}"]
        pictures.append(Picture(item_picture(dataset, index), caption))
    text = (
        f"In {FOLDS}-fold cross-validation, a linear probe disagrees with {len(table):,} of {len(labelled):,} labels. "
        "It is surest of these. Some will be its own mistakes."
    )
    return Section("Suspect labels", text, pictures=pictures, wide_pictures="video" in dataset.features)


def _side_by_side(items: Examples, first_row: int, second_row: int) -> str:
    dataset = items.split.dataset
    if DIGEST in dataset.features:
        return ""  # precomputed features come with no pictures
    both = Image.new("RGB", (2 * _SIDE + _GAP, _SIDE), "white")
    for left, number in ((0, first_row), (_SIDE + _GAP, second_row)):
        row = dataset[int(number)]
        if "video" in row:
            picture = Image.fromarray(next(iter(evenly_spaced_frames(row["video"], 1))))
        else:
            picture = picture_of(row, dataset)
        both.paste(ImageOps.pad(picture.convert("RGB"), (_SIDE, _SIDE), color="white"), (left, 0))
    return thumbnail(both, both.width)
