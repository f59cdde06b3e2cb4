"""Each tab's example, made on first use from generated data or from what scikit-learn ships."""

import functools
import io
import tempfile
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from PIL import Image, ImageDraw
from sklearn.cross_decomposition import CCA
from sklearn.datasets import load_digits, load_sample_image
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from cmc_eval import probe
from cmc_space.archives import zipped
from cmc_space.encoders import probe_encoders, require_available

CREDIT = (
    "The examples are generated, or come with scikit-learn: the UCI handwritten digits (Alpaydin and Kaynak) and two "
    "photographs (danielbuechele and vultilion on Flickr, CC BY 2.0)."
)
_FOLDER = tempfile.TemporaryDirectory(prefix="cmc-examples-")
_DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def _made_once(make: Callable[[Path], Any]) -> Callable[[], Any]:
    made = functools.cache(make)
    lock = threading.Lock()

    def example() -> Any:
        with lock:
            return made(Path(_FOLDER.name))

    return example


@_made_once
def embeddings(folder: Path) -> list[Any]:
    """Two views of each digit, its even and its odd rows of pixels, stand in for images and texts."""
    digits = load_digits().images
    views = [PCA(16).fit_transform(digits[:, first::2].reshape(len(digits), -1)) for first in (0, 1)]
    sides = CCA(10).fit(*(view[100:] for view in views)).transform(*(view[:100] for view in views))
    files = [folder / "digits_even_rows.npy", folder / "digits_odd_rows.npy"]
    for file, side in zip(files, sides, strict=True):
        np.save(file, side.astype(np.float32))
    return [*map(str, files), "5"]


@_made_once
def class_scores(folder: Path) -> list[Any]:
    """A classifier that saw only 30 digits, so that k matters."""
    pixels, labels = load_digits(return_X_y=True)
    scores = LogisticRegression().fit(pixels[:30] / 16, labels[:30]).decision_function(pixels[-1000:] / 16)
    np.savetxt(folder / "scores.csv", scores, "%.4f", ",", header=",".join(_DIGIT_NAMES), comments="")
    np.savetxt(folder / "labels.csv", np.array(_DIGIT_NAMES)[labels[-1000:]], "%s", header="label", comments="")
    return [str(folder / "scores.csv"), str(folder / "labels.csv"), "1, 3, 5"]


@_made_once
def masks(folder: Path) -> list[Any]:
    """Landscapes of five classes. The predictions are the same scenes, drawn with a shaky hand."""
    rng = np.random.default_rng(0)
    with zipfile.ZipFile(folder / "predicted.zip", "w") as guesses, zipfile.ZipFile(folder / "true.zip", "w") as truths:
        for number in range(12):
            places = rng.uniform((30, 20, 20, 130, 95), (210, 45, 70, 190, 115))
            truths.writestr(f"scene{number:02d}.png", _landscape(*places))
            guesses.writestr(f"scene{number:02d}.png", _landscape(*places + rng.normal(0, 4, len(places))))
    return [str(folder / "predicted.zip"), str(folder / "true.zip"), 5, ""]


@_made_once
def photograph(folder: Path) -> str:
    return _photograph("flower", folder)


@_made_once
def captioned_images(folder: Path) -> list[Any]:
    files = [_photograph("china", folder), photograph()]
    captions = ["a pagoda above a lake", "an orange dahlia"]
    for colour, shape, corners in (("red", "triangle", 3), ("blue", "square", 4), ("green", "circle", 90)):
        image = Image.new("RGB", (448, 448), "#f1f5f9")
        ImageDraw.Draw(image).regular_polygon(
            (224, 224 + (40 if shape == "triangle" else 0), 180), corners, fill=colour
        )
        image.save(folder / f"{shape}.png")
        files.append(str(folder / f"{shape}.png"))
        captions.append(f"a {colour} {shape}")
    return [files, "\n".join(captions)]


@_made_once
def digit_folders(folder: Path) -> str:
    digits = load_digits()
    with zipfile.ZipFile(folder / "digits.zip", "w") as archive:
        for number, (pixels, label) in enumerate(zip(digits.images[:600], digits.target, strict=False)):
            name = f"{'train' if number % 3 else 'test'}/{_DIGIT_NAMES[label]}/{number:03d}.png"
            archive.writestr(name, _as_png(Image.fromarray((255 - pixels * 255 / 16).astype(np.uint8))))
    return str(folder / "digits.zip")


@_made_once
def runs(folder: Path) -> list[str]:
    """The owner's first encoder under two protocols, and its architecture with random weights."""
    encoder = probe_encoders()[0]
    require_available(encoder)
    files: list[str] = []
    for name, source, protocol in (
        ("logreg", encoder, "logreg"),
        ("knn", encoder, "knn"),
        ("random", f"random:{encoder.removeprefix('random:')}", "logreg"),
    ):
        gr.Progress()(len(files) / 3, f"Making the example's run {len(files) + 1} of 3")
        result = probe(source, digit_folders(), layers="all", image_size=64, protocol=protocol, cache_dir=folder)
        result.probe = None
        result.save(folder / name)
        files.append(str(zipped(folder / name, f"{name}.zip")))
    return files


def _photograph(name: str, folder: Path) -> str:
    Image.fromarray(load_sample_image(f"{name}.jpg")).save(folder / f"{name}.jpg", quality=92)
    return str(folder / f"{name}.jpg")


def _landscape(sun_x: float, sun_y: float, house: float, tree: float, horizon: float) -> bytes:
    mask = Image.new("L", (240, 160))
    draw, foot = ImageDraw.Draw(mask), horizon + 20
    draw.circle((sun_x, sun_y), 15, fill=1)
    draw.rectangle((0, horizon, 240, 160), fill=2)
    outline = [(0, 0), (0, 42), (28, 66), (56, 42), (56, 0)]
    draw.polygon([(house + right, foot - up) for right, up in outline], fill=3)
    draw.polygon([(tree, foot), (tree + 20, foot - 80), (tree + 40, foot)], fill=4)
    return _as_png(mask)


def _as_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()
