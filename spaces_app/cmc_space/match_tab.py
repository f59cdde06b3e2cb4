"""Match: a CLIP-style model pairs images with captions."""

import functools
import json
import zipfile
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from sklearn.metrics.pairwise import cosine_similarity

from cmc_eval import ImageTextEncoder, InputError, read_image, score
from cmc_eval.display import Picture, thumbnail
from cmc_eval.uploads import report_animations
from cmc_space import examples, limits
from cmc_space.answer import Answer, HeatMap, command_line
from cmc_space.caption_rows import caption_rows
from cmc_space.encoders import MODEL_QUEUE, image_text_encoders, loading, require_listed
from cmc_space.form import add_form, file_box
from cmc_space.score_tab import pair_cards, tie_notes

_PAIRS = "pairs.zip"


def build() -> None:
    models = image_text_encoders()
    add_form(
        "match",
        match,
        lambda: [
            images := file_box("Images", file_count="multiple"),
            caption_rows(images),
            gr.Dropdown(models, value=models[0], label="Model"),
        ],
        lambda: [*examples.captioned_images(), gr.skip()],
        lead="Can a CLIP-style model tell which caption belongs to which image? Add images, then caption each.",
        action="Match",
        promise="The model's similarities and its diagonal accuracy",
        command=_command(models[0]),
        download=f"Download {_PAIRS}",
        queue=MODEL_QUEUE,
    )


def match(scratch: Path, images: list[str] | None, captions: str | None, encoder: str) -> Answer:
    """Diagonal accuracy and cosine similarities of images and their captions, one a line, in the same order."""
    require_listed(encoder, image_text_encoders())
    paths = [Path(image) for image in images or ()]
    texts = [line.strip() for line in (captions or "").splitlines() if line.strip()]
    lines = [line.strip() for line in (captions or "").split("\n")]
    if len(lines) == len(paths) > len(texts):
        raise InputError(f"{paths[lines.index('')].name} has no caption. Give it one.")
    _check_pairs(paths, texts)
    report_animations(paths)
    thumbnails = [thumbnail(read_image(path), 160) for path in paths]
    gr.Progress()(0, "Loading the model")
    model = _load(encoder)
    gr.Progress()(0.5, "Encoding")
    image_embeddings = model.embed_images(paths)
    text_embeddings = model.embed_texts(texts)
    np.savez(scratch / "embeddings.npz", image_embeddings=image_embeddings, text_embeddings=text_embeddings)
    scored = score("clip_diagonal_accuracy", scratch / "embeddings.npz")
    cosines = cosine_similarity(image_embeddings, text_embeddings)
    rows = []
    for row, (picture, text) in enumerate(zip(thumbnails, texts, strict=True)):
        best = cosines[row].argmax()
        rows.append(Picture(picture, [text] if best == row else [text, f"its image prefers caption {best + 1}"]))
    notes = tie_notes(scored.scores)
    _, cut_count = model.tokenize(texts)
    if cut_count:
        notes.append(f"{cut_count} captions are cut to the model's {model.max_length} tokens.")
    explanation = "Cosines of each image with each caption. The true pairs, on the diagonal, are outlined."
    return Answer(
        {**scored.scores, "similarities": cosines},
        _command(encoder),
        [HeatMap("Similarities", explanation, cosines, np.eye(len(texts), dtype=bool), rows)],
        pair_cards(scored, *cosines.shape),
        notes,
        _as_dataset(paths, texts, scratch / _PAIRS),
    )


def _check_pairs(paths: list[Path], texts: list[str]) -> None:
    limits.require_at_most(len(paths), limits.MATCH_PAIRS, "images")
    if len(paths) < 2 or len(paths) != len(texts):
        raise InputError(f"Give two or more images and a caption for each. Got {len(paths)} and {len(texts)}.")
    limits.require_at_most(max(map(len, texts)), limits.CAPTION_CHARACTERS, "characters in a caption")
    limits.require_at_most(sum(path.stat().st_size for path in paths), limits.UNPACKED_BYTES, "bytes of images")
    limits.require_small_images(paths)
    contents: dict[str, list[Any]] = {"Captions": texts, "Images": [path.read_bytes() for path in paths]}
    for kind, items in contents.items():
        for number, item in enumerate(items, 1):
            if (first := items.index(item) + 1) < number:
                raise InputError(f"{kind} {first} and {number} are the same, so no model can tell them apart.")


@functools.lru_cache(maxsize=1)
def _load(name: str) -> ImageTextEncoder:
    with loading(name):
        return ImageTextEncoder.from_pretrained(name)


def _as_dataset(paths: list[Path], texts: list[str], target: Path) -> Path:
    """Return a zip that `cmc-eval retrieve` reads. A picture is known by its content, so any image suffix will do."""
    names = []
    for number, path in enumerate(paths, 1):
        suffix = path.suffix.lower()
        names.append(f"{number:02d}{suffix if suffix in ('.jpg', '.jpeg', '.webp') else '.png'}")
    rows = [{"image": name, "caption": text} for name, text in zip(names, texts, strict=True)]
    with zipfile.ZipFile(target, "w") as archive:
        archive.writestr("captions.json", json.dumps(rows, indent=2))
        for path, name in zip(paths, names, strict=True):
            archive.write(path, name)
    return target


def _command(encoder: str) -> str:
    return command_line("retrieve", encoder=encoder, dataset=_PAIRS, out="runs/match")
