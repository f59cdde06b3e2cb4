"""Match's captions: a box beside each picture, whose text follows that picture when the images change."""

from pathlib import Path
from typing import Any

import gradio as gr

from cmc_eval import InputError, read_image
from cmc_eval.display import thumbnail
from cmc_space import limits
from cmc_space.answer import render
from cmc_space.form import LIGHT_QUEUE, html_box, line_box, waiting_in

_JOINED = "(count, ...texts) => texts.slice(0, count).map(text => text ?? '').join('\\n')"


def caption_rows(images: gr.File) -> gr.Textbox:
    """Gives a hidden box with a line for each image, which is what the endpoint takes."""
    captions, count = gr.Textbox("", label="Captions", visible=False), gr.Number(0, visible=False)
    shown, kept = gr.State([]), gr.State({})  # the images in the rows; every image's last caption
    rows, pictures, boxes = [], [], []
    for number in range(1, limits.MATCH_PAIRS + 1):
        with gr.Row(visible=False, elem_classes="cmc-caption") as row:
            pictures.append(html_box(scale=0, min_width=64))
            boxes.append(
                line_box(f"Caption {number}", "What it shows", show_label=False, container=False, min_width=120)
            )
        rows.append(row)

    def arrange(files: list[str] | None, joined: str, before: list[str], known: dict[str, str], *texts: str) -> Any:
        files, typed = (files or [])[: limits.MATCH_PAIRS], [text or "" for text in texts[: len(before)]]
        known = known | dict(zip(before, typed, strict=True))
        if joined and joined != "\n".join(typed):  # an example brought its own
            known |= dict(zip(files, joined.split("\n"), strict=False))
        lines, blank = [known.get(file, "") for file in files], [""] * (limits.MATCH_PAIRS - len(files))
        visible = [gr.update(visible=at < len(files)) for at in range(limits.MATCH_PAIRS)]
        return "\n".join(lines), len(files), [*files], known, *visible, *map(_picture, files), *blank, *lines, *blank

    quietly = {"api_visibility": "private", "show_progress": "hidden"}
    outputs = [captions, count, shown, kept, *rows, *pictures, *boxes]
    images.change(arrange, [images, captions, shown, kept, *boxes], outputs, **quietly, **waiting_in(LIGHT_QUEUE))
    # Not `input`, which misses text pasted with the mouse.
    gr.on([box.change for box in boxes], None, [count, *boxes], captions, js=_JOINED, trigger_mode="multiple")
    return captions


def _picture(file: str) -> str:
    try:
        limits.require_small_images([file])
        source = thumbnail(read_image(file), 128)
    except InputError:  # Match says why
        source = ""
    return render("small_picture", source, Path(file).name)
