"""Measures what a suite file can fix of a run, its data and its weights, and refuses any that differ from a file's."""

import shlex
from functools import partial

import datasets

from cmc_eval.core.suite_spec import DataPins, EncoderPins, Fingerprints, SuiteEntry
from cmc_eval.data.content import media_column
from cmc_eval.data.fingerprints import fingerprint_columns, have_same_items
from cmc_eval.encoders.fingerprints import json_fingerprint
from cmc_eval.engine.run import Run
from cmc_eval.engine.splitting import names_of_splits_read
from cmc_eval.errors import InputError
from cmc_eval.findings import caveat, collecting, report

_DIGITS = 16
_CONTENT_OF_COLUMN = {"image": "images", "video": "videos", "label": "labels", "mask": "masks", "group": "groups"}


def splits_read(run: Run) -> dict[str, tuple[str, datasets.Dataset]]:
    """Return the name and the rows of each split that the run reads, by what a suite file calls it."""
    splits = {}
    with collecting(run.findings):
        for number, data in enumerate(run.data.datasets, 1):
            for name in names_of_splits_read(run, data):
                splits[name if number == 1 else f"{name} of split {number}"] = (name, data[name])
    for set_name, data in run.data.test_sets.items():
        for name, rows in data.items():
            if name != "unlabeled":
                splits[f"{name} of {set_name}"] = (name, rows)
    return splits


def sizes_of(run: Run) -> dict[str, int]:
    return {key: len(rows) for key, (_, rows) in splits_read(run).items()}


def fingerprints_of(run: Run, *, decoded: bool, among: Fingerprints | None = None) -> Fingerprints:
    """Return those of every split that the run reads, or of those that are also `among` some."""
    fingerprints = {}
    for key, (name, rows) in splits_read(run).items():
        if among is None or key in among:
            known = {media_column(rows.features): run.split(name, rows).digests}
            measure = partial(fingerprint_columns, rows, known, run.runtime.cache_dir, decoded=decoded)
            fingerprints[key] = run.runtime.processes.on_main(measure)
    return fingerprints


def encoder_pins_of(run: Run) -> EncoderPins:
    if run.data.arrays is not None:
        return EncoderPins((run.data.arrays.fingerprint[:_DIGITS],))
    record = run.features.encoder_record
    preprocessing = json_fingerprint(record.get("preprocessing"))
    return EncoderPins((record["weights_fingerprint"][:_DIGITS],), (preprocessing[:_DIGITS],))


def require_pinned_data(run: Run, entry: SuiteEntry) -> None:
    pins = entry.dataset.pins
    difference = _difference_in_sizes(run, pins)
    for expected, decoded in ((pins.fingerprints, True), (pins.file_fingerprints, False)):
        if not difference:
            found = fingerprints_of(run, decoded=decoded, among=expected)
            # Groups that the file itself asks for, perhaps for one encoder alone, are no change in the data.
            states_groups = not run.options.keys().isdisjoint(("columns", "group_pattern"))
            difference = _difference_in_content(found, expected, forbids_groups=not states_groups)
            if difference and not decoded:
                difference += " (a picture that was saved again counts as another)"
    if difference:
        whose = f"that {entry.benchmark} fixes" if entry.benchmark else "that the suite file fixes"
        raise InputError(
            f"{run.data.facts.name} is not the data {whose}: {difference}. Give the right copy with "
            f"--data {shlex.quote(entry.dataset.name)}=PATH, or score this one with `cmc-eval probe`."
        )
    if entry.benchmark and entry.dataset.copy and not has_pinned_content(run, pins):
        message = (
            f"{entry.benchmark} has no fingerprint for {entry.dataset.name}, so nothing shows that this local copy "
            "has its items in its order."
        )
        with collecting(run.findings):
            report(caveat("unverified_copy", message))


def has_pinned_content(run: Run, pins: DataPins) -> bool:
    return splits_read(run).keys() <= pins.fingerprints.keys()


def require_pinned_encoder(run: Run, entry: SuiteEntry) -> None:
    pins, found = entry.encoder.pins, encoder_pins_of(run)
    weights = "features" if run.data.arrays is not None else "weights"
    for key, what in (("weights_fingerprints", weights), ("preprocessing_fingerprints", "preprocessing")):
        allowed = getattr(pins, key)
        if allowed and not set(getattr(found, key)) & set(allowed):
            raise InputError(
                f"{run.features.encoder_record['id']} has other {what} than the suite file fixes. Restore what was "
                f"run, or remove `{key}` from the file to score this."
            )


def _difference_in_sizes(run: Run, pins: DataPins) -> str | None:
    sizes_read = sizes_of(run)
    sizes = {str(name): len(rows) for name, rows in run.data.datasets[0].items()} | sizes_read
    for split, size in pins.sizes.items():
        if split not in sizes:
            return f"it has no {split} split"
        if sizes[split] != size:
            return f"{split} has {sizes[split]:,} items, not {size:,}"
    for split in (*pins.fingerprints, *pins.file_fingerprints):
        if split not in sizes:
            return f"it has no {split} split"
    for split, pinned_split in (("test", "validation"), ("validation", "test")):
        is_added = split in sizes_read and split not in pins.sizes and pinned_split in pins.sizes
        if is_added and not (split == "validation" and run.method.shots):  # which a few-shot run leaves alone
            return f"it has a {split} split too, which the run would use"
    return None


def _difference_in_content(found: Fingerprints, expected: Fingerprints, forbids_groups: bool) -> str | None:
    for split, columns in found.items():
        absent = [column for column in expected[split] if column not in columns]
        if absent:
            return f"{split} has no {_content_of(absent[0])}"
        if "group" in columns and "group" not in expected[split] and forbids_groups:
            return f"{split} has groups, where none are expected"
        differing = [column for column, value in expected[split].items() if columns[column] != value]
        changed = [column for column in differing if not have_same_items(columns[column], expected[split][column])]
        if differing and media_column(columns) in differing and not set(changed) - {"group"}:
            return f"{split} has the same {_content_of(media_column(columns))} in another order"
        if differing:
            return f"{split} has other {' and '.join(map(_content_of, changed or differing))}"
    return None


def _content_of(column: str) -> str:
    return _CONTENT_OF_COLUMN.get(column, f"values of {column}")
