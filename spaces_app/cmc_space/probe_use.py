"""After a probe is trained: how to use it elsewhere, and trying it on a new image here."""

import os
import shlex
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from transformers import AutoModel, pipeline

from cmc_eval.core.sections import Picture, Section, Table, thumbnail
from cmc_eval.errors import InputError
from cmc_eval.files.archives import unpack
from cmc_eval.files.images import read_image
from cmc_eval.files.palette import class_colours
from cmc_eval.models.registration import register_models
from cmc_eval.report.result import Result
from cmc_space import limits
from cmc_space.answer import Bars, Code
from cmc_space.score_pictures import sharp_thumbnail

_SIDE, _BEST = 320, 5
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
    picture, run = read_image(image), unpack(Path(download), scratch / "run")
    register_models()
    task, original = Result.load(run).task, Picture(thumbnail(picture, _SIDE), [Path(image).name])
    if task in _CODE:
        limits.require_not_elongated(picture.size, image)
        model = AutoModel.from_pretrained(run / "probe")
        return _segmented(model, picture, original) if task == "segmentation" else _with_depth(model, picture, original)
    found = pipeline("image-classification", model=str(run / "probe"), device="cpu")(picture, top_k=_BEST)
    shown = Section("New image", pictures=[original])
    if task == "regression":
        return [
            shown,
            Section(
                "Predicted",
                table=Table(["number", "value"], [[each["label"], f"{each['score']:.4g}"] for each in found]),
            ),
        ]
    return [
        shown,
        Bars("Predicted", "Probability, in percent.", [(each["label"], each["score"], "#4f46e5") for each in found]),
    ]


def _segmented(model: Any, picture: Any, original: Picture) -> list[Section | Bars]:
    mask = model.segment(picture)
    labels, areas = np.unique(mask, return_counts=True)
    bars = [
        (model.config.id2label[label], area / mask.size, to_hex(class_colours(label) / 255))
        for label, area in zip(labels.tolist(), areas.tolist(), strict=True)
    ]
    predicted = Picture(sharp_thumbnail(class_colours(mask)), ["predicted"])
    shown = Section("New image", pictures=[original, predicted], wide_pictures=True)
    return [shown, Bars("Predicted", "Share of the pixels, in percent.", bars)]


def _with_depth(model: Any, picture: Any, original: Picture) -> list[Section | Bars]:
    depth = model.predict(picture)
    shades = colormaps["magma_r"](np.interp(depth, (depth.min(), depth.max()), (0, 1)), bytes=True)[..., :3]
    predicted = Picture(sharp_thumbnail(shades), ["predicted", f"{depth.min():.2f} m (light) to {depth.max():.2f} m"])
    return [Section("New image", pictures=[original, predicted], wide_pictures=True)]
