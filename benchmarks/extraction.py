"""Extraction from JPEG files to the cache, beside the bare forward pass on ready tensors.

Runs on the best device there is. Speed does not depend on weights or pictures, so both are generated, and it needs
no network. The bare pass gets the same batch size, memory format and precision as ours.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import torch
from PIL import Image
from transformers import BitImageProcessor, Dinov2Config

from cmc_eval import FrozenEncoder
from cmc_eval.features.batches import stream_stacks
from cmc_eval.features.extraction import Extractor, Readout
from cmc_eval.features.reading import StackReader
from cmc_eval.loaders.content import undecoded
from cmc_eval.runtime.machine import Runtime

# Height and width on disk, --image-size for each encoder, and how many images keep two cores busy for ten seconds.
CASES = {
    "ResNet-18": [((375, 500), None, 384), ((96, 96), 96, 2048)],
    "DINOv2-small": [((375, 500), None, 128), ((96, 96), 98, 512)],
}


def write_jpegs(folder: Path, size: tuple[int, int], count: int) -> datasets.Dataset:
    """Smooth shapes with grain: about 100 kB at 500 x 375, like ImageNet's files."""
    rng = np.random.default_rng(0)
    paths = [str(folder / f"{index}.jpg") for index in range(count)]
    grain = rng.normal(0, 12, (*size, 3))
    for path in paths:
        shapes = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)).resize(size[::-1])
        Image.fromarray((np.asarray(shapes) + grain).clip(0, 255).astype(np.uint8)).save(path, quality=92)
    return datasets.Dataset.from_dict({"image": paths}).cast_column("image", datasets.Image())


def dinov2_small(folder: Path) -> str:
    Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518).save_pretrained(folder)
    BitImageProcessor(size={"shortest_edge": 256}).save_pretrained(folder)
    return f"random:{folder}"


@torch.inference_mode()
def bare_pass(encoder: FrozenEncoder, batch: torch.Tensor, count: int, runtime: Runtime) -> None:
    with runtime.autocast():
        for start in range(0, count, len(batch)):
            encoder.backbone.network(batch[: count - start])
    if runtime.device.type != "cpu":
        torch.accelerator.synchronize()


def extract(encoder: FrozenEncoder, data: datasets.Dataset, layers: str, device: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        readout, runtime = Readout(tuple(encoder.resolve_layers(layers))), Runtime.choose(device, cache_dir=cache)
        Extractor(encoder, readout, StackReader(encoder.preprocessing), runtime).extract(data, layers)


def decode(encoder: FrozenEncoder, data: datasets.Dataset, runtime: Runtime) -> None:
    step = runtime.images_per_batch(encoder.preprocessing.crop)
    batches = np.split(np.arange(len(data)), range(step, len(data), step))
    for _ in stream_stacks(undecoded(data), StackReader(encoder.preprocessing), batches, runtime):
        pass


def best_seconds(works: list[Callable[[], None]], rounds: int) -> np.ndarray:
    """The contestants take turns, so that a slow moment of the machine falls on all of them."""
    seconds = np.empty((rounds, len(works)))
    for turn, index in np.ndindex(seconds.shape):
        start = time.perf_counter()
        works[index]()
        seconds[turn, index] = time.perf_counter() - start
    return seconds.min(axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--scale", type=int, help="multiplies the number of images (default: 1, or 100 on CUDA)")
    args = parser.parse_args()
    runtime = Runtime.choose(args.device)
    scale = args.scale or (100 if runtime.device.type == "cuda" else 1)
    print(runtime.describe())
    print(
        "encoder       files     input  bare, images/s  ours, images/s  share  all layers / last  decoding / bare",
    )
    for name, cases in CASES.items():
        for size, image_size, count in cases:
            with tempfile.TemporaryDirectory() as scratch:
                source = "random:resnet18.a1_in1k" if name == "ResNet-18" else dinov2_small(Path(scratch))
                encoder = FrozenEncoder.from_pretrained(source, image_size=image_size).to(runtime.device)
                data = write_jpegs(Path(scratch), size, count * scale)
                batch = encoder.example_input(runtime.images_per_batch(encoder.preprocessing.crop))
                bare_pass(encoder, batch, 2 * len(batch), runtime)
                ours = [partial(extract, encoder, data, layers, args.device) for layers in ("last", "all")]
                ours.append(partial(decode, encoder, data, runtime))
                bare, last, every, decoding = best_seconds(
                    [partial(bare_pass, encoder, batch, len(data), runtime), *ours], args.rounds
                )
            case = f"{name:12}  {size[1]:3} x {size[0]:<3}  {batch.shape[-1]:4}"
            rates = f"{len(data) / bare:14.1f}  {len(data) / last:14.1f}"
            print(f"{case}  {rates}  {bare / last:5.0%}  {every / last:16.2f}x  {decoding / bare:15.0%}", flush=True)


if __name__ == "__main__":
    main()
