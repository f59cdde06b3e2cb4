"""`fit_linear_probe` beside the same sweep with scikit-learn, on real STL-10 features. Needs CMC_EVAL_TEST_DATA.

Both standardise, fit 13 strengths on the same 80% of train, choose on the other 20% and refit on all of it.
"""

import os
import time
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import cmc_eval
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.data.draws import split_for_validation
from cmc_eval.encoders.readers import StackReader
from cmc_eval.features.extraction import Extractor, Readout
from cmc_eval.methods.l2_search import L2_STRENGTHS

FEATURES = [
    ("timm/resnet18.a1_in1k", 96, "stage2", "default"),
    ("facebook/dinov2-small", 98, "block12", "default"),
    ("timm/resnet18.a1_in1k", 96, "stage4", "default"),
    ("timm/resnet18.a1_in1k", 96, "stage3", "grid"),
]


def scikit_learn_sweep(features: np.ndarray, labels: np.ndarray) -> Pipeline:
    def classifier(l2: float, count: int) -> LogisticRegression:
        return LogisticRegression(C=1 / (l2 * count), max_iter=1000)

    kept, held = split_for_validation(labels, None, seed=0)
    scaler = StandardScaler().fit(features[kept])
    fitting, validation = scaler.transform(features[kept]), scaler.transform(features[held])
    best = max(
        L2_STRENGTHS,
        key=lambda l2: classifier(l2, len(kept)).fit(fitting, labels[kept]).score(validation, labels[held]),
    )
    return make_pipeline(StandardScaler(), classifier(best, len(labels))).fit(features, labels)


def main() -> None:
    data = cmc_eval.load_dataset(Path(os.environ["CMC_EVAL_TEST_DATA"]) / "stl10_parquet")
    labels = {split: np.array(data[split]["label"]) for split in data}
    runtime, ratios = Runtime.choose("cpu"), []
    print("dimensions  ours, s  scikit-learn, s  ratio  our top-1  its top-1")
    for name, size, layer, pooling in FEATURES:
        encoder = cmc_eval.FrozenEncoder.from_pretrained(name, image_size=size)
        extractor = Extractor(encoder, Readout((layer,), pooling), StackReader(encoder.preprocessing), runtime)
        train, test = (extractor.extract(data[split], split)[layer][:] for split in ("train", "test"))
        seconds, scores = [], []
        for sweep in (lambda *arrays: cmc_eval.fit_linear_probe(*arrays, device="cpu"), scikit_learn_sweep):
            start = time.perf_counter()
            fit = sweep(train, labels["train"])
            seconds.append(time.perf_counter() - start)
            scores.append(100 * (fit.predict(test) == labels["test"]).mean())
        ratios.append(seconds[1] / seconds[0])
        row = f"{train.shape[1]:10}  {seconds[0]:7.2f}  {seconds[1]:15.2f}  {ratios[-1]:4.1f}x"
        print(f"{row}  {scores[0]:9.2f}  {scores[1]:9.2f}", flush=True)
    print(f"geometric mean: {np.exp(np.log(ratios).mean()):.1f}x")


if __name__ == "__main__":
    main()
