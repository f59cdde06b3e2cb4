"""Turns the trials of a segmentation run into its Result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmc_eval.features import processes
from cmc_eval.metrics.confusion import iou_scores
from cmc_eval.probes.segmentation_probe import SegmentationProbe
from cmc_eval.results.record import Result
from cmc_eval.results.tally import BOOTSTRAP_DRAWS, bootstrap_weights, percentile_interval
from cmc_eval.tasks.job import Job, describe_encoder, describe_spread
from cmc_eval.tasks.options import ProbeOptions
from cmc_eval.tasks.segmentation.frames import Frames
from cmc_eval.tasks.segmentation.report import segmentation_sections
from cmc_eval.tasks.segmentation.scoring import VALIDATION_PIXELS, PixelCounts
from cmc_eval.tasks.segmentation.training import KeptHead, Schedule


@dataclass(frozen=True)
class Trial:
    """What one seed came to, by layer."""

    probe: SegmentationProbe
    fitting: Frames
    validation: Frames | None
    test: Frames
    kept: dict[str, KeptHead]
    validated: dict[str, PixelCounts]
    selected: str
    tested: dict[str, PixelCounts]


def build_result(
    job: Job[ProbeOptions], schedule: Schedule, trials: Sequence[Trial], digests: Mapping[str, np.ndarray]
) -> Result:
    """Further seeds add a spread and change nothing else. `digests` identify each split's images."""
    first = trials[0]
    probe, counts = first.probe.with_one_head(first.kept[first.selected].index), first.tested[first.selected]
    names = [probe.config.id2label[label] for label in range(probe.config.num_labels)]
    layers = {layer: _describe_layer(first, layer) for layer in first.kept}
    classes = _describe_classes(counts, names)
    if absent := [each["name"] for each in classes if not each["pixels"]]:
        job.note(
            f"{len(absent)} classes have no test pixels and count as 0 in mIoU: {', '.join(map(repr, absent[:10]))}. "
            "Check --num-labels and --ignore-index."
        )
    train, test = first.fitting.split, first.test.split
    # Scores under another set of classes are not comparable, so it is part of the test set's fingerprint.
    scored_classes = counts.classes.astype(np.int64)
    whole_image = probe.config.whole_image | {"crop": None}
    return job.result(
        encoder=describe_encoder(probe.encoder) | {"preprocessing": whole_image},
        dataset=job.describe_dataset(
            [digests[train.name], train.mask_digests],
            [_images_alone(digests[test.name]), test.mask_digests, scored_classes],
            classes=len(classes),
            num_labels=len(names),
            ignore_index=counts.ignore_index,
        ),
        protocol=_describe_protocol(job, schedule, first, len(trials)),
        layers=list(layers.values()),
        selected_layer=first.selected,
        scores=layers[first.selected]["test"],
        intervals=layers[first.selected]["intervals"],
        spread=describe_spread(
            "seeds", [each.probe.config.seed for each in trials], [each.tested[each.selected].scores for each in trials]
        ),
        details={"class_names": names, "classes": classes},
        tallies=counts.tallies(),
        outcomes=dict(zip(("intersection", "predicted", "reference"), counts.by_image.swapaxes(0, 1), strict=True)),
        probe=probe,
        sections=processes.on_main(lambda: segmentation_sections(probe, first.test, counts, classes)),
    )


def _images_alone(digests: np.ndarray) -> np.ndarray:
    """Without the depth maps' digests, so that encoders of other views have the same test set."""
    return np.ascontiguousarray(digests[:, :16])


def _describe_layer(trial: Trial, layer: str) -> dict[str, Any]:
    counts, config = trial.tested[layer], trial.probe.config
    reads = config.heads[trial.kept[layer].index]["layers"]
    return {
        "name": layer,
        "validation": trial.validated[layer].scores if trial.validated else {},
        "test": counts.scores,
        "intervals": {key: tally.interval() for key, tally in counts.tallies().items()},
        "chosen": trial.kept[layer].chosen,
        "reads": reads,
        "dimensions": sum(config.channels[each] for each in reads),
    }


def _describe_classes(counts: PixelCounts, names: Sequence[str]) -> list[dict[str, Any]]:
    """A class's interval is over the draws in which it occurs, and needs two images. What is undefined is None."""
    totals, images = counts.by_image.sum(axis=0), np.count_nonzero(counts.by_image[:, 2], axis=0)
    scores, flat = iou_scores(totals), counts.by_image.reshape(len(counts.by_image), -1).astype(np.float64)
    summed = np.concatenate([weights @ flat for weights in bootstrap_weights(len(flat), 0)])
    draws = iou_scores(summed.reshape(-1, *totals.shape))["per_category_iou"].T
    return [
        {
            "id": label,
            "name": names[label],
            "iou": _number(scores["per_category_iou"][label]),
            "interval": percentile_interval(own[~np.isnan(own)]) if images[label] > 1 else None,
            "accuracy": _number(scores["per_category_accuracy"][label]),
            "pixels": int(totals[2, label]),
            "images": int(images[label]),
        }
        for label, own in zip(counts.classes.tolist(), draws[counts.classes], strict=True)
    ]


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _describe_protocol(job: Job[ProbeOptions], schedule: Schedule, first: Trial, seeds: int) -> dict[str, Any]:
    kept, heads = first.kept[first.selected], first.probe.config.heads
    validation = None
    if first.validation is not None:
        validation = {
            "source": "part of train" if first.validation.split is first.fitting.split else "validation split",
            "size": len(first.validation),
            "score": "mean_iou",
            "pixels_per_image_each_epoch": VALIDATION_PIXELS,
        }
    return {
        "name": schedule.head,
        "seed": job.options.seed,
        "seeds": seeds,
        "last_blocks": max(len(spec["layers"]) for spec in heads),
        "reads": heads[kept.index]["layers"],
        "head_parameters": sum(parameter.numel() for parameter in first.probe.heads[kept.index].parameters()),
        **schedule.describe(),
        **kept.chosen,
        "fitted_on": len(first.fitting),
        "validation": validation,
        "layer_choice": "on validation" if validation else "as the deepest, with no validation",
        "test_crops": 1,
        "scored_at": "the masks' full size",
        "interval": f"bootstrap of {BOOTSTRAP_DRAWS} over images",
    }
