"""Each image's own captions, among all of its split's. A prediction is the embeddings of both."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from cmc_eval.core import intervals
from cmc_eval.core.record_parts import Params
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.content import as_keys, item_digests
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.labels import column_values
from cmc_eval.data.splits import number_groups
from cmc_eval.errors import InputError
from cmc_eval.findings import caveat, info, report
from cmc_eval.metrics.retrieval import embedding_rivals
from cmc_eval.targets.base import Outcome, Target
from cmc_eval.targets.captions_report import Gallery, retrieval_sections

Embeddings = tuple[np.ndarray, np.ndarray]  # of the distinct images, and of the captions
_DIRECTIONS = ("image_to_text", "text_to_image")
# Each score's direction and cut-off.
_RECALLS = {f"{direction}_recall_at_{k}": (direction, k) for k in (1, 5, 10) for direction in _DIRECTIONS}
_RECALLS["clip_diagonal_accuracy"] = ("image_to_text", 1)


class Captions(Target[Embeddings]):
    """One split is read. Its examples are its distinct images, as a copy would be a wrong match for the others."""

    name = kind = "captions"
    task = "retrieval"
    column = "captions"
    scores = tuple(Score.fraction(key) for key in _RECALLS)

    def texts(self, examples: Examples) -> list[str]:
        return [caption for captions in _captions_by_row(examples.split) for caption in captions]

    def read(self, split: Split) -> Examples:
        image_of_row = _image_of_row(split)
        first_rows = np.unique(image_of_row, return_index=True)[1]
        if len(first_rows) < 2:
            raise InputError(
                f"The {split.name} split of {self.dataset.name} has one image. Retrieval needs two or more."
            )
        if len(first_rows) < len(split):
            message = (
                f"The {len(split)} rows hold {len(first_rows)} distinct images; each is scored once, with all captions."
            )
            report(info("repeated_images", message))
        for row, captions in enumerate(_captions_by_row(split)):
            if not all(caption and caption.strip() for caption in captions):
                raise InputError(f"Row {row} of the {split.name} split has an empty caption. Write it, or remove it.")

        examples = Examples(split, first_rows, np.arange(len(first_rows)))
        _report_shared_captions(self.texts(examples), _image_of_caption(split))
        return examples

    def fingerprint_arrays(self, examples: Examples, is_test: bool) -> list[np.ndarray]:
        split = examples.split
        return [split.digests[examples.rows], _image_of_caption(split), item_digests(split.dataset, "captions")]

    def baseline(self, train: Examples, examples: Examples) -> Embeddings:
        """One order for every query: images with more captions first, and one caption of each before any second."""
        image_of_caption = _image_of_caption(examples.split)
        _, first_captions, caption_counts = np.unique(image_of_caption, return_index=True, return_counts=True)
        is_repeat = np.isin(np.arange(len(image_of_caption)), first_captions, invert=True)
        # The two kinds lie on either side of one direction, and the nearer to it, the earlier.
        image_angles = caption_counts / caption_counts.max() - 1
        caption_angles = is_repeat.astype(float)
        return _on_unit_circle(image_angles), _on_unit_circle(caption_angles)

    def evaluate(self, examples: Examples, prediction: Embeddings, train: Examples) -> Outcome:
        image_of_caption = _image_of_caption(examples.split)
        to_text, to_image = embedding_rivals(*prediction, examples.truth, image_of_caption)
        ranks = {"image_to_text": to_text.ranks(), "text_to_image": to_image.ranks()}
        image_of_query = {"image_to_text": examples.truth, "text_to_image": image_of_caption}
        statistics = {}
        for key, (direction, k) in _RECALLS.items():
            statistics[key] = ScoreStatistics.of_items(ranks[direction] < k).by_group(image_of_query[direction])
        return Outcome(
            statistics,
            items={
                "image_rank": ranks["image_to_text"],
                "caption_rank": ranks["text_to_image"],
                "caption_image": image_of_caption,
            },
            details={"images": int(to_text.tied.sum()), "captions": int(to_image.tied.sum())},
        )

    def in_words(self) -> None:
        return None

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Params]:
        tied = outcome.details
        if any(tied.values()):
            message = (
                f"For {tied['images']} images and {tied['captions']} captions a wrong match ties; the earlier wins."
            )
            report(info("tied_matches", message))
        caption_count = len(outcome.items["caption_image"])
        galleries = {
            "image_to_text": {"size": caption_count, "of": "captions"},
            "text_to_image": {"size": len(test), "of": "images"},
        }
        return {
            "dataset": {"captions": caption_count},
            "protocol": {"interval": dict.fromkeys(_DIRECTIONS, f"{intervals.NAME} over images")},
            "details": {
                "galleries": {key: galleries[direction] for key, (direction, _) in _RECALLS.items()},
                "tied": tied,
            },
        }

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], Embeddings]) -> list[Section]:
        items = outcome.items
        gallery = Gallery(test.as_dataset(), test.rows, self.texts(test), items["caption_image"], *predict(test))
        return retrieval_sections(gallery, items["image_rank"], items["caption_rank"])


def _captions_by_row(split: Split) -> list[list[str]]:
    return column_values(split.dataset, "captions").to_pylist()


def _image_of_row(split: Split) -> np.ndarray:
    return number_groups(as_keys(split.digests))


def _image_of_caption(split: Split) -> np.ndarray:
    return np.repeat(_image_of_row(split), [len(captions) for captions in _captions_by_row(split)])


def _report_shared_captions(captions: Sequence[str], image_of_caption: np.ndarray) -> None:
    distinct_pairs = dict.fromkeys(zip(captions, image_of_caption.tolist(), strict=True))
    image_counts = Counter(caption for caption, _ in distinct_pairs)
    shared = [caption for caption, count in image_counts.items() if count > 1]
    if shared:
        message = (
            f"{len(shared)} captions, such as {shared[0]!r:.80}, are given to several images. Each copy "
            "matches its own image alone, so no model can get them all right."
        )
        report(caveat("shared_captions", message))


def _on_unit_circle(angles: np.ndarray) -> np.ndarray:
    return np.column_stack([np.cos(angles), np.sin(angles)])
