"""Run by torchrun: segmentation and retrieval on two processes. Each writes down the scores that it was given."""

import json
import sys
from pathlib import Path

import cmc_eval
from cmc_eval.core.runtime.processes import Processes
from tests.image_text_models import captioned, distinct_captions, noise_pictures
from tests.mask_scenes import QUICK, scene_data, tiny_encoder


def pairs():
    return captioned(noise_pictures(40), [[caption] for caption in distinct_captions(40)])


if __name__ == "__main__":
    root = Path(sys.argv[1])
    shared = {"device": "cpu", "cache_dir": root / "cache"}
    segmented = cmc_eval.probe(tiny_encoder(), scene_data(), out=root / "masks", layers="1", **QUICK, **shared)
    retrieved = cmc_eval.retrieve(root / "clip", pairs(), out=root / "captions", **shared)
    weights = segmented.probe.heads[0].parts[0].weight.flatten().tolist()
    (root / f"{Processes.current().rank}.json").write_text(json.dumps([segmented.scores, retrieved.scores, weights]))
