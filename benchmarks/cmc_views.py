"""Do more views give better features? Pre-trains on NYU-Depth-V2 frames, and probes each encoder from L alone.

Needs CMC_EVAL_TEST_DATA. What has finished in --out is kept, so the same command resumes.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

import cmc_eval
from cmc_eval.features.surface_normals import NYU_INTRINSICS

FOUR = ["L", "ab", "depth", "normals"]
ENCODERS = {  # the views, and the core view
    "two views": (["L", "ab"], None),
    "four views, full graph": (FOUR, None),
    "four views around L": (FOUR, "L"),
}
NETWORKS = {"arch": "unet", "width": 0.125, "image_size": 64, "intrinsics": NYU_INTRINSICS}
TRAINING = {"optimizer": "adamw", "learning_rate": 0.003, "batch_size": 24, "temperature": 0.1}
PATCHES = {"crop": "patch", "frame_scale": 0.5, "depth_scale": 0.001}
PROBE = {"views": ["L"], "image_size": 120, "last_blocks": 3, "epochs": 40, "learning_rates": [0.01, 0.03]}


def scores(encoder: str, data: Path, out: Path, seed: int) -> dict[str, float]:
    if (out / "result.json").exists():
        return cmc_eval.Result.load(out).scores
    return cmc_eval.probe(
        encoder, data / "nyu_folder", num_labels=14, ignore_index=0, seed=seed, out=out, **PROBE
    ).scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/cmc_views"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--epochs", type=int, default=240)
    args, data = parser.parse_args(), Path(os.environ["CMC_EVAL_TEST_DATA"])
    found: dict[str, list[dict[str, float]]] = {"random weights": []}
    for name, (views, core) in ENCODERS.items():
        for seed in args.seeds:
            folder = args.out / f"{'-'.join(views)}-{core or 'all'}-seed{seed}"
            config, settings = cmc_eval.CMCConfig(views=views, **NETWORKS), TRAINING | PATCHES
            cmc_eval.pretrain(
                config,
                data / "nyu_depth",
                out=folder,
                resume=True,
                core_view=core,
                epochs=args.epochs,
                seed=seed,
                **settings,
            )
            found.setdefault(name, []).append(scores(str(folder), data, args.out / "probes" / folder.name, seed))
            if len(views) == 2:
                found["random weights"].append(
                    scores(f"random:{folder}", data, args.out / "probes" / f"random-seed{seed}", seed)
                )
    print("| Pre-training | Pixel accuracy | mIoU | mIoU by seed |\n|---|---|---|---|")
    for name, runs in found.items():
        means = (f"{100 * statistics.fmean(run[key] for run in runs):.1f}" for key in ("pixel_accuracy", "mean_iou"))
        each = ", ".join(f"{100 * run['mean_iou']:.1f}" for run in runs)
        print(f"| {name} | {' | '.join(means)} | {each} |")


if __name__ == "__main__":
    if "CMC_EVAL_TEST_DATA" not in os.environ:
        sys.exit("Set CMC_EVAL_TEST_DATA to the folder of dataset excerpts.")
    main()
