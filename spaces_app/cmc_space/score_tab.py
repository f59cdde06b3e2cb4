"""Score: the three metrics on uploaded predictions."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gradio as gr

from cmc_eval.core.score import Score, percent
from cmc_eval.errors import InputError
from cmc_eval.scoring.classification import read_classification
from cmc_eval.scoring.files import score_arrays, score_masks
from cmc_eval.scoring.mask_sets import open_mask_pairs
from cmc_eval.scoring.retrieval import read_retrieval
from cmc_space import examples, limits, score_pictures
from cmc_space.answer import Answer, Card, command_line
from cmc_space.form import add_form, file_box, line_box, required
from cmc_space.typed import Typed, listed, whole_number

_FORMATS = ".npy, .npz, .safetensors, .csv, .json or .parquet"
_MOST_CUTOFFS = 6
_TYPE_IT = "Or type or paste"


def build() -> None:
    with gr.Tabs():
        with gr.Tab("Image and text"):
            add_form(
                "score_clip_diagonal_accuracy",
                score_pairs,
                _pair_inputs,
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
                _class_inputs,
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


def score_pairs(
    scratch: Path,
    predictions: str | None,
    text_embeddings: str | None = None,
    k: str = "5",
    typed_predictions: str = "",
    image_ids: str = "",
    text_ids: str = "",
) -> Answer:
    """Diagonal accuracy of logits, or of image and text embeddings. An .npz may also hold image_ids and text_ids."""
    typed, cutoffs = Typed(scratch), _cutoffs(k)
    first = required(typed.matrix(predictions, typed_predictions, "logits"), "the logits or the image embeddings")
    files: dict[str, Any] = {"predictions": first}
    if text_embeddings:
        files = {"image_embeddings": first, "text_embeddings": Path(text_embeddings)}
    files |= {name: typed.labels(None, text, name) for name, text in (("image_ids", image_ids), ("text_ids", text_ids))}
    inputs = read_retrieval(**files, limits=limits.FILE_LIMITS)
    rows = [count for name, values in inputs.items() if name.endswith("_embeddings") for count in values.shape[:1]]
    size = inputs["logits"].size if "logits" in inputs else math.prod(rows)
    limits.require_at_most(size, limits.MATRIX_VALUES, "similarities")
    scores = score_arrays("clip_diagonal_accuracy", inputs, k=cutoffs)
    cards = pair_cards(scores, inputs["logits"].shape if "logits" in inputs else rows)
    blocks = [score_pictures.similarities(inputs)]
    return _answer(typed, "clip_diagonal_accuracy", files | {"k": _joined(cutoffs)}, scores, blocks, cards)


def score_classes(
    scratch: Path,
    predictions: str | None,
    references: str | None = None,
    k: str = "",
    typed_predictions: str = "",
    typed_references: str = "",
    class_names: str = "",
) -> Answer:
    """Top-k accuracy of class scores or class ids. Without references, the predictions hold a column named label."""
    typed, cutoffs = Typed(scratch), _cutoffs(k)
    predicted = required(typed.matrix(predictions, typed_predictions, "scores"), "the class scores")
    true, names = typed.labels(references, typed_references, "true_classes"), typed.names(class_names, "class_names")
    read = read_classification(predicted, true, class_names=listed(class_names) or None, limits=limits.FILE_LIMITS)
    limits.require_at_most(read.predictions.size, limits.MATRIX_VALUES, "scores")
    inputs = {"predictions": read.predictions, "references": read.references}
    scores = score_arrays("topk_accuracy", inputs, k=cutoffs)
    classes = read.predictions.shape[1] if read.predictions.ndim == 2 else math.inf
    cutoff_of = {key: int(found[1]) for key in scores if (found := re.fullmatch(r"top(\d+)_accuracy", key))}
    telling = [key for key, cutoff in cutoff_of.items() if cutoff < classes] or list(cutoff_of)
    cards = [_card(scores, key, f"of {scores['n']:,} items") for key in telling]
    flags = {"predictions": predicted, "references": true, "class_names": names, "k": _joined(cutoffs)}
    return _answer(typed, "topk_accuracy", flags, scores, [score_pictures.topk_curve(inputs)], cards)


def score_segmentation(
    scratch: Path,
    predictions: str | None,
    references: str | None = None,
    num_labels: int | None = None,
    ignore_index: str | int | None = "",
    typed_predictions: str = "",
    typed_references: str = "",
) -> Answer:
    """Mean IoU of masks of class ids below num_labels. Reference pixels equal to ignore_index are not scored."""
    typed = Typed(scratch)
    predicted = required(typed.matrix(predictions, typed_predictions, "predicted_masks"), "the predicted masks")
    true = typed.matrix(references, typed_references, "true_masks")
    if not num_labels:
        raise InputError("Give the number of classes: the mean is taken over all of them.")
    limits.require_at_most(num_labels, limits.MASK_CLASSES, "classes")
    options = {"num_labels": num_labels, "ignore_index": whole_number(ignore_index, "The label to ignore")}
    with open_mask_pairs(predicted, true, limits=limits.FILE_LIMITS) as pairs:
        for mask in (mask for pair in pairs for mask in pair):
            limits.require_at_most(mask.count_pixels(), limits.IMAGE_PIXELS, f"pixels in a mask such as {mask.origin}")
        scores = score_masks(pairs, **options)
        blocks = [score_pictures.class_bars(scores), score_pictures.coloured_masks(pairs, options["ignore_index"])]
    cards = [
        _card(scores, "mean_iou", "an absent class scores 0"),
        _card(scores, "mean_iou_present", "absent classes left out"),
        _card(scores, "pixel_accuracy", f"over {len(pairs):,} masks"),
    ]
    return _answer(typed, "mean_iou", {"predictions": predicted, "references": true, **options}, scores, blocks, cards)


def _answer(
    typed: Typed, metric: str, flags: dict[str, Any], scores: dict[str, Any], blocks: Sequence[Any], cards: list[Card]
) -> Answer:
    download, command = typed.download(), command_line("score", metric, **flags)
    command = f"python -m zipfile -e {download.name} . && {command}" if download else command
    return Answer(scores, command, blocks, cards, tie_notes(scores) if "tied" in scores else (), download)


def pair_cards(scores: dict[str, Any], sizes: Sequence[int]) -> list[Card]:
    """`sizes` counts the images and the texts. A recall among all of them would tell nothing."""
    cards = [
        _card(scores, "clip_diagonal_accuracy", f"image to text, of {scores['n']:,}"),
        _card(scores, "text_to_image_accuracy", "the other way"),
    ]
    cutoffs = {key: int(key.rpartition("_")[2]) for key in scores if "recall" in key}
    return cards + [
        _card(scores, key, f"among the best {k}") for key, k in cutoffs.items() if k < sizes[key.startswith("image")]
    ]


def tie_notes(scores: dict[str, Any]) -> list[str]:
    tied = scores["tied"]
    return [f"In {tied:,} of {scores['n']:,} rows a wrong answer ties with the right one. The earlier wins."] * (
        tied > 0
    )


def _card(scores: dict[str, Any], key: str, detail: str) -> Card:
    return Score.fraction(key).label, f"{percent(scores[key])}%", detail


def _typing_box(label: str, placeholder: str, lines: int = 3) -> gr.Textbox:
    return gr.Textbox("", label=label, placeholder=placeholder, lines=lines, max_lines=12)


def _pair_inputs() -> list[Any]:
    inputs = [
        file_box("Logits, or image embeddings"),
        file_box("Text embeddings, if apart"),
        line_box("k", "1, 5", "5"),
    ]
    with gr.Accordion(_TYPE_IT, open=False):
        inputs.append(_typing_box("Logits, a row per image", "0.9 0.1\n0.2 0.8"))
        return [*inputs, _typing_box("Image ids", "a, b", 1), _typing_box("Text ids", "a, a, b: equal ids match", 1)]


def _class_inputs() -> list[Any]:
    inputs = [file_box("Class scores, a row per item"), file_box("True classes, if apart"), line_box("k", "1, 5")]
    with gr.Accordion(_TYPE_IT, open=False):
        inputs += [
            _typing_box("Scores", "0.7 0.2 0.1\n0.1 0.3 0.6"),
            _typing_box("True classes", "0, 2 or cat, owl", 1),
        ]
        return [*inputs, _typing_box("Class names", "cat, dog, owl: in the order of the scores", 1)]


def _mask_inputs() -> list[Any]:
    inputs = [file_box("Predicted masks"), file_box("True masks")]
    with gr.Row():
        inputs += [
            gr.Number(label="Classes", precision=0, min_width=110),
            line_box("Label to ignore", "none", min_width=110),
        ]
    with gr.Accordion(_TYPE_IT, open=False):
        return [*inputs, _typing_box("A predicted mask", "0 0 1\n0 1 1"), _typing_box("Its true mask", "0 1 1\n0 1 1")]


def _cutoffs(text: str | None) -> list[int] | None:
    parts = re.findall(r"[^\s,;]+", str(text or ""))
    if not all(re.fullmatch("[0-9]{1,9}", part) for part in parts):
        raise InputError(f"k must be whole numbers, such as 1, 5. Got {text!r:.40}.")
    limits.require_at_most(len(parts), _MOST_CUTOFFS, "values of k")
    return [int(part) for part in parts] or None


def _joined(cutoffs: list[int] | None) -> str | None:
    return ",".join(map(str, cutoffs)) if cutoffs else None
