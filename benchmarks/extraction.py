"""Extraction from JPEG files to the cache, beside the stock model's eager forward pass on ready tensors.

Runs on the best device there is. Speed does not depend on weights or pictures, so both are generated, and it needs
no network. The stock pass is in float32, with our batch size and the memory format that its library loads.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import torch
from PIL import Image
from transformers import BitImageProcessor, Dinov2Config

from cmc_eval import FrozenEncoder
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.encoders.readers import StackReader
from cmc_eval.features.extraction import Extractor, Readout

# Height and width on disk, --image-size for each encoder, and how many images keep two cores busy for several seconds.
CASES = {
    "ResNet-18": [((375, 500), None, 512), ((96, 96), 96, 2048)],
    "DINOv2-small": [((375, 500), None, 160), ((96, 96), 98, 768)],
}
# The operations of the stock DINOv2-small on one image of 224 pixels: 12 blocks on 257 tokens of 384, and the patches.
DINOV2_FLOPS = 12 * (24 * 257 * 384**2 + 4 * 257**2 * 384) + 2 * 256 * 588 * 384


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


def stock_network(encoder: FrozenEncoder) -> torch.nn.Module:
    return copy.deepcopy(encoder.backbone.network).to(memory_format=torch.contiguous_format)


@torch.inference_mode()
def bare_pass(network: torch.nn.Module, batch: torch.Tensor, count: int, runtime: Runtime) -> None:
    with runtime.autocast():
        for start in range(0, count, len(batch)):
            network(batch[: count - start])
    if runtime.device.type != "cpu":
        torch.accelerator.synchronize()


def extract(encoder: FrozenEncoder, data: datasets.Dataset, runtime: Runtime) -> tuple[np.ndarray, int]:
    """The last layer's features, and the number of images encoded."""
    layer = encoder.layer_names[-1]
    extractor = Extractor(encoder, Readout((layer,)), StackReader(encoder.preprocessing), runtime)
    return extractor.extract(data, runtime.precision)[layer][:], extractor.items_encoded


def afresh(encoder: FrozenEncoder, data: datasets.Dataset, runtime: Runtime) -> np.ndarray:
    with tempfile.TemporaryDirectory() as cache:
        return extract(encoder, data, replace(runtime, cache_dir=Path(cache)))[0]


def largest_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float((np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)).max())


def load(name: str, scratch: Path, image_size: int | None) -> FrozenEncoder:
    source = "random:resnet18.a1_in1k" if name == "ResNet-18" else dinov2_small(scratch)
    return FrozenEncoder.from_pretrained(source, image_size=image_size)


def best_seconds(works: list[Callable[[], object]], rounds: int) -> np.ndarray:
    """The contestants take turns, so that a slow moment of the machine falls on all of them."""
    seconds = np.empty((rounds, len(works)))
    for turn, index in np.ndindex(seconds.shape):
        start = time.perf_counter()
        works[index]()
        seconds[turn, index] = time.perf_counter() - start
    return seconds.min(axis=0)


@torch.inference_mode()
def product_rates(device: torch.device) -> dict[str, float]:
    """Operations a second in a large float32 matrix product, by each library that this device has."""
    size = 2048
    left, right = torch.rand(2, size, size, device=device)
    products = {"torch.mm": lambda: torch.mm(left, right)[0, 0].item()}
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        products["oneDNN"] = partial(torch.nn.functional.linear, left.to_mkldnn(), right.to_mkldnn())
    return dict(zip(products, 2 * size**3 / best_seconds(list(products.values()), 10), strict=True))


def share_encoded_again(encoder: FrozenEncoder, data: datasets.Dataset, runtime: Runtime) -> float:
    """After an image is added at the front, which shifts every other."""
    with tempfile.TemporaryDirectory() as cache:
        runtime = replace(runtime, cache_dir=Path(cache))
        extract(encoder, data.select(range(1, len(data))), runtime)
        return extract(encoder, data, runtime)[1] / len(data)


@full_float32()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=int, help="multiplies the number of images (default: 1, or 100 on CUDA)")
    args = parser.parse_args()
    runtime = Runtime.choose(args.device, "fp32")
    scale = args.scale or (100 if runtime.device.type == "cuda" else 1)
    has_bf16 = runtime.device.type != "cpu" or torch.cpu._is_avx512_bf16_supported()
    precisions = ("fp32", "bf16") if has_bf16 else ("fp32",)
    print(runtime.describe())
    print("| Encoder | Files | Input | Stock, images/s | Ours | Features differ by | In bf16 |\n" + "|---" * 7 + "|")
    for name, cases in CASES.items():
        for size, image_size, count in cases:
            with tempfile.TemporaryDirectory() as scratch:
                encoder = load(name, Path(scratch), image_size).to(runtime.device)
                data = write_jpegs(Path(scratch), size, count * scale)
                batch = encoder.example_input(runtime.images_per_batch(encoder.preprocessing.crop)).contiguous()
                works = [partial(bare_pass, stock_network(encoder), batch, len(data), runtime)]
                works += [partial(afresh, encoder, data, replace(runtime, precision=each)) for each in precisions]
                bare, ours, *halved = best_seconds(works, args.rounds)
                some = data.select(range(count // 2))
                error = largest_error(
                    *(afresh(encoder, some, replace(runtime, is_eager=each)) for each in (False, True))
                )
                if (name, image_size) == ("ResNet-18", 96):
                    again = share_encoded_again(encoder, data, runtime)
                if (name, image_size) == ("DINOv2-small", None):
                    our_rate, rates = DINOV2_FLOPS * len(data) / ours, product_rates(runtime.device)
            case = f"| {name} | {size[1]} x {size[0]} | {batch.shape[-1]} | {len(data) / bare:.1f} |"
            in_bf16 = f"{bare / halved[0]:.2f}x" if halved else "not on this CPU"
            print(f"{case} {bare / ours:.2f}x | {100 * error:.5f}% | {in_bf16} |", flush=True)
    print(f"After one image is added, {again:.2%} are encoded.")
    for library, rate in rates.items():
        print(f"DINOv2-small at 224 pixels: {our_rate / rate:.0%} of the {rate / 1e9:.0f} GFLOP/s of {library}.")


if __name__ == "__main__":
    main()
