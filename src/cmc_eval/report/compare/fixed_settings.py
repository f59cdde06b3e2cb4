"""What was fixed before a run began, in words. What validation chose is part of the encoder's result instead."""

from collections.abc import Mapping

from cmc_eval.core.record import Record
from cmc_eval.report.published import benchmark_in_words

# What follows from the encoder or the run, and settings that leave the expected score alone.
_NOT_SETTINGS = ("name", "seed", "seeds", "interval", "layer_choice", "reads", "head_parameters", "fitted_on")
_DATASET_SETTINGS = ("classes", "num_labels", "ignore_index")


def fixed_settings(record: Record) -> dict[str, str]:
    """Return the value of each setting, by its name as a reader sees it."""
    dataset = record.dataset
    preprocessing = record.encoder.get("preprocessing", {})
    train_size = dataset.get("available_train_size", dataset["train_size"])
    settings: dict[str, object] = {
        "protocol": record.protocol["name"],
        # A record has these three only where they were given, and a run that has them differs from one that has not.
        "select": None,
        "folds": None,
        "class_weight": None,
        "training data": f"{train_size} items, {dataset['fingerprint'][:6]}",
        "image size": _size_in_words(preprocessing.get("crop")),
        "resize": _size_in_words(preprocessing.get("resize")),
        "layers tried": "several" if len(record.layers) > 1 else "one",
        "precision": record.device["precision"],
        "storage": record.device["storage"],
    }
    if record.benchmark is not None:
        settings["benchmark"] = benchmark_in_words(record.benchmark)
    pixels = preprocessing.get("pixels", {})
    settings |= {"bands": pixels.get("bands"), "value range": pixels.get("value_range")}
    for key in _DATASET_SETTINGS:
        if key in dataset:
            settings[key] = dataset.get(key)

    left_out = set(_NOT_SETTINGS)
    for layer in record.layers:
        left_out.update(layer["chosen"])
    for key, value in record.protocol.items():
        if key not in left_out:
            settings[key] = value
    return {key.replace("_", " "): _in_words(value) for key, value in settings.items()}


def _size_in_words(size: int | list[int] | None) -> str | None:
    if size is None:
        return None
    if isinstance(size, int):
        return f"short side {size}"
    return " x ".join(map(str, size))


def _in_words(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{str(key).replace('_', ' ')} {_in_words(part)}" for key, part in value.items())
    if isinstance(value, list | tuple):
        return " ".join(map(_in_words, value))
    return "none" if value is None else str(value)
