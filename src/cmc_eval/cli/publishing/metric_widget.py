"""The page of one metric's Space, exported as its `app.py`. It must not import cmc_eval, which is not there."""

import html
import json
import math
from pathlib import Path
from typing import Any

import evaluate
import gradio as gr

_MOST_CHARACTERS = 200_000
_MOST_LABELS = 2_000
# For each metric: its boxes' arguments, what they hold, and examples with the options last.
_PAGES: dict[str, tuple[dict[str, str], list[list[str]]]] = {
    "clip_diagonal_accuracy": (
        {"logits": "A row for each image, a column for each text"},
        [
            ["[[0.9, 0.9, 0.1],\n [0.8, 0.8, 0.2],\n [0.1, 0.1, 0.7]]", "{}"],
            [
                "[[0.2, 0.9, 0.5, 0.1],\n [0.6, 0.3, 0.4, 0.55]]",
                '{"image_ids": [0, 1], "text_ids": [0, 0, 1, 1], "k": [1, 2]}',
            ],
        ],
    ),
    "mean_iou": (
        {"predictions": "A list of masks, each a list of rows of class ids", "references": "The true masks"},
        [
            ["[[[0, 0], [1, 2]]]", "[[[0, 1], [1, 2]]]", '{"num_labels": 4}'],
            ["[[[0, 0], [1, 2]]]", "[[[0, 255], [1, 2]]]", '{"num_labels": 4, "ignore_index": 255, "absent": "skip"}'],
        ],
    ),
    "topk_accuracy": (
        {"predictions": "A row of class scores for each item", "references": "The true class of each item"},
        [
            ["[[0.6, 0.3, 0.1],\n [0.2, 0.3, 0.5]]", "[0, 1]", '{"k": [1, 2]}'],
            ["[[0, 0], [0, 0]]", "[0, 0]", '{"k": 1, "ties": "worst"}'],
        ],
    ),
}


def build_page(folder: Path) -> gr.Blocks:
    """Return the page of the metric whose script is in `folder`."""
    [name] = [name for name in _PAGES if (folder / f"{name}.py").is_file()]
    metric = evaluate.load(str(folder / f"{name}.py"))
    input_hints, examples = _PAGES[name]
    hints = {**input_hints, "options": "Any other arguments, as a JSON object"}

    def compute(*texts: str) -> dict[str, Any]:
        texts_by_box = dict(zip(hints, texts, strict=True))
        try:
            result = metric.compute(**_parse(texts_by_box))
        except ValueError as error:
            # Gradio shows the message as HTML, and messages quote the input.
            raise gr.Error(html.escape(str(error), quote=False), print_exception=False) from None
        return {key: _without_nan(value) for key, value in result.items()}

    with gr.Blocks(title=name, analytics_enabled=False) as page:
        gr.Markdown(f"# {name}\n{metric.description}")
        with gr.Row():
            with gr.Column():
                boxes = []
                for label, example in zip(hints, examples[0], strict=True):
                    lines = 1 if label == "options" else 3
                    boxes.append(gr.Textbox(example, label=label, info=hints[label], lines=lines))
                button = gr.Button("Compute", variant="primary")
            result = gr.JSON(label="result")
        button.click(compute, boxes, result, api_name="compute")
        gr.Examples(examples, boxes, cache_examples=False)
        card = (folder / "README.md").read_text(encoding="utf-8")
        gr.Markdown(card[card.index("\n## ") :])
    return page


def _parse(texts: dict[str, str]) -> dict[str, Any]:
    """Return the arguments of `compute`, from the JSON in each box."""
    values = {}
    for label, text in texts.items():
        if len(text or "") > _MOST_CHARACTERS:
            raise ValueError(f"{label}: this page takes {_MOST_CHARACTERS:,} characters. Use Python for more.")
        try:
            values[label] = json.loads(text) if text and text.strip() else None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{label}: expected JSON, such as the examples below: {error}") from None
    options = values.pop("options") or {}
    if not isinstance(options, dict) or "self" in options:
        raise ValueError('options: expected a JSON object, such as {"percent": true}.')
    if isinstance(options.get("num_labels"), int) and options["num_labels"] > _MOST_LABELS:
        raise ValueError(f"num_labels: this page takes {_MOST_LABELS:,} classes. Use Python for more.")
    if isinstance(options.get("label_map"), dict):  # JSON's keys are strings
        options["label_map"] = {int(old): new for old, new in options["label_map"].items()}
    return {**values, **options}


def _without_nan(value: Any) -> Any:
    """Return an array as a list with None for NaN, which JSON lacks, and any other value as it is."""
    if not hasattr(value, "tolist"):
        return value
    return [None if math.isnan(item) else item for item in value.tolist()]


if __name__ == "__main__":
    build_page(Path(__file__).resolve().parent).launch()
