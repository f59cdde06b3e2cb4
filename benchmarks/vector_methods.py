"""Whole runs of every method that reads vectors, at ten times the rows and at ten times the classes. Linux only.

The features are generated and precomputed, with a fifth as test. `attentive` reads tokens, which only an encoder gives,
so it gets tiny images and one random block of a ViT. Each run is a new process, PyTorch and all.
"""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from scale import in_new_process

ROWS, WIDTH, CLASSES = 5000, 384, 20
BAG_SIZE, IMAGE_SIDE, EPOCHS = 5, 16, 2
METHODS = {
    **{name: {"protocol": name} for name in ("logreg", "ridge", "knn", "mieb", "neighbors", "cluster", "mieb-cluster")},
    "RankMe": {"target": "none"},
}


def write_arrays(folder: Path, rows: int, width: int, classes: int) -> Path:
    """Classes that overlap, in features with a decaying spectrum."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((classes, 64), np.float32) * 0.5
    mixing = rng.standard_normal((64, width), np.float32) / np.arange(1, 65, dtype=np.float32)[:, None] ** 0.5
    for split, count in (("train", rows - rows // 5), ("test", rows // 5)):
        labels = rng.permutation(count) % classes
        latent = centres[labels] + rng.standard_normal((count, 64), np.float32)
        (folder / split).mkdir(parents=True)
        np.save(folder / split / "last.npy", latent @ mixing + rng.random((count, width), np.float32))
        np.save(folder / split / "labels.npy", labels)
    return folder


def write_bags(arrays: Path) -> Path:
    """The same rows, in bags of one class each."""
    folder = shutil.copytree(arrays, arrays.with_suffix(".bags"))
    for split in folder.iterdir():
        labels = np.load(split / "labels.npy")
        order = np.argsort(labels, kind="stable")
        np.save(split / "last.npy", np.load(split / "last.npy")[order])
        lines = [f"{split.name}{row // BAG_SIZE},{label}\n" for row, label in enumerate(labels[order])]
        (split / "items.csv").write_text("slide_id,label\n" + "".join(lines))
        (split / "labels.npy").unlink()
    return folder


def write_images(arrays: Path) -> Path:
    """Noise, with the same labels."""
    rng = np.random.default_rng(0)
    folder = arrays.with_suffix(".images")
    for split in arrays.iterdir():
        for row, label in enumerate(np.load(split / "labels.npy")):
            path = folder / split.name / f"class {label}" / f"{row}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(IMAGE_SIDE, IMAGE_SIDE, 3), dtype=np.uint8)).save(path)
    return folder


def write_vit(folder: Path) -> str:
    """It gives five tokens for an image."""
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1}
    ViTModel(ViTConfig(image_size=IMAGE_SIDE, patch_size=IMAGE_SIDE // 2, **sizes)).save_pretrained(folder)
    ViTImageProcessor(size={"height": IMAGE_SIDE, "width": IMAGE_SIDE}).save_pretrained(folder)
    return str(folder)


def probe(folder: Path, options: dict[str, object], encoder: str = "precomputed") -> float:
    """Return the seconds of the run, without those of the first imports."""
    from cmc_eval import probe

    start = time.perf_counter()
    probe(encoder, folder, device="cpu", cache_dir=folder.parent / "cache", **options)
    return time.perf_counter() - start


def print_row(name: str, folders: list[Path], options: dict[str, object], encoder: str = "precomputed") -> None:
    measured = [in_new_process(probe, folder, options, encoder) for folder in folders]
    print(
        f"| `{name}` |", " | ".join(f"{seconds:.1f} s, {peak:,.0f} MB" for seconds, peak in measured), "|", flush=True
    )


def main() -> None:
    shapes = [(ROWS, CLASSES), (10 * ROWS, CLASSES), (ROWS, 10 * CLASSES)]
    print("| Method |", " | ".join(f"{rows:,} rows, {classes} classes" for rows, classes in shapes), "|")
    print("|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folders = [write_arrays(Path(scratch, f"{rows}-{classes}"), rows, WIDTH, classes) for rows, classes in shapes]
        for name, options in METHODS.items():
            print_row(name, folders, options)
        print_row("mil", list(map(write_bags, folders)), {"protocol": "mil", "epochs": EPOCHS})
        vit = write_vit(Path(scratch, "vit"))
        print_row("attentive", list(map(write_images, folders)), {"protocol": "attentive", "epochs": EPOCHS}, vit)

        print("\n| Method | 25,000 x 32, 5,000 classes |\n|---|---|")
        folder = write_arrays(Path(scratch, "many"), 25_000, 32, 5000)
        for name in ("logreg", "ridge"):
            seconds, peak = in_new_process(probe, folder, {"protocol": name, "l2": 0.01})
            print(f"| `{name}` with `--l2` | {seconds:.1f} s, {peak:,.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
