"""Each image's own captions, among all of its split's. A prediction is the embeddings of both."""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from cmc_eval.core import intervals
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.content import as_keys, item_digests
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.labels import column_values
from cmc_eval.data.splits import number_units
from cmc_eval.errors import InputError
from cmc_eval.findings import caveat, info, report
from cmc_eval.metrics.retrieval import embedding_rivals
from cmc_eval.targets.base import Facts, Outcome, Target
from cmc_eval.targets.captions_report import Gallery, retrieval_sections

Embeddings = tuple[np.ndarray, np.ndarray]  # of the distinct images, and of the captions
_WAYS = ("image_to_text", "text_to_image")
_RECALLS = {f"{way}_recall_at_{k}": (way, k) for k in (1, 5, 10) for way in _WAYS}
_RECALLS["clip_diagonal_accuracy"] = (_WAYS[0], 1)


class Captions(Target[Embeddings]):
    """One split is read. Its examples are its distinct images, as a copy would be a wrong match for the others."""

    task, column = "retrieval", "captions"
    scores = tuple(map(Score.fraction, _RECALLS))
    captions: list[str]
    _owners: np.ndarray  # the number of each caption's image

    def read(self, split: Split) -> Examples:
        image_of_row = number_units(as_keys(split.digests))
        rows = np.unique(image_of_row, return_index=True)[1]
        if len(rows) < 2:
            raise InputError(
                f"The {split.name} split of {self.job.facts.name} has one image. Retrieval needs two or more."
            )
        if len(rows) < len(image_of_row):
            report(
                info(
                    "repeated_images",
                    f"The {len(image_of_row)} rows hold {len(rows)} distinct images; each is scored once, with all "
                    "captions.",
                )
            )
        by_row = column_values(split.dataset, "captions").to_pylist()
        for row, own in enumerate(by_row):
            if not all(caption and caption.strip() for caption in own):
                raise InputError(f"Row {row} of the {split.name} split has an empty caption. Write it, or remove it.")
        self.captions = [caption for own in by_row for caption in own]
        self._owners = np.repeat(image_of_row, [len(own) for own in by_row])
        users = Counter(caption for caption, _ in dict.fromkeys(zip(self.captions, self._owners.tolist(), strict=True)))
        if shared := [caption for caption, count in users.items() if count > 1]:
            report(
                caveat(
                    "shared_captions",
                    f"{len(shared)} captions, such as {shared[0]!r:.80}, are given to several images. Each copy "
                    "matches its own image alone, so no model can get them all right.",
                )
            )
        return Examples(split, rows, np.arange(len(rows)))

    def judge(self, examples: Examples, prediction: Embeddings, taught: Examples) -> Outcome:
        to_text, to_image = embedding_rivals(*prediction, examples.truth, self._owners)
        ranks = {"image_to_text": to_text.ranks(), "text_to_image": to_image.ranks()}
        owners = {"image_to_text": examples.truth, "text_to_image": self._owners}
        return Outcome(
            {key: ScoreStatistics.of_items(ranks[way] < k).by_unit(owners[way]) for key, (way, k) in _RECALLS.items()},
            {"image_rank": to_text.ranks(), "caption_rank": to_image.ranks(), "caption_image": self._owners},
            details={"images": int(to_text.tied.sum()), "captions": int(to_image.tied.sum())},
        )

    def baseline(self, taught: Examples, examples: Examples) -> Embeddings:
        """One order for every query: images with more captions first, and one caption of each before any second."""
        _, firsts, counts = np.unique(self._owners, return_index=True, return_counts=True)
        is_repeat = np.isin(np.arange(len(self.captions)), firsts, invert=True)
        # The two kinds lie on either side of one direction, and the nearer to it, the earlier.
        images, captions = counts / counts.max() - 1, is_repeat.astype(float)
        return np.column_stack([np.cos(images), np.sin(images)]), np.column_stack([np.cos(captions), np.sin(captions)])

    def identity(self, examples: Examples, is_scored: bool) -> list[np.ndarray]:
        return [examples.split.digests[examples.rows], self._owners, item_digests(examples.split.dataset, "captions")]

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Facts]:
        if any((tied := outcome.details).values()):
            report(
                info(
                    "tied_matches",
                    f"For {tied['images']} images and {tied['captions']} captions a wrong match ties; the earlier "
                    "wins.",
                )
            )
        among = {"image_to_text": (len(self.captions), "captions"), "text_to_image": (len(test), "images")}
        galleries = {key: dict(zip(("size", "of"), among[way], strict=True)) for key, (way, _) in _RECALLS.items()}
        return {
            "dataset": {"captions": len(self.captions)},
            "protocol": {"interval": dict.fromkeys(_WAYS, f"{intervals.NAME} over images")},
            "details": {"galleries": galleries, "tied": tied},
        }

    def sections(self, test: Examples, outcome: Outcome, predict: Callable[[Examples], Embeddings]) -> list[Section]:
        gallery = Gallery(test.as_dataset(), test.rows, self.captions, self._owners, *predict(test))
        return retrieval_sections(gallery, outcome.items["image_rank"], outcome.items["caption_rank"])
