"""Speed and memory of the loaders. Needs CMC_EVAL_TEST_DATA."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av
import datasets
import numpy as np
from PIL import Image
from torchvision.datasets import ImageFolder

from cmc_eval import load_dataset
from cmc_eval.data.content import item_digests
from cmc_eval.data.sources.builder import WRITE_BUFFER_BYTES
from cmc_eval.data.sources.layouts.choice import folder_source
from cmc_eval.files.video import evenly_spaced_frames

FRAMES = 8
FOLDER_FILES = 10_000
LISTED_FILES = 100_000
# The high-water mark of this process alone: getrusage also counts the parent that it was forked from.
PRINT_PEAK = "\nprint(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"
CONVERSIONS = {
    "load_dataset": "import sys, cmc_eval\n"
    "cmc_eval.load_dataset('stl10', data_dir=sys.argv[1], allow_partial=True, cache_dir=sys.argv[2])",
    "export-dataset": "import sys; from cmc_eval.cli.main import main\n"
    "assert not main(['export-dataset', 'stl10', '--data-dir', sys.argv[1], '--allow-partial', '--out', sys.argv[2]])",
}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def convert_every_frame(path: Path) -> np.ndarray:
    with av.open(str(path)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return np.stack([frames[(2 * part + 1) * len(frames) // (2 * FRAMES)] for part in range(FRAMES)])


def video_speed(data: Path) -> None:
    clips = sorted((data / "ucf101").rglob("*.avi"))
    ours = peer = 0.0
    for clip in clips:  # in turns, so that a busy machine slows both alike
        assert np.array_equal(evenly_spaced_frames(clip, FRAMES), convert_every_frame(clip))
        ours += seconds(lambda clip=clip: evenly_spaced_frames(clip, FRAMES))
        peer += seconds(lambda clip=clip: convert_every_frame(clip))
    print(f"| {FRAMES} frames of each of {len(clips)} UCF-101 clips | ms per clip | ratio |\n|---|---|---|")
    print(f"| PyAV, converting every frame | {1000 * peer / len(clips):.1f} | 1.0 |")
    print(f"| evenly_spaced_frames | {1000 * ours / len(clips):.1f} | {peer / ours:.1f} |\n")


def peak_memory(data: Path) -> None:
    excerpt = data / "stl10_excerpt" / "stl10_binary"
    print(f"| Peak memory, MiB (write buffer {WRITE_BUFFER_BYTES >> 20}) | 3,000 images | 30,000 images | growth |")
    print("|---|---|---|---|")
    for name, script in CONVERSIONS.items():
        peaks = []
        for copies in (15, 150):
            with tempfile.TemporaryDirectory() as raw, tempfile.TemporaryDirectory() as out:
                for file in excerpt.glob("*.bin"):
                    Path(raw, file.name).write_bytes(file.read_bytes() * copies)
                done = subprocess.run(
                    [sys.executable, "-c", script + PRINT_PEAK, raw, out], capture_output=True, check=True
                )
                peaks.append(int(done.stdout.split()[-1]) / 1024)
        print(f"| {name} on STL-10 | {peaks[0]:.0f} | {peaks[1]:.0f} | {peaks[1] - peaks[0]:+.0f} |")
    print()


def folder_speed() -> None:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        for number in range(FOLDER_FILES):
            path = Path(folder, "train", f"class{number % 100}", f"{number}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (8, 8), number).save(path)
        peer = [seconds(lambda: datasets.load_dataset("imagefolder", data_dir=folder, cache_dir=cache)) for _ in "12"]
        ours = [seconds(lambda: load_dataset(folder, cache_dir=cache)) for _ in "12"]
        train = load_dataset(folder, cache_dir=cache)["train"]
        digests = [seconds(lambda: item_digests(train, "image", cache_dir=cache)) for _ in "12"]
    print(f"| {FOLDER_FILES:,} small images in class folders | first, s | again, s |\n|---|---|---|")
    for name, (first, again) in {
        "datasets' imagefolder": peer,
        "load_dataset": ours,
        "content digests": digests,
    }.items():
        print(f"| {name} | {first:.2f} | {again:.2f} |")


def listing_speed() -> None:
    """Empty files will do, as recognising a layout reads none."""
    names = [
        f"{'test' if number % 5 == 0 else 'train'}/class{number // 100}/{number}.png" for number in range(LISTED_FILES)
    ]
    print(f"\n| Recognising and listing {LISTED_FILES:,} files | s | times ImageFolder's |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).touch()
        peer = seconds(lambda: [ImageFolder(Path(folder, split)) for split in ("train", "test")])
        for layout in ("class folders", "a table"):
            ours = seconds(lambda: folder_source(Path(folder)))
            print(f"| {layout} | {ours:.2f} | {ours / peer:.1f} |")
            Path(folder, "labels.csv").write_text(
                "file,label\n" + "".join(f"{name},{'ab'[len(name) % 2]}\n" for name in names)
            )


if __name__ == "__main__":
    if "CMC_EVAL_TEST_DATA" not in os.environ:
        sys.exit("Set CMC_EVAL_TEST_DATA to the folder of dataset excerpts.")
    datasets.disable_progress_bars()
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    video_speed(Path(os.environ["CMC_EVAL_TEST_DATA"]))
    if sys.platform == "linux":
        peak_memory(Path(os.environ["CMC_EVAL_TEST_DATA"]))
    folder_speed()
    listing_speed()
