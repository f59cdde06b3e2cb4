"""The report's sections for retrieval: the similarity heat map, and the worst misses with their pictures."""

from collections.abc import Sequence
from dataclasses import dataclass

import datasets
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from cmc_eval.core.sections import Picture, Section, thumbnail
from cmc_eval.files.images import read_image
from cmc_eval.report.charts import as_svg

_MOST_IMAGES_DRAWN = 100
_MISSES = 6
_TILE = (280, 210)
_LONGEST_CAPTION = 300


@dataclass(frozen=True)
class Gallery:
    pictures: datasets.Dataset  # undecoded, a row per distinct image
    rows: np.ndarray  # of each image in its split
    captions: Sequence[str]
    owners: np.ndarray  # the number of each caption's image
    images: np.ndarray  # unit vectors
    texts: np.ndarray

    def quoted(self, caption: int) -> str:
        text = self.captions[caption]
        return f"“{text if len(text) <= _LONGEST_CAPTION else text[:_LONGEST_CAPTION] + '…'}”"

    def side_by_side(self, *images: int) -> str:
        sheet = Image.new("RGB", (len(images) * (_TILE[0] + 4) - 4, _TILE[1]), "white")
        for place, image in enumerate(images):
            tile = ImageOps.pad(read_image(self.pictures[image]["image"]), _TILE, color="#f1f5fa")
            sheet.paste(tile, (place * (_TILE[0] + 4), 0))
        return thumbnail(sheet, sheet.width)


def retrieval_sections(gallery: Gallery, image_ranks: np.ndarray, caption_ranks: np.ndarray) -> list[Section]:
    return [_heat_map(gallery), _image_misses(gallery, image_ranks), _caption_misses(gallery, caption_ranks)]


def _heat_map(gallery: Gallery) -> Section:
    count = min(len(gallery.images), _MOST_IMAGES_DRAWN)
    first_captions = np.unique(gallery.owners, return_index=True)[1][:count]
    figure = Figure(figsize=(6.6, 5.4))
    axes = figure.subplots()
    image = axes.imshow(gallery.images[:count] @ gallery.texts[first_captions].T, cmap="magma", interpolation="none")
    figure.colorbar(image, label="cosine similarity", shrink=0.8)
    axes.locator_params(integer=True)
    axes.set(xlabel="first caption of image", ylabel="image")
    which = f"All {count}" if count == len(gallery.images) else f"The first {count} of {len(gallery.images):,}"
    text = f"{which} images against the first caption of each. The true pairs lie on the diagonal."
    return Section("Similarity", text, chart=as_svg(figure))


def _worst(ranks: np.ndarray) -> list[int]:
    return [int(query) for query in np.argsort(-ranks, kind="stable")[:_MISSES] if ranks[query]]


def _image_misses(gallery: Gallery, ranks: np.ndarray) -> Section:
    pictures = []
    for image in _worst(ranks):
        similarities, is_own = gallery.texts @ gallery.images[image], gallery.owners == image
        own, rival = (int(np.where(among, similarities, -np.inf).argmax()) for among in (is_own, ~is_own))
        lines = [
            f"Row {gallery.rows[image]}: its best caption ranks {ranks[image] + 1:,} of {len(gallery.texts):,}",
            f"its own: {gallery.quoted(own)}",
            f"retrieved: {gallery.quoted(rival)}",
        ]
        pictures.append(Picture(gallery.side_by_side(image, int(gallery.owners[rival])), lines))
    text = f"{np.count_nonzero(ranks):,} of {len(ranks):,} images rank a wrong caption first."
    text += " Left: the query. Right: the image that the retrieved caption describes." * bool(pictures)
    return Section("Worst misses, image to text", text, pictures=pictures, wide_pictures=True)


def _caption_misses(gallery: Gallery, ranks: np.ndarray) -> Section:
    pictures = []
    for caption in _worst(ranks):
        similarities, own = gallery.images @ gallery.texts[caption], int(gallery.owners[caption])
        similarities[own] = -np.inf
        rival = int(similarities.argmax())
        lines = [
            gallery.quoted(caption),
            f"its image, row {gallery.rows[own]}, ranks {ranks[caption] + 1:,} of {len(gallery.images):,}",
            f"retrieved: row {gallery.rows[rival]}",
        ]
        pictures.append(Picture(gallery.side_by_side(own, rival), lines))
    text = f"{np.count_nonzero(ranks):,} of {len(ranks):,} captions rank a wrong image first."
    text += " Left: the caption's image. Right: the one retrieved." * bool(pictures)
    return Section("Worst misses, text to image", text, pictures=pictures, wide_pictures=True)
