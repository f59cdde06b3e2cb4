"""kNN on 100,000 generated rows, a fifth of them queries, beside faiss's exact index. Linux; `pip install faiss-cpu`.

The searches are for the 200 nearest by cosine, from arrays in memory. The whole run is `probe --protocol knn` on the
same arrays from disk, which also searches for its validation items. An idle run is the same on 200 rows.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from scale import in_new_process
from vector_methods import probe, write_arrays

ROWS, CLASSES, K = 100_000, 10, 200


def search(folder: Path, by_faiss: bool) -> tuple[float, np.ndarray]:
    """Return the seconds, and each query's similarity to its last neighbour."""
    train, queries = (np.load(folder / split / "last.npy") for split in ("train", "test"))
    if by_faiss:
        import faiss

        start = time.perf_counter()
        faiss.normalize_L2(train)
        faiss.normalize_L2(queries)
        index = faiss.IndexFlatIP(train.shape[1])
        index.add(train)
        similarities, _ = index.search(queries, K)
    else:
        import torch

        from cmc_eval.methods.nearest_rows import find_neighbours

        labels = np.load(folder / "train" / "labels.npy")
        start = time.perf_counter()
        similarities = find_neighbours(train, labels, CLASSES, queries, K, torch.device("cpu")).similarities.numpy()
    return time.perf_counter() - start, similarities[:, -1]


def main() -> None:
    print("| Features | Our search | faiss | Ratio | Whole run | Its peak above an idle run |\n" + "|---" * 6 + "|")
    for width in (384, 32):
        with tempfile.TemporaryDirectory() as scratch:
            idle, folder = (write_arrays(Path(scratch, str(rows)), rows, width, CLASSES) for rows in (200, ROWS))
            (ours, our_last), (theirs, their_last) = (in_new_process(search, folder, each)[0] for each in (False, True))
            np.testing.assert_allclose(our_last, their_last, atol=1e-5)
            (_, idle_peak), (seconds, peak) = (
                in_new_process(probe, each, {"protocol": "knn"}) for each in (idle, folder)
            )
        features = f"{ROWS:,} x {width}, {4 * ROWS * width / 1e6:.0f} MB"
        searches = f"{ours:.1f} s | {theirs:.1f} s | {theirs / ours:.2f}x"
        print(f"| {features} | {searches} | {seconds:.1f} s | {peak - idle_peak:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
