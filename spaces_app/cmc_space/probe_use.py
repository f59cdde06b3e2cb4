"""How a visitor uses a downloaded probe on their own machine."""

import os
import shlex

from cmc_eval import Result
from cmc_space.answer import Code

BAG_PATTERN = "^([^/]+)/"  # the folder that an image lies in
_FOR_AN_IMAGE = """import cmc_eval

table = cmc_eval.predict("run", ["new.jpg"])  # or a folder; a row for each image
print(table.iloc[0].to_string())"""
_FOR_BAGS = f"""import cmc_eval

table = cmc_eval.predict("run", "new", group_pattern="{BAG_PATTERN}")  # new/ has a folder for each bag
print(table.iloc[0].to_string())"""
_FOR_MAPS = {
    "segmentation": """import cmc_eval

model = cmc_eval.SegmentationProbe.from_pretrained("run/probe")
print(model.segment("new.jpg"), model.config.id2label)  # a class id for each pixel""",
    "depth": """import cmc_eval

model = cmc_eval.DepthProbe.from_pretrained("run/probe")
print(model.predict("new.jpg"))  # metres, for each pixel""",
}


def labels_bags(result: Result) -> bool:
    return bool(result.protocol.get("bags"))


def usage(result: Result, archive: str) -> list[Code]:
    space = os.environ.get("SPACE_ID")  # set by the Hub, where the Space is also the package's source
    install = (
        f"pip install git+https://huggingface.co/spaces/{space}" if space else "pip install .  # in a clone of cmc-eval"
    )
    if labels_bags(result):
        labelling = Code("Label new bags", _FOR_BAGS, "python")
    else:
        labelling = Code("Label a new image", _FOR_MAPS.get(result.task, _FOR_AN_IMAGE), "python")
    return [
        Code("To use the probe, install cmc-eval (Python 3.11 or later)", install),
        Code("Unpack the download", shlex.join(["python", "-m", "zipfile", "-e", archive, "run"])),
        labelling,
    ]


def readme(steps: list[Code]) -> str:
    about = (
        "# A probe trained by cmc-eval\n\nOpen `report.html` for its scores; `result.json` is their record. "
        "`probe/` holds the frozen encoder and the trained head, which keep the encoder's licence.\n"
    )
    return about + "".join(f"\n{step.title}:\n\n```{step.language}\n{step.text}\n```\n" for step in steps)
