"""Score: the three metrics on uploaded predictions."""

import math
import re
from pathlib import Path
from typing import Any

import gradio as gr

from cmc_eval.errors import InputError
from cmc_eval.results.score import Score, percent
from cmc_eval.scoring.classification import read_classification
from cmc_eval.scoring.files import score_arrays, score_masks
from cmc_eval.scoring.mask_sets import open_mask_pairs
from cmc_eval.scoring.retrieval import read_retrieval
from cmc_space import examples, limits, score_pictures
from cmc_space.answer import Answer, Card, command_line
from cmc_space.form import add_form, file_box, required

_FORMATS = ".npy, .npz, .safetensors, .csv, .json or .parquet"
_MOST_CUTOFFS = 6


def build() -> None:
    with gr.Tabs():
        with gr.Tab("Image and text"):
            add_form(
                "score_clip_diagonal_accuracy",
                score_pairs,
                lambda: [file_box("Logits, or image embeddings"), file_box("Text embeddings, if apart"), _k_box("5")],
                examples.embeddings,
                lead=f"How often does each image pick its own text? Rows are images. Give {_FORMATS}.",
                action="Score",
                promise="Diagonal accuracy, recall and the similarity heat map",
                command="cmc-eval score clip_diagonal_accuracy --predictions logits.npy",
            )
        with gr.Tab("Top-k"):
            add_form(
                "score_topk_accuracy",
                score_classes,
                lambda: [file_box("Class scores, a row per item"), file_box("True classes, if apart"), _k_box("")],
                examples.class_scores,
                lead=f"How often is the true class among the best k? Give {_FORMATS}.",
                action="Score",
                promise="Top-k accuracy and its curve",
                command="cmc-eval score topk_accuracy --predictions scores.csv --references labels.csv",
            )
        with gr.Tab("Mean IoU"):
            add_form(
                "score_mean_iou",
                score_segmentation,
                _mask_inputs,
                examples.masks,
                lead="How well do the masks overlap? Give zips of PNG class ids, paired by name, or arrays.",
                action="Score",
                promise="Mean IoU, each class's IoU and the masks in colour",
                command="cmc-eval score mean_iou --predictions predicted.zip --references true.zip --num-labels 21",
            )


def score_pairs(_: Path, predictions: str | None, text_embeddings: str | None = None, k: str = "5") -> Answer:
    """Diagonal accuracy of logits, or of image and text embeddings. An .npz may also hold image_ids and text_ids."""
    first, cutoffs = required(predictions, "the logits or the image embeddings"), _cutoffs(k)
    files: dict[str, Any] = {"predictions": first}
    if text_embeddings:
        files = {"image_embeddings": first, "text_embeddings": Path(text_embeddings)}
    inputs = read_retrieval(**files, limits=limits.FILE_LIMITS)
    rows = [count for name, values in inputs.items() if name.endswith("_embeddings") for count in values.shape[:1]]
    size = inputs["logits"].size if "logits" in inputs else math.prod(rows)
    limits.require_at_most(size, limits.MATRIX_VALUES, "similarities")
    scores = score_arrays("clip_diagonal_accuracy", inputs, k=cutoffs)
    return Answer(
        scores,
        command_line("score", "clip_diagonal_accuracy", **files, k=_joined(cutoffs)),
        [score_pictures.similarities(inputs)],
        pair_cards(scores),
        tie_notes(scores),
    )


def score_classes(_: Path, predictions: str | None, references: str | None = None, k: str = "") -> Answer:
    """Top-k accuracy of class scores or class ids. Without references, the predictions hold a column named label."""
    files = _files(required(predictions, "the class scores"), references)
    cutoffs = _cutoffs(k)
    read = read_classification(files["predictions"], references, limits=limits.FILE_LIMITS)
    limits.require_at_most(read.predictions.size, limits.MATRIX_VALUES, "scores")
    inputs = {"predictions": read.predictions, "references": read.references}
    scores = score_arrays("topk_accuracy", inputs, k=cutoffs)
    cards = [_card(scores, key, f"of {scores['n']:,} items") for key in scores if key.endswith("_accuracy")]
    command = command_line("score", "topk_accuracy", **files, k=_joined(cutoffs))
    return Answer(scores, command, [score_pictures.topk_curve(inputs)], cards, tie_notes(scores))


