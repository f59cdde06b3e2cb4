"""How some runs were made, in one paragraph for a paper's methods section. It says only what their records say."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cmc_eval.core.score import Score
from cmc_eval.report.compare.runs import Run
from cmc_eval.report.coverage import interval_coverage

_PROTOCOLS = {
    "logreg": "L2-regularised logistic regression on standardised features",
    "ridge": "ridge regression on standardised features",
    "knn": "a weighted vote of the nearest neighbours by cosine similarity",
    "cmc": "a linear classifier trained by SGD on random crops and flips",
    "attentive": "an attentive probe (learned queries that pool the tokens, and a linear layer) trained by AdamW",
    "mieb": "the MIEB protocol (logistic regression with C = 1 on unscaled features)",
    "linear": "a linear head on the feature maps, trained by AdamW",
    "decoder": "a convolutional decoder on the feature maps, trained by AdamW",
    "bins": "a linear head over 256 depth bins, trained by AdamW",
    "zero-shot": "the cosine similarity of image and text embeddings, with no training",
    "rankme": "RankMe, with no labels",
}
_CHOICES = {
    "l2": "the L2 strength",
    "k": "k",
    "learning_rate": "the learning rate",
    "weight_decay": "the weight decay",
    "epoch": "the epoch",
}


def methods_paragraph(runs: Sequence[Run], kinds: Iterable[Score]) -> str:
    scores = _listed(f"{kind.label} in percent" if kind.is_percent else kind.label for kind in kinds)
    sentences = [
        f"Encoders were frozen and evaluated with {_stated(runs, _tool)}, by {_stated(runs, _protocol)}.",
        f"Features were taken from {_stated(runs, _features)}.",
        *_sentence("Probes were fitted on {}.", runs, _fitting),
        f"Settings: {_stated(runs, _choices)}.",
        *_sentence("Repeats: {}.", runs, _repeats),
        *_sentence("Groups: {}.", runs, _groups),
        *_sentence("Overlap: {}.", runs, _overlap),
        f"We report {scores}, on {_stated(runs, _test_items)}.",
    ]
    return " ".join(sentences)


def statistics_sentences(runs: Sequence[Run], columns: Sequence[Sequence[Run]], with_intervals: bool) -> list[str]:
    """On the intervals that the table shows and the tests that it made."""
    sentences = _sentence("The 95% intervals cover {}.", runs, _coverage) if with_intervals else []
    if compared := [run for column in columns if len(column) > 1 for run in column]:
        are_paired = all(run.statistics for run in compared)
        test = "Differences between encoders were tested at the 5% level"
        test += ", paired on the same test items" if are_paired else ", paired where the runs' outcomes were kept"
        if varied := [run.repeated_over for run in compared if run.repeats > 1]:
            test += f", allowing for the spread over {_listed(varied)}"
        if max(map(len, columns)) > 2:
            test += ", with Holm's correction over all pairs in a column"
        sentences.append(f"{test}.")
    return sentences


def _stated(runs: Sequence[Run], describe: Callable[[Run], str]) -> str:
    """One phrase where all runs agree; else each, with the datasets or the runs that it holds for."""
    holders = defaultdict(list)
    for run in runs:
        holders[describe(run)].append(run)
    if len(holders) == 1:
        return next(iter(holders))
    return "; ".join(f"{text} ({_which(own, runs)})" for text, own in holders.items() if text)


def _sentence(template: str, runs: Sequence[Run], describe: Callable[[Run], str]) -> list[str]:
    """Left out where it holds for no run."""
    phrase = _stated(runs, describe)
    return [template.format(phrase)] if phrase else []


def _which(own: Sequence[Run], runs: Sequence[Run]) -> str:
    for name in (lambda run: run.dataset, lambda run: run.name):
        if sum(name(run) in set(map(name, own)) for run in runs) == len(own):
            return _listed(map(name, own))
    return _listed(f"{run.name} on {run.dataset}" for run in own)


def _listed(names: Iterable[str]) -> str:
    *first, last = dict.fromkeys(names)
    return f"{', '.join(first)} and {last}" if first else last


def _tool(run: Run) -> str:
    return f"cmc-eval {run.record.versions.get('cmc-eval', '')}".strip()


def _protocol(run: Run) -> str:
    name = str(run.record.protocol["name"])
    return _PROTOCOLS.get(name, f"the {name} protocol")


def _features(run: Run) -> str:
    record, protocol = run.record, run.record.protocol
    reads = protocol.get("reads") or []
    blocks = protocol.get("last_blocks") or 1
    if len(reads) > 1:
        layers = f"layers {_listed(map(str, reads))}"
    else:
        layers = f"layer {run.layer}"
        if blocks > 1 and not reads:
            layers += f" and the {blocks - 1} before it"
    if len(record.layers) > 1 and protocol.get("validation"):
        candidates = f"the best of the layers {_listed(run.layer_names)}"
        layers = f"{candidates}, each read with up to {blocks - 1} before it" if blocks > 1 else candidates
    pooling = f" with {protocol['pooling']} pooling" if protocol.get("pooling") else ""
    frames = f", for each of {protocol['frames']} frames" if protocol.get("frames") else ""
    return f"{layers}{pooling}{_view(run)}{frames}"


def _view(run: Run) -> str:
    steps = run.record.encoder.get("preprocessing")
    if not steps:
        return ""
    part = f"one {run.settings['image size']} crop of the image" if steps.get("crop") else "the whole image"
    if (resize := steps.get("resize")) is None:
        return f", from {part}"
    size = f"a short side of {resize}" if isinstance(resize, int) else run.settings["resize"]
    return f", from {part} resized to {size} pixels"


def _fitting(run: Run) -> str:
    """Few-shot draws are told of as repeats."""
    record, protocol = run.record, run.record.protocol
    if not record.dataset["train_size"]:
        return ""
    if protocol.get("shots"):
        items = "the items of each draw"
    elif "folds" in record.details:
        sizes = sorted({fold["train_size"] for fold in record.details["folds"]})
        counts = f"{sizes[0]:,}" if len(sizes) == 1 else f"{sizes[0]:,} to {sizes[-1]:,}"
        items = f"{counts} items in each fold"
    else:
        fitted = protocol.get("fitted_on", record.dataset["train_size"])
        available = record.dataset.get("available_train_size", record.dataset["train_size"])
        items = (
            f"{fitted:,} of the {available:,} training items" if fitted < available else f"{fitted:,} training items"
        )
        if "splits" in record.details:
            items += " in the first split"
    if not protocol.get("epochs"):
        return items
    most = "up to " if "epoch" in protocol else ""
    return f"{items}, for {most}{protocol['epochs']} epochs"


def _groups(run: Run) -> str:
    groups = run.record.dataset.get("groups")
    return f"items were in {groups['count']:,} groups, from {groups['from']}" if groups else ""


def _overlap(run: Run) -> str:
    overlap = run.record.dataset.get("overlap") or {}
    if left_out := overlap.get("train_items_left_out"):
        return f"{left_out:,} training items that share a group or a picture with held-out items were left out"
    if overlap.get("rule") == "keep" and (kept := overlap.get("test_items_overlapping")):
        return f"{kept:,} test items share a group or a picture with training items, and were scored"
    return ""


def _coverage(run: Run) -> str:
    if (coverage := interval_coverage(run.record)) is None:
        return ""
    if run.record.dataset.get("groups") or "group" in run.outcomes:
        return f"{coverage}, with each group as one observation"
    units = run.outcomes.get("unit")
    if units is not None and len(np.unique(units)) < len(units):
        return f"{coverage}, with the copies of a picture as one observation"
    return coverage


def _choices(run: Run) -> str:
    record = run.record
    if not (validation := record.protocol.get("validation")):
        return "nothing was tuned"
    fixed = {"l2": "l2_strengths", "learning_rate": "learning_rates", "k": "neighbour_counts"}
    tuned = [
        key for key in record.layers[0].get("chosen", {}) if len(record.protocol.get(fixed.get(key, ""), "..")) > 1
    ]
    chosen = [*["the layer"] * (len(record.layers) > 1), *(_CHOICES.get(key, key) for key in tuned)]
    place = (
        "the validation split" if validation["source"] == "validation split" else "a held-out part of the training set"
    )
    if (select := record.protocol.get("select")) in run.scores:
        place += f", by {run.scores[select].kind.label}"
    return (
        f"{_listed(chosen)} {'were' if len(chosen) > 1 else 'was'} chosen on {place}" if chosen else "nothing was tuned"
    )


def _repeats(run: Run) -> str:
    protocol, details = run.record.protocol, run.record.details
    parts = (
        [f"the mean of {protocol.get('seeds')} draws of {protocol['shots']} training items per class"]
        if protocol.get("shots")
        else []
    )
    parts += [f"the mean over {len(details['splits'])} official splits"] if "splits" in details else []
    return _listed(parts) if parts else ""


def _test_items(run: Run) -> str:
    record = run.record
    if "folds" in record.details:
        items = f"all items, by {len(record.details['folds'])}-fold cross-validation"
        kinds = record.details.get("score_kinds", {}).values()
        ranking = [kind["label"] for kind in kinds if kind.get("within_folds")]
        return f"{items}, with {_listed(ranking)} taken within each fold and averaged" if ranking else items
    if "a seeded draw" in str(record.dataset.get("read")):
        return "a seeded fifth of the items, held out for testing"
    return f"the {record.protocol.get('split', 'test')} split" + " of a partial copy" * bool(record.dataset["partial"])
