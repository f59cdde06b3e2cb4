"""The solver and kNN on generated features that stay on disk, at two sizes a factor of ten apart. Linux only.

Each measurement is a new process, whose peak resident memory includes PyTorch and any mapped pages of the cache.
"""

import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from cmc_eval.features.store import FeatureArray, Shard, ShardFolder

T = TypeVar("T")
SHARD, SHARDS, WIDTH, CLASSES, QUERIES = 2048, 630, 1024, 20, 500


def draw(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Classes that overlap, in features with a decaying spectrum."""
    centres = np.random.default_rng(0).standard_normal((CLASSES, 64), np.float32) * 0.4
    mixing = (
        np.random.default_rng(1).standard_normal((64, WIDTH), np.float32)
        / np.arange(1, 65, dtype=np.float32)[:, None] ** 0.5
    )
    rng = np.random.default_rng([2, seed])
    labels = rng.integers(CLASSES, size=count)
    latent = centres[labels] + rng.standard_normal((count, 64), np.float32)
    return latent @ mixing + rng.random((count, WIDTH), np.float32), labels


def measure(method: str, paths: list[Path], labels: np.ndarray) -> tuple[float, float]:
    """Seconds and accuracy."""
    import torch

    from cmc_eval.engine.linear_probe import fit_linear_probe
    from cmc_eval.methods.knn import log_votes
    from cmc_eval.methods.nearest_rows import find_neighbours

    features, (queries, answers) = FeatureArray(paths, [SHARD] * len(paths)), draw(QUERIES, SHARDS)
    start = time.perf_counter()
    if method == "logreg":
        predicted = fit_linear_probe(features, labels, l2=0.01, device="cpu", max_memory=0).predict(queries)
    else:
        neighbours = find_neighbours(features, labels, CLASSES, queries, 200, torch.device("cpu"))
        predicted = log_votes(neighbours, 200).argmax(1)
    return time.perf_counter() - start, float((predicted == answers).mean())


def in_new_process(work: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """Its result, and the peak megabytes of the whole process."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply(work, arguments)
        status = pool.apply(Path("/proc/self/status").read_text)
    return result, next(int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM")) / 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        entry, paths, labels = ShardFolder(Path(cache), "generated", {}), [], []
        for index in range(SHARDS):
            shard, (values, shard_labels) = Shard(np.arange(SHARD), str(index).encode()), draw(SHARD, index)
            entry.write(shard, values)
            paths.append(entry.shard_path(shard))
            labels.append(shard_labels)
        print("method       rows  features, MB  peak memory, MB  seconds  top-1")
        for method in ("logreg", "knn"):
            times = []
            for count in (SHARDS // 10, SHARDS):
                (seconds, accuracy), peak = in_new_process(
                    measure, method, paths[:count], np.concatenate(labels[:count])
                )
                times.append(seconds)
                rows = count * SHARD
                sizes = f"{rows:9,}  {rows * WIDTH * 4 / 1e6:12,.0f}  {peak:15,.0f}"
                print(f"{method:6}  {sizes}  {seconds:7.1f}  {accuracy:5.1%}")
            print(f"{method}: ten times the rows take {times[1] / times[0]:.1f} times as long", flush=True)


if __name__ == "__main__":
    main()
