"""The report's sections for retrieval: the similarity heat map, and the worst misses with their pictures."""

from collections.abc import Sequence
from dataclasses import dataclass

import datasets
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from cmc_eval.core.sections import Picture, Section, thumbnail
from cmc_eval.data.facts import picture_of
from cmc_eval.report.charts import Chart

_MOST_IMAGES_DRAWN = 100
_MISSES = 6
_TILE_WIDTH = 280
_TILE_HEIGHT = 210
_GAP = 4
_LONGEST_CAPTION = 300


@dataclass(frozen=True)
class Gallery:
    """The images and captions that were searched, with their embeddings."""

    pictures: datasets.Dataset  # undecoded, a row per distinct image
    rows: np.ndarray  # of each image in its split
    captions: Sequence[str]
    owners: np.ndarray  # the number of each caption's image
    images: np.ndarray  # unit vectors
    texts: np.ndarray

    def quoted(self, caption: int) -> str:
        """Return a caption in quotation marks, cut short if it is long."""
        text = self.captions[caption]
        if len(text) > _LONGEST_CAPTION:
            text = text[:_LONGEST_CAPTION] + "…"
        return f"“{text}”"

    def side_by_side(self, *images: int) -> str:
        """Return those images in one picture, as a data URI."""
        sheet = Image.new("RGB", (len(images) * (_TILE_WIDTH + _GAP) - _GAP, _TILE_HEIGHT), "white")
        for position, image in enumerate(images):
            picture = picture_of(self.pictures[image], self.pictures)
            tile = ImageOps.pad(picture, (_TILE_WIDTH, _TILE_HEIGHT), color="#f1f5fa")
            sheet.paste(tile, (position * (_TILE_WIDTH + _GAP), 0))
        return thumbnail(sheet, sheet.width)


def retrieval_sections(gallery: Gallery, image_ranks: np.ndarray, caption_ranks: np.ndarray) -> list[Section]:
    return [_heat_map(gallery), _image_misses(gallery, image_ranks), _caption_misses(gallery, caption_ranks)]


def _heat_map(gallery: Gallery) -> Section:
    count = min(len(gallery.images), _MOST_IMAGES_DRAWN)
    _, first_captions = np.unique(gallery.owners, return_index=True)
    similarities = gallery.images[:count] @ gallery.texts[first_captions[:count]].T
    figure = Figure(figsize=(6.6, 5.4))
    axes = figure.subplots()
    image = axes.imshow(similarities, cmap="magma", interpolation="none")
    figure.colorbar(image, label="cosine similarity", shrink=0.8)
    axes.locator_params(integer=True)
    axes.set(xlabel="first caption of image", ylabel="image")
    which = f"All {count}" if count == len(gallery.images) else f"The first {count} of {len(gallery.images):,}"
    text = f"{which} images against the first caption of each. The true pairs lie on the diagonal."
    return Section("Similarity", text, chart=Chart(figure))


def _worst_misses(ranks: np.ndarray) -> list[int]:
    """Return the few queries whose match ranks lowest, without any that found it first."""
    worst_first = np.argsort(-ranks, kind="stable")
    return [int(query) for query in worst_first[:_MISSES] if ranks[query] > 0]


def _image_misses(gallery: Gallery, ranks: np.ndarray) -> Section:
    pictures = []
    for image in _worst_misses(ranks):
        similarities = gallery.texts @ gallery.images[image]
        is_match = gallery.owners == image
        best_match = int(np.where(is_match, similarities, -np.inf).argmax())
        rival = int(np.where(is_match, -np.inf, similarities).argmax())
        lines = [
            f"Row {gallery.rows[image]}: its best caption ranks {ranks[image] + 1:,} of {len(gallery.texts):,}",
            f"its own: {gallery.quoted(best_match)}",
            f"retrieved: {gallery.quoted(rival)}",
        ]
        pictures.append(Picture(gallery.side_by_side(image, int(gallery.owners[rival])), lines))
    text = f"{np.count_nonzero(ranks):,} of {len(ranks):,} images rank a wrong caption first."
    if pictures:
        text += " Left: the query. Right: the image that the retrieved caption describes."
    return Section("Worst misses, image to text", text, pictures=pictures, wide_pictures=True)


def _caption_misses(gallery: Gallery, ranks: np.ndarray) -> Section:
    pictures = []
    for caption in _worst_misses(ranks):
        match = int(gallery.owners[caption])
        similarities = gallery.images @ gallery.texts[caption]
        similarities[match] = -np.inf
        rival = int(similarities.argmax())
        lines = [
            gallery.quoted(caption),
            f"its image, row {gallery.rows[match]}, ranks {ranks[caption] + 1:,} of {len(gallery.images):,}",
            f"retrieved: row {gallery.rows[rival]}",
        ]
        pictures.append(Picture(gallery.side_by_side(match, rival), lines))
    text = f"{np.count_nonzero(ranks):,} of {len(ranks):,} captions rank a wrong image first."
    if pictures:
        text += " Left: the caption's image. Right: the one retrieved."
    return Section("Worst misses, text to image", text, pictures=pictures, wide_pictures=True)
