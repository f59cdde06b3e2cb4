"""How some runs were made, in one paragraph for a paper's methods section. It says only what their records say.

Each `_describe_*` function returns one run's phrase for one sentence, or "" where that has nothing to say of the run.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cmc_eval.core.record import scored_split
from cmc_eval.core.record_parts import ProtocolRecord, ValidationRecord
from cmc_eval.core.score import Score
from cmc_eval.report.compare.runs import ComparedRun
from cmc_eval.report.coverage import interval_coverage
from cmc_eval.report.published import benchmark_in_words

_BUILT_IN_PROTOCOLS = {
    "logreg": "L2-regularised logistic regression on standardised features",
    "ridge": "ridge regression on standardised features",
    "knn": "a weighted vote of the nearest neighbours by cosine similarity",
    "cmc": "a linear classifier trained by SGD on random crops and flips",
    "attentive": "an attentive probe (learned queries that pool the tokens, and a linear layer) trained by AdamW",
    "mil": "gated attention over each bag's items, trained by AdamW",
    "mieb": "the MIEB protocol (logistic regression with C = 1 on unscaled features)",
    "linear": "a linear head on the feature maps, trained by AdamW",
    "decoder": "a convolutional decoder on the feature maps, trained by AdamW",
    "bins": "a linear head over 256 depth bins, trained by AdamW",
    "zero-shot": "the cosine similarity of image and text embeddings, with no training",
    "neighbors": "a search by cosine similarity, in which each test item queries those outside its own group",
    "cluster": "k-means on the test items' unit vectors, with the best of 10 starts",
    "mieb-cluster": "the MIEB protocol (one start of mini-batch k-means on the test items' unscaled features)",
    "rankme": "RankMe, with no labels",
}
# These are a segmentation head's names and not those of `--protocol`, so a method from elsewhere is free to take them.
_HEAD_NAMES = ("linear", "decoder")
_PARAMETER_NAMES = {
    "l2": "the L2 strength",
    "k": "k",
    "learning_rate": "the learning rate",
    "weight_decay": "the weight decay",
    "epoch": "the epoch",
}


def methods_paragraph(runs: Sequence[ComparedRun], kinds: Iterable[Score]) -> str:
    """Return how the runs were made, and which scores are reported on which items."""
    tool = _phrase_for_all(runs, _describe_tool)
    protocol = _phrase_for_all(runs, _describe_protocol)
    sentences = [f"Encoders were frozen and evaluated with {tool}, by {protocol}."]
    for template, describe in (
        ("Features were taken from {}.", _describe_features),
        ("Probes were fitted on {}.", _describe_fitting),
        ("Settings: {}.", _describe_tuning),
        ("Repeats: {}.", _describe_repeats),
        ("Groups: {}.", _describe_groups),
        ("Overlap: {}.", _describe_overlap),
    ):
        if phrase := _phrase_for_all(runs, describe):
            sentences.append(template.format(phrase))
    scores = _listed(f"{kind.label} in percent" if kind.is_percent else kind.label for kind in kinds)
    sentences.append(f"We report {scores}, on {_phrase_for_all(runs, _describe_test_items)}.")
    return " ".join(sentences)


def statistics_sentences(
    runs: Sequence[ComparedRun], runs_by_test_set: Sequence[Sequence[ComparedRun]], with_intervals: bool
) -> list[str]:
    """Return the sentences on the intervals that the table shows and the tests that it made."""
    sentences = []
    coverage = _phrase_for_all(runs, _describe_coverage)
    if with_intervals and coverage:
        sentences.append(f"The 95% intervals cover {coverage}.")

    compared_runs: list[ComparedRun] = []
    for test_set_runs in runs_by_test_set:
        if len(test_set_runs) > 1:
            compared_runs += test_set_runs
    if not compared_runs:
        return sentences

    clauses = ["Differences between encoders were tested at the 5% level"]
    if all(run.statistics for run in compared_runs):
        clauses.append("paired on the same test items")
    else:
        clauses.append("paired where the runs' outcomes were kept")
    repeated_over = [run.repeated_over for run in compared_runs if run.repeats > 1]
    if repeated_over:
        clauses.append(f"allowing for the spread over {_listed(repeated_over)}")
    if any(len(test_set_runs) > 2 for test_set_runs in runs_by_test_set):
        clauses.append("with Holm's correction over all pairs in a column")
    return [*sentences, ", ".join(clauses) + "."]


def _phrase_for_all(runs: Sequence[ComparedRun], describe: Callable[[ComparedRun], str]) -> str:
    """Return one phrase where all runs agree; else each phrase, with the datasets or the runs that it holds for."""
    runs_by_phrase = defaultdict(list)
    for run in runs:
        runs_by_phrase[describe(run)].append(run)
    if len(runs_by_phrase) == 1:
        [phrase] = runs_by_phrase
        return phrase
    parts = [f"{phrase} ({_name_subset(subset, runs)})" for phrase, subset in runs_by_phrase.items() if phrase]
    return "; ".join(parts)


def _name_subset(subset: Sequence[ComparedRun], runs: Sequence[ComparedRun]) -> str:
    """Return the subset's datasets if they pick it out from `runs`, else its runs' names if those do, else both."""
    datasets = [run.dataset for run in subset]
    if sum(run.dataset in datasets for run in runs) == len(subset):
        return _listed(datasets)
    names = [run.name for run in subset]
    if sum(run.name in names for run in runs) == len(subset):
        return _listed(names)
    return _listed(f"{run.name} on {run.dataset}" for run in subset)


def _listed(names: Iterable[str]) -> str:
    """Return the distinct names as "a, b and c"."""
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last


def _is_built_in(protocol: ProtocolRecord) -> bool:
    if protocol["name"] in _HEAD_NAMES:
        return "reads" in protocol and protocol.get("optimizer") == "AdamW"
    return str(protocol["name"]) in _BUILT_IN_PROTOCOLS


def _describe_tool(run: ComparedRun) -> str:
    tool = f"cmc-eval {run.record.versions['cmc-eval']}"
    return f"{tool} on the benchmark {benchmark_in_words(run.benchmark)}" if run.benchmark else tool


def _describe_protocol(run: ComparedRun) -> str:
    protocol = run.record.protocol
    phrase = _BUILT_IN_PROTOCOLS[protocol["name"]] if _is_built_in(protocol) else f"the {protocol['name']} protocol"
    if protocol.get("class_weight"):
        phrase += ", with balanced class weights"
    if protocol.get("bags"):
        phrase += ", with each group as one example"
    return phrase


def _describe_features(run: ComparedRun) -> str:
    protocol = run.record.protocol
    phrase = _describe_layers(run)
    if pooling := protocol.get("pooling"):
        phrase += f" with {pooling} pooling"
    if image_part := _describe_preprocessing(run):
        phrase += f", from {image_part}"
    if frames := protocol.get("frames"):
        phrase += f", for each of {frames} frames"
    return phrase


def _describe_layers(run: ComparedRun) -> str:
    protocol = run.record.protocol
    layers_read = protocol.get("reads") or []
    earlier_blocks = (protocol.get("last_blocks") or 1) - 1
    if len(run.layer_names) > 1 and protocol.get("validation"):
        phrase = f"the best of the layers {_listed(run.layer_names)}"
        if earlier_blocks:
            phrase += f", each read with up to {earlier_blocks} before it"
        return phrase
    if len(layers_read) > 1:
        return f"layers {_listed(map(str, layers_read))}"
    if earlier_blocks and not layers_read:
        return f"layer {run.layer} and the {earlier_blocks} before it"
    return f"layer {run.layer}"


def _describe_preprocessing(run: ComparedRun) -> str:
    preprocessing = run.record.encoder.get("preprocessing")
    if not preprocessing:
        return ""
    phrase = f"one {run.settings['image size']} crop of the image" if preprocessing.get("crop") else "the whole image"
    phrase += _describe_pixels(preprocessing.get("pixels", {}))
    resize = preprocessing.get("resize")
    if resize is None:
        return phrase
    size = f"a short side of {resize}" if isinstance(resize, int) else run.settings["resize"]
    return f"{phrase} resized to {size} pixels"


def _describe_pixels(pixels: Mapping[str, Any]) -> str:
    parts = []
    if pixels.get("bands"):
        parts.append(f"bands {', '.join(map(str, pixels['bands']))}, counted from 0")
    if pixels.get("value_range"):
        low, high = pixels["value_range"]
        parts.append(f"stored values from {low:g} to {high:g} scaled to the unit range")
    return f" ({'; '.join(parts)})" if parts else ""


def _describe_fitting(run: ComparedRun) -> str:
    protocol = run.record.protocol
    if not run.record.dataset["train_size"]:
        return ""
    items = _describe_training_items(run)
    if not protocol.get("epochs"):
        return items
    if "epoch" in protocol:  # validation chose where to stop
        return f"{items}, for up to {protocol['epochs']} epochs"
    return f"{items}, for {protocol['epochs']} epochs"


def _describe_training_items(run: ComparedRun) -> str:
    record = run.record
    if record.protocol.get("shots"):
        return "the items of each draw"  # the sentence on repeats says what those are
    if "folds" in record.details:
        sizes = [fold["train_size"] for fold in record.details["folds"]]
        if min(sizes) == max(sizes):
            return f"{min(sizes):,} items in each fold"
        return f"{min(sizes):,} to {max(sizes):,} items in each fold"

    train_size = record.dataset["train_size"]
    fitted = record.protocol.get("fitted_on", train_size)
    available = record.dataset.get("available_train_size", train_size)
    phrase = f"{fitted:,} of the {available:,} training items" if fitted < available else f"{fitted:,} training items"
    if "splits" in record.details:
        phrase += " in the first split"
    return phrase


def _describe_tuning(run: ComparedRun) -> str:
    validation = run.record.protocol.get("validation")
    if not _is_built_in(run.record.protocol):
        return _describe_tuning_of_unknown_protocol(run, validation)
    if not validation:
        return "nothing was tuned"
    tuned = [_PARAMETER_NAMES.get(name, name) for name in _tuned_parameters(run)]
    if len(run.layer_names) > 1:
        tuned.insert(0, "the layer")
    if not tuned:
        return "nothing was tuned"
    verb = "were" if len(tuned) > 1 else "was"
    phrase = f"{_listed(tuned)} {verb} chosen on {_describe_validation(run, validation)}"
    if "penalty_chosen_by" in run.record.protocol and "l2" in _tuned_parameters(run):
        phrase += " (the strength by its loss there)"
    return phrase


def _describe_tuning_of_unknown_protocol(run: ComparedRun, validation: ValidationRecord | None) -> str:
    """Its record says neither how many candidates it had, nor what it tuned by itself on the training items."""
    if not validation:
        return ""
    place = _describe_validation(run, validation)
    parameters = list(run.record.layers[0]["chosen"])
    has_several_layers = len(run.layer_names) > 1
    if parameters and has_several_layers:
        return f"the layer was chosen, and any choice of {_listed(parameters)} was made, on {place}"
    if parameters:
        return f"any choice of {_listed(parameters)} was made on {place}"
    if has_several_layers:
        return f"the layer was chosen on {place}"
    return ""


def _tuned_parameters(run: ComparedRun) -> list[str]:
    """Return the parameters that a built-in method chose, without those that had one value to choose from."""
    protocol = run.record.protocol
    grids: dict[str, Sequence[float] | None] = {
        "l2": protocol.get("l2_strengths"),
        "learning_rate": protocol.get("learning_rates"),
        "k": protocol.get("neighbour_counts"),
    }
    tuned = []
    for name in run.record.layers[0]["chosen"]:
        grid = grids.get(name)
        if grid is None or len(grid) > 1:
            tuned.append(name)
    return tuned


def _describe_validation(run: ComparedRun, validation: ValidationRecord) -> str:
    is_a_split = validation["source"] == "validation split"
    phrase = "the validation split" if is_a_split else "a held-out part of the training set"
    selected_by = run.record.protocol.get("select")
    if selected_by is not None and selected_by in run.scores:
        phrase += f", by {run.scores[selected_by].kind.label}"
    return phrase


def _describe_repeats(run: ComparedRun) -> str:
    protocol = run.record.protocol
    details = run.record.details
    parts = []
    if protocol.get("shots"):
        parts.append(f"the mean of {protocol['seeds']} draws of {protocol['shots']} training items per class")
    if "splits" in details:
        parts.append(f"the mean over {len(details['splits'])} official splits")
    return " and ".join(parts)


def _describe_groups(run: ComparedRun) -> str:
    groups = run.record.dataset.get("groups")
    return f"items were in {groups['count']:,} groups, from {groups['from']}" if groups else ""


def _describe_overlap(run: ComparedRun) -> str:
    overlap = run.record.dataset.get("overlap")
    if not overlap:
        return ""
    left_out = overlap["train_items_left_out"]
    overlapping = overlap["test_items_overlapping"]
    if left_out:
        return f"{left_out:,} training items that share a group or a picture with held-out items were left out"
    if overlap["rule"] == "keep" and overlapping:
        return f"{overlapping:,} test items share a group or a picture with training items, and were scored"
    return ""


def _describe_test_items(run: ComparedRun) -> str:
    record = run.record
    if "folds" in record.details:
        phrase = f"all items, by {len(record.details['folds'])}-fold cross-validation"
        descriptions = record.details["score_kinds"].values()
        labels_within_folds = [description["label"] for description in descriptions if description.get("within_folds")]
        if labels_within_folds:
            phrase += f", with {_listed(labels_within_folds)} taken within each fold and averaged"
        return phrase
    if "a seeded draw" in record.dataset.get("read", ""):
        return "a seeded fifth of the items, held out for testing"
    phrase = f"the {scored_split(record)} split"
    if record.dataset["partial"]:
        phrase += " of a partial copy"
    return phrase


def _describe_coverage(run: ComparedRun) -> str:
    coverage = interval_coverage(run.record)
    if coverage is None:
        return ""
    if run.record.dataset.get("groups") or "group" in run.outcomes:
        return f"{coverage}, with each group as one observation"
    rows_of_items = run.outcomes.get("unit")
    if rows_of_items is not None and len(np.unique(rows_of_items)) < len(rows_of_items):
        return f"{coverage}, with the copies of a picture as one observation"
    return coverage