def score_segmentation(
    _: Path,
    predictions: str | None,
    references: str | None = None,
    num_labels: int | None = None,
    ignore_index: str | int | None = "",
) -> Answer:
    """Mean IoU of masks of class ids below num_labels. Reference pixels equal to ignore_index are not scored."""
    files = _files(required(predictions, "the predicted masks"), references)
    if not num_labels:
        raise InputError("Give the number of classes: the mean is taken over all of them.")
    limits.require_at_most(num_labels, limits.MASK_CLASSES, "classes")
    ignored = str("" if ignore_index is None else ignore_index).strip()
    if not re.fullmatch(r"(-?[0-9]{1,9})?", ignored):
        raise InputError(f"The label to ignore must be a whole number, such as 255. Got {ignored!r:.40}.")
    options = {"num_labels": num_labels, "ignore_index": int(ignored) if ignored else None}
    with open_mask_pairs(files["predictions"], references, limits=limits.FILE_LIMITS) as pairs:
        for mask in (mask for pair in pairs for mask in pair):
            limits.require_at_most(mask.count_pixels(), limits.IMAGE_PIXELS, f"pixels in a mask such as {mask.origin}")
        scores = score_masks(pairs, **options)
        blocks: list[Any] = [
            score_pictures.class_bars(scores),
            score_pictures.coloured_masks(pairs, options["ignore_index"]),
        ]
    cards = [
        _card(scores, "mean_iou", "an absent class scores 0"),
        _card(scores, "mean_iou_present", "absent classes left out"),
        _card(scores, "pixel_accuracy", f"over {len(pairs):,} masks"),
    ]
    return Answer(scores, command_line("score", "mean_iou", **files, **options), blocks, cards)


def pair_cards(scores: dict[str, Any]) -> list[Card]:
    cards = [
        _card(scores, "clip_diagonal_accuracy", f"image to text, of {scores['n']:,}"),
        _card(scores, "text_to_image_accuracy", "the other way"),
    ]
    return cards + [_card(scores, key, f"among the best {key.split('_')[-1]}") for key in scores if "recall" in key]


def tie_notes(scores: dict[str, Any]) -> list[str]:
    tied = scores["tied"]
    return [f"In {tied:,} of {scores['n']:,} rows a wrong answer ties with the right one. The earlier wins."] * (
        tied > 0
    )


def _files(predictions: Path, references: str | None) -> dict[str, Any]:
    return {"predictions": predictions, "references": references and Path(references)}


def _card(scores: dict[str, Any], key: str, detail: str) -> Card:
    return Score.fraction(key).label, f"{percent(scores[key])}%", detail


def _k_box(value: str) -> gr.Textbox:
    return gr.Textbox(value, label="k", placeholder="1, 5", max_lines=1)


def _mask_inputs() -> list[Any]:
    files = [file_box("Predicted masks"), file_box("True masks")]
    with gr.Row():
        classes = gr.Number(label="Classes", precision=0, min_width=110)
        # Text, because an emptied number box sends 0, which is a label.
        ignored = gr.Textbox("", label="Label to ignore", placeholder="none", max_lines=1, min_width=110)
    return [*files, classes, ignored]


def _cutoffs(text: str | None) -> list[int] | None:
    parts = re.findall(r"[^\s,;]+", str(text or ""))
    if not all(re.fullmatch("[0-9]{1,9}", part) for part in parts):
        raise InputError(f"k must be whole numbers, such as 1, 5. Got {text!r:.40}.")
    limits.require_at_most(len(parts), _MOST_CUTOFFS, "values of k")
    return [int(part) for part in parts] or None


def _joined(cutoffs: list[int] | None) -> str | None:
    return ",".join(map(str, cutoffs)) if cutoffs else None
