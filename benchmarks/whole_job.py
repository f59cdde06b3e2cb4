"""The STL-10 job on five layers, beside a plain script that probes one layer per run. Needs CMC_EVAL_TEST_DATA.

Each is timed as a user would run it: in new processes, from empty feature caches.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ENCODER = "resnet18.a1_in1k"


def plain_script(folder: str, layer: int) -> None:
    """It stops the forward pass at its layer, and tries the same 13 strengths on a fifth of train."""
    import datasets
    import numpy as np
    import timm
    import torch
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = timm.create_model(ENCODER, pretrained=True, features_only=True, out_indices=[layer]).eval()
    transform = timm.data.create_transform(96, crop_pct=1.0, interpolation="bicubic")
    data = datasets.load_dataset(folder)
    ready = data.with_transform(lambda rows: {"image": [transform(each.convert("RGB")) for each in rows["image"]]})
    features = {}
    with torch.no_grad():
        for split in data:
            loader = torch.utils.data.DataLoader(ready[split], batch_size=64, num_workers=2)
            features[split] = torch.cat([model(batch["image"])[0].mean(dim=(2, 3)) for batch in loader]).numpy()
    search = GridSearchCV(
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        {"logisticregression__C": 1 / (np.logspace(1, -5, 13) * len(features["train"]))},
        cv=StratifiedShuffleSplit(1, test_size=0.2, random_state=0),
    ).fit(features["train"], list(data["train"]["label"]))
    print(f"plain script, layer {layer}: top-1 {100 * search.score(features['test'], list(data['test']['label'])):.2f}")


def seconds(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True)
    return time.perf_counter() - start


def main() -> None:
    folder = str(Path(os.environ["CMC_EVAL_TEST_DATA"]) / "stl10_parquet")
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--image-size", "96", "--layers", "all", "--cache-dir", scratch, "--out", f"{scratch}/run"]
        command = [
            "-m",
            "cmc_eval",
            "probe",
            "--encoder",
            f"timm/{ENCODER}",
            "--dataset",
            folder,
            "--device",
            "cpu",
            *flags,
        ]
        ours, again = seconds(*command), seconds(*command)
    plain = sum(seconds(__file__, folder, str(layer)) for layer in range(5))
    print(f"ours {ours:.0f} s ({again:.0f} s from the cache), plain script {plain:.0f} s: {plain / ours:.1f}x")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        plain_script(sys.argv[1], int(sys.argv[2]))
    else:
        main()
