"""After a probe is trained: how to use it elsewhere, and trying it on a new image here."""

import os
import shlex
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from transformers import AutoModel, pipeline

from cmc_eval import InputError, Result, read_image, register
from cmc_eval.display import Picture, Section, Table, class_colours, thumbnail
from cmc_space import limits
from cmc_space.answer import Bars, Code
from cmc_space.score_pictures import sharp_thumbnail

_SIDE = 320
_BEST = 5
_BY_PIPELINE = """from transformers import pipeline

import cmc_eval

cmc_eval.register()
predict = pipeline("image-classification", model="run/probe")
print(predict("new.jpg"))"""
_CODE = {
    "segmentation": """import cmc_eval

model = cmc_eval.SegmentationProbe.from_pretrained("run/probe")
print(model.segment("new.jpg"), model.config.id2label)  # a class id for each pixel""",
    "depth": """import cmc_eval

model = cmc_eval.DepthProbe.from_pretrained("run/probe")
print(model.predict("new.jpg"))  # metres, for each pixel""",
}


def usage(task: str, archive: str) -> list[Code]:
    space = os.environ.get("SPACE_ID")  # set by the Hub, where the Space is also the package's source
    install = (
        f"pip install git+https://huggingface.co/spaces/{space}" if space else "pip install .  # in a clone of cmc-eval"
    )
    return [
        Code("To use the probe, install cmc-eval (Python 3.11 or later)", install),
        Code("Unpack the download", shlex.join(["python", "-m", "zipfile", "-e", archive, "run"])),
        Code("Label a new image", _CODE.get(task, _BY_PIPELINE), "python"),
    ]


def readme(steps: list[Code]) -> str:
    about = (
        "# A probe trained by cmc-eval\n\nOpen `report.html` for its scores; `result.json` is their record. "
        "`probe/` holds the frozen encoder and the trained head, which keep the encoder's licence.\n"
    )
    return about + "".join(f"\n{step.title}:\n\n```{step.language}\n{step.text}\n```\n" for step in steps)


def try_probe(scratch: Path, download: str | None, image: str) -> list[Section | Bars]:
    """`download` is the zip that this server made for this visitor."""
    if not download or not Path(download).is_file():
        raise InputError("The probe has been deleted, as every file here is within an hour. Train it again.")
    limits.require_small_images([image])
    picture = read_image(image)
    run = scratch / "run"
    with zipfile.ZipFile(download) as archive:
        archive.extractall(run)
    register()
    task = Result.load(run).task
    original = Picture(thumbnail(picture, _SIDE), [Path(image).name])
    if task in _CODE:
        limits.require_not_elongated(picture.size, image)
        model = AutoModel.from_pretrained(run / "probe")
        return _segmented(model, image, original) if task == "segmentation" else _with_depth(model, image, original)
    answers = pipeline("image-classification", model=str(run / "probe"), device="cpu")(
        image, top_k=None if task == "regression" else _BEST
    )
    shown = Section("New image", pictures=[original])
    if task == "regression":
        rows = [[answer["label"], f"{answer['score']:.4g}"] for answer in answers]
        return [shown, Section("Predicted", table=Table(["number", "value"], rows))]
    bars = [(answer["label"], answer["score"], "#4f46e5") for answer in answers]
    return [shown, Bars("Predicted", "Probability, in percent.", bars)]


def _segmented(model: Any, image: str, original: Picture) -> list[Section | Bars]:
    mask = model.segment(image)
    labels, areas = np.unique(mask, return_counts=True)
    bars = [
        (model.config.id2label[label], area / mask.size, to_hex(class_colours(label) / 255))
        for label, area in zip(labels.tolist(), areas.tolist(), strict=True)
    ]
    predicted = Picture(sharp_thumbnail(class_colours(mask)), ["predicted"])
    shown = Section("New image", pictures=[original, predicted], wide_pictures=True)
    return [shown, Bars("Predicted", "Share of the pixels, in percent.", bars)]


def _with_depth(model: Any, image: str, original: Picture) -> list[Section | Bars]:
    depth = model.predict(image)
    shades = colormaps["magma_r"](np.interp(depth, (depth.min(), depth.max()), (0, 1)), bytes=True)[..., :3]
    predicted = Picture(sharp_thumbnail(shades), ["predicted", f"{depth.min():.2f} m (light) to {depth.max():.2f} m"])
    return [Section("New image", pictures=[original, predicted], wide_pictures=True)]
