"""Image-text retrieval: every image of a split against every caption, both ways."""

from collections import Counter

import datasets
import numpy as np

from cmc_eval.encoders.image_text import EMBEDDING
from cmc_eval.errors import InputError
from cmc_eval.features import processes
from cmc_eval.loaders.content import item_digests, undecoded
from cmc_eval.loaders.labels import column_values
from cmc_eval.metrics.retrieval import embedding_rivals
from cmc_eval.results.record import Result
from cmc_eval.results.tally import BOOTSTRAP_DRAWS, Tally
from cmc_eval.tasks.job import Job
from cmc_eval.tasks.retrieval.report import Gallery, retrieval_sections
from cmc_eval.tasks.retrieval.setup import RetrieveOptions, embed_texts, embedding_result, hosted_towers, scored_split

RECALL_KS = (1, 5, 10)


def retrieve_pairs(job: Job[RetrieveOptions]) -> Result:
    job.options.refuse(("templates", "class_names", "frames"), f"to {job.facts.name}, which has captions")
    split = scored_split(job)
    with job.timed("loading"):
        rows = undecoded(job.data[split])
        row_digests = item_digests(rows, "image", cache_dir=job.options.cache_dir)
        caption_digests = item_digests(rows, "captions")
        image_rows, captions, owners = _pairs(job, rows, split, row_digests)
    pictures = rows.select(image_rows)
    with hosted_towers(job) as extractor, job.timed("extraction"):
        images = extractor.extract(pictures, split, row_digests[image_rows])[EMBEDDING][:]
        texts = embed_texts(job, extractor, captions, "captions")
    gallery = Gallery(pictures, image_rows, captions, owners, images, texts)
    with job.timed("scoring"):
        to_text, to_image = processes.on_main(lambda: embedding_rivals(images, texts, np.arange(len(images)), owners))
    image_ranks, caption_ranks = to_text.ranks(), to_image.ranks()
    tallies = {}
    for k in RECALL_KS:
        tallies[f"image_to_text_recall_at_{k}"] = Tally.of_items(image_ranks < k)
        tallies[f"text_to_image_recall_at_{k}"] = Tally.of_items(caption_ranks < k, owners, len(images))
    tallies["clip_diagonal_accuracy"] = tallies["image_to_text_recall_at_1"]
    among_images, among_captions = {"size": len(images), "of": "images"}, {"size": len(texts), "of": "captions"}
    tied = {"images": int(to_text.tied.sum()), "captions": int(to_image.tied.sum())}
    if any(tied.values()):
        job.note(f"For {tied['images']} images and {tied['captions']} captions a wrong match ties; the earlier wins.")
    by_image = "Wilson" if len(texts) == len(images) else f"bootstrap of {BOOTSTRAP_DRAWS} over images"
    return embedding_result(
        job,
        extractor,
        tallies,
        {"name": "zero-shot", "split": split, "interval": {"image_to_text": "Wilson", "text_to_image": by_image}},
        dataset=job.describe_dataset([], [row_digests[image_rows], owners, caption_digests], captions=len(texts)),
        details={
            "galleries": {key: among_images if key.startswith("text") else among_captions for key in tallies},
            "tied": tied,
        },
        outcomes={"image_rank": image_ranks, "caption_rank": caption_ranks, "caption_image": owners},
        sections=retrieval_sections(gallery, image_ranks, caption_ranks),
    )


def _pairs(
    job: Job[RetrieveOptions], rows: datasets.Dataset, split: str, digests: np.ndarray
) -> tuple[np.ndarray, list[str], np.ndarray]:
    """The first row of each distinct image, all the captions, and the number of each caption's image."""
    numbers: dict[bytes, int] = {}
    image_of_row = np.array([numbers.setdefault(digest.tobytes(), len(numbers)) for digest in digests], np.int64)
    if len(numbers) < 2:
        raise InputError(f"The {split} split of {job.facts.name} has one image. Retrieval needs two or more.")
    if len(numbers) < len(rows):  # otherwise each copy would count as a wrong match for the others' captions
        job.note(f"The {len(rows)} rows hold {len(numbers)} distinct images; each is scored once, with all captions.")
    by_row = column_values(rows, "captions").to_pylist()
    for row, own in enumerate(by_row):
        if not all(caption and caption.strip() for caption in own):
            raise InputError(f"Row {row} of the {split} split has an empty caption. Write it, or remove it.")
    captions = [caption for own in by_row for caption in own]
    owners = np.repeat(image_of_row, [len(own) for own in by_row])
    users = Counter(caption for caption, _ in dict.fromkeys(zip(captions, owners.tolist(), strict=True)))
    if shared := [caption for caption, count in users.items() if count > 1]:
        job.note(
            f"{len(shared)} captions, such as {shared[0]!r:.80}, are given to several images. Each copy matches its "
            "own image alone, so no model can get them all right."
        )
    return np.unique(image_of_row, return_index=True)[1], captions, owners
