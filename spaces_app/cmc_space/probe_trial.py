"""Trying a probe that was just trained on new images, right under its score."""

import shutil
import zipfile
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from matplotlib.colors import to_hex
from transformers import AutoModel

from cmc_eval import InputError, Result, predict, read_image, register
from cmc_eval.display import Picture, Section, Table, class_colours, depth_colours, thumbnail
from cmc_eval.uploads import report_animations
from cmc_space import limits
from cmc_space.answer import Bars, PictureGrid, render
from cmc_space.encoders import MODEL_QUEUE
from cmc_space.form import QUIETLY, Form, file_box, html_box, waiting_in
from cmc_space.probe_use import BAG_PATTERN, labels_bags
from cmc_space.request import SpaceError, new_request
from cmc_space.score_pictures import sharp_thumbnail
from cmc_space.stopping import stoppable

_SIDE = 320
_SHOWN_OF_A_BAG = 6
_BAR_COLOUR = "#4f46e5"
_FIXED_COLUMNS = ["id", "group", "prediction", "confidence"]


def add_trial(form: Form) -> None:
    with form.under_score:
        images, panel = file_box("Try the probe on new images", file_count="multiple"), html_box()

    def show(download: str | None, files: list[str] | None) -> str:
        if not files:
            return ""
        try:
            with stoppable(None, "trial", uses_a_model=True), new_request([files], {}) as request:
                blocks = _try_probe(request.scratch, download, files)
                return render("blocks", blocks, request.caveats())
        except (InputError, SpaceError) as error:
            return render("unread", str(error))

    def reset(download: str | None) -> tuple[Any, None, str]:
        return gr.update(visible=download is not None), None, ""

    form.downloaded.change(reset, form.downloaded, [form.under_score, images, panel], **QUIETLY)
    images.change(
        show, [form.downloaded, images], panel, trigger_mode="always_last", **QUIETLY, **waiting_in(MODEL_QUEUE)
    )


def _try_probe(scratch: Path, download: str | None, images: list[str]) -> list[Section | Bars]:
    """`download` is the zip that this server made for this visitor."""
    if not download or not Path(download).is_file():
        raise InputError("The probe has been deleted, as every file here is within an hour. Train it again.")
    run = scratch / "run"
    with zipfile.ZipFile(download) as archive:
        archive.extractall(run)
    result = Result.load(run)
    is_one_bag = labels_bags(result)
    limits.require_at_most(len(images), limits.TRIAL_BAG_IMAGES if is_one_bag else limits.TRIAL_IMAGES, "new images")
    limits.require_small_images(images)

    if result.task in ("segmentation", "depth"):
        return _predicted_maps(run, result.task, images)
    if is_one_bag:
        bag = scratch / "new" / "bag"
        bag.mkdir(parents=True)
        for number, image in enumerate(images):
            shutil.copyfile(image, bag / f"{number}_{Path(image).name}")
        table = predict(run, bag.parent, group_pattern=BAG_PATTERN, cache_dir=scratch / ".cache")
        pictures = [_picture(image) for image in images[:_SHOWN_OF_A_BAG]]
        shown = [Section("New bag", f"All {len(images)} images count as one bag.", pictures=pictures)]
    else:
        table = predict(run, list(map(str, images)), cache_dir=scratch / ".cache")
        shown = [Section("New image", pictures=[_picture(image)]) for image in images]

    blocks: list[Section | Bars] = []
    for section, (_, row) in zip(shown, table.iterrows(), strict=True):
        blocks += [section, _predicted(result.task, row["prediction"], row.drop(_FIXED_COLUMNS).to_dict())]
    return blocks


def _picture(image: str) -> Picture:
    return Picture(thumbnail(read_image(image), _SIDE), [Path(image).name])


def _predicted(task: str, prediction: Any, outputs: dict[str, float]) -> Section | Bars:
    """Every output is shown: numbers and tags in the order of the table, and classes from the likeliest."""
    if task == "regression":
        rows = [[name, f"{value:.4g}"] for name, value in (outputs or {"the number": prediction}).items()]
        return Section("Predicted", table=Table(["number", "value"], rows))
    names = list(outputs) if task == "tagging" else sorted(outputs, key=lambda name: -outputs[name])
    return Bars("Predicted", "Probability, in percent.", [(name, outputs[name], _BAR_COLOUR) for name in names])


def _predicted_maps(run: Path, task: str, images: list[str]) -> list[Section | Bars]:
    register()
    model = AutoModel.from_pretrained(run / "probe")
    report_animations(images)
    blocks = []
    for image in images:
        limits.require_not_elongated(read_image(image).size, image)
        blocks += _segmented(model, image) if task == "segmentation" else _with_depth(model, image)
    return blocks


def _segmented(model: Any, image: str) -> list[Section | Bars]:
    mask = model.segment(image)
    labels, areas = np.unique(mask, return_counts=True)
    bars = [
        (model.config.id2label[label], area / mask.size, to_hex(class_colours(label) / 255))
        for label, area in zip(labels.tolist(), areas.tolist(), strict=True)
    ]
    predicted = Picture(sharp_thumbnail(class_colours(mask)), ["predicted"])
    shown = PictureGrid("New image", pictures=[_picture(image), predicted], columns=2)
    return [shown, Bars("Predicted", "Share of the pixels, in percent.", bars)]


def _with_depth(model: Any, image: str) -> list[Section | Bars]:
    depth = model.predict(image)
    near, far = float(depth.min()), float(depth.max())
    caption = ["predicted", f"{near:.2f} m (dark) to {far:.2f} m (yellow)"]
    predicted = Picture(sharp_thumbnail(depth_colours(depth, near, far)), caption)
    return [PictureGrid("New image", pictures=[_picture(image), predicted], columns=2)]
