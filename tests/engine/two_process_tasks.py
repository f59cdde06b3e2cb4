"""Run by torchrun: every pair of target and method on two processes. Each writes down what it was given."""

import json
import sys
from pathlib import Path

import torch
import transformers

import cmc_eval
from cmc_eval.core.runtime.processes import Processes
from cmc_eval.encoders.fingerprints import tensors_fingerprint
from tests.engine.pairs import PAIRS
from tests.tiny import tinted_data


def save_convnext(folder):
    """Once it has run, it cannot be pickled, so a message that held the encoder would fail."""
    torch.manual_seed(0)
    config = transformers.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1], patch_size=2)
    transformers.ConvNextModel(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)


def run_pair(pair, root, **options):
    pair.encoder = root / ("convnext" if pair.method.command == "probe" else "clip")
    return pair.run(pair.data(), device="cpu", **options)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    cache = {"cache_dir": root / "cache"}
    given = {}
    for pair in PAIRS:
        result = run_pair(pair, root, out=root / "runs" / str(pair), **cache)
        weights = result.probe and tensors_fingerprint(result.probe.state_dict())
        given[str(pair)] = {"scores": result.scores, "weights": weights}
    images = tinted_data(60, 24)
    table = cmc_eval.predict(root / "runs/LogisticRegression-class-images", list(images["test"]["image"]), **cache)
    given["predict"] = table["prediction"].tolist()
    given["audit"] = str(cmc_eval.audit(root / "convnext", images, out=root / "audit", **cache))
    (root / f"{Processes.current().rank}.json").write_text(json.dumps(given))
