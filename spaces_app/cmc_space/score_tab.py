"""Score: the three metrics on uploaded predictions."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gradio as gr

from cmc_eval import FileScores, InputError, Score, score
from cmc_space import examples, limits, score_pictures
from cmc_space.answer import Answer, Card, command_line
from cmc_space.form import add_form, file_box, line_box, required
from cmc_space.typed import Typed, whole_number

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
    typed = Typed(scratch)
    cutoffs = _cutoffs(k)
    first = required(typed.matrix(predictions, typed_predictions, "logits"), "the logits or the image embeddings")
    files: dict[str, Any] = {"predictions": first}
    if text_embeddings:
        files = {"image_embeddings": first, "text_embeddings": Path(text_embeddings)}
    files["image_ids"] = typed.labels(None, image_ids, "image_ids")
    files["text_ids"] = typed.labels(None, text_ids, "text_ids")
    scored = score("clip_diagonal_accuracy", **files, k=cutoffs, limits=limits.FILE_LIMITS)
    inputs = scored.inputs
    if "logits" in inputs:
        cards = pair_cards(scored, *inputs["logits"].shape)
    else:
        cards = pair_cards(scored, len(inputs["image_embeddings"]), len(inputs["text_embeddings"]))
    blocks = [score_pictures.similarities(inputs)]
    return _answer(typed, "clip_diagonal_accuracy", files | {"k": _joined(cutoffs)}, scored, blocks, cards)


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
    typed = Typed(scratch)
    cutoffs = _cutoffs(k)
    predicted = required(typed.scores_or_classes(predictions, typed_predictions, typed_references), "the class scores")
    true = typed.labels(references, typed_references, "true_classes")
    names = typed.names(class_names, "class_names")
    scored = score("topk_accuracy", predicted, true, class_names=names, k=cutoffs, limits=limits.FILE_LIMITS)
    shape = scored.inputs["predictions"].shape
    class_count = shape[1] if len(shape) == 2 else math.inf
    cutoff_of = {key: int(match[1]) for key in scored.scores if (match := re.fullmatch(r"top(\d+)_accuracy", key))}
    telling_keys = [key for key, cutoff in cutoff_of.items() if cutoff < class_count] or list(cutoff_of)
    cards = [_card(scored, key, f"of {scored.scores['n']:,} items") for key in telling_keys]
    flags = {"predictions": predicted, "references": true, "class_names": names, "k": _joined(cutoffs)}
    return _answer(typed, "topk_accuracy", flags, scored, [score_pictures.topk_curve(scored.inputs, scratch)], cards)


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
    ignored = whole_number(ignore_index, "The label to ignore")
    scored = score("mean_iou", predicted, true, num_labels=num_labels, ignore_index=ignored, limits=limits.FILE_LIMITS)
    blocks = [score_pictures.class_bars(scored.scores), score_pictures.coloured_masks(scored.inputs, ignored)]
    cards = [
        _card(scored, "mean_iou", "an absent class scores 0"),
        _card(scored, "mean_iou_present", "absent classes left out"),
        _card(scored, "pixel_accuracy", f"over {scored.inputs['count']:,} masks"),
    ]
    flags = {"predictions": predicted, "references": true, "num_labels": num_labels, "ignore_index": ignored}
    return _answer(typed, "mean_iou", flags, scored, blocks, cards)


def _answer(
    typed: Typed, metric: str, flags: dict[str, Any], scored: FileScores, blocks: Sequence[Any], cards: list[Card]
) -> Answer:
    download = typed.download()
    command = command_line("score", metric, **flags)
    if download:
        command = f"python -m zipfile -e {download.name} . && {command}"
    notes = tie_notes(scored.scores) + [finding.message for finding in scored.findings if not finding.is_caveat]
    caveats = [finding.message for finding in scored.findings if finding.is_caveat]
    return Answer(scored.scores, command, blocks, cards, notes, download, caveats=caveats)


def pair_cards(scored: FileScores, image_count: int, text_count: int) -> list[Card]:
    cards = [
        _card(scored, "clip_diagonal_accuracy", f"image to text, of {scored.scores['n']:,}"),
        _card(scored, "text_to_image_accuracy", "the other way"),
    ]
    for key in scored.scores:
        direction, _, k = key.partition("_recall_at_")
        gallery_size = text_count if direction == "image_to_text" else image_count
        if k and int(k) < gallery_size:  # a recall among all of them would tell nothing
            cards.append(_card(scored, key, f"among the best {k}"))
    return cards


def tie_notes(scores: dict[str, Any]) -> list[str]:
    if not scores.get("tied"):
        return []
    return [f"In {scores['tied']:,} of {scores['n']:,} rows a wrong answer ties with the right one. The earlier wins."]


def _card(scored: FileScores, key: str, detail: str) -> Card:
    kind = Score.fraction(key)
    interval = scored.intervals.get(key)
    if interval:
        detail += f"; 95%: {kind.show_bound(interval[0])} to {kind.show_bound(interval[1])}"
    return kind.label, f"{kind.show(scored.scores[key])}%", detail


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
            _typing_box("Scores", "0.7 0.2 0.1\n0.1 0.3 0.6\nor the predicted classes: 0, 2"),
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
