"""The suite that makes a finished one again: as it was given, with the data and the weights that its runs found."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from cmc_eval.core.suite_spec import (
    OPTIONS_OF_ONE_MACHINE,
    DataPins,
    EncoderPins,
    Fingerprints,
    ListedDataset,
    ListedEncoder,
    SuiteEntry,
    SuiteSpec,
    Unnamed,
    command_asked_by,
)
from cmc_eval.engine.run_options import options_of

FinishedRun = tuple[SuiteEntry, SuiteSpec]  # with the recipe of that run alone


def rerun_spec(spec: SuiteSpec, finished: Sequence[FinishedRun]) -> SuiteSpec:
    """An encoder or a dataset that has no finished run is left out, as nothing of it could be fixed."""
    encoders = []
    for encoder in spec.encoders:
        if runs := [run for run in finished if run[0].encoder.name == encoder.name]:
            encoders.append(_pinned_encoder(encoder, runs))
    datasets = []
    for dataset in spec.datasets:
        if runs := [run for run in finished if run[0].dataset.name == dataset.name]:
            datasets.append(_pinned_dataset(dataset, runs))
    return SuiteSpec(tuple(encoders), tuple(datasets), _still_used(spec.options, finished), spec.benchmark)


def _pinned_encoder(encoder: ListedEncoder, runs: Sequence[FinishedRun]) -> ListedEncoder:
    found = [recipe.encoders[0] for _, recipe in runs]
    options = _still_used(encoder.options, runs)
    for key in options.keys() & found[0].options.keys():
        options[key] = found[0].options[key]  # as a file can hold it
    for key in ("revision", "precision"):
        values = {listed.options.get(key) for listed in found}
        if len(values) == 1 and None not in values and not any(key in entry.dataset.options for entry, _ in runs):
            options[key] = values.pop()
    pins = EncoderPins(
        tuple(dict.fromkeys(value for listed in found for value in listed.pins.weights_fingerprints)),
        tuple(dict.fromkeys(value for listed in found for value in listed.pins.preprocessing_fingerprints)),
    )
    source = Unnamed(f"encoder_{encoder.name}") if isinstance(found[0].source, Unnamed) else found[0].source
    return ListedEncoder(source, encoder.name, options, pins)


def _pinned_dataset(dataset: ListedDataset, runs: Sequence[FinishedRun]) -> ListedDataset:
    found = [recipe.datasets[0] for _, recipe in runs]
    options = _still_used(dataset.options, runs)
    options.pop("dataset_revision", None)
    if "dataset_revision" in found[0].options:
        options["dataset_revision"] = found[0].options["dataset_revision"]

    # An encoder's own options may have the data read in another way. Only what all runs agree on can be fixed.
    sizes = {split: size for listed in found for split, size in listed.pins.sizes.items()}
    if not all(listed.pins.sizes.items() <= sizes.items() for listed in found):
        sizes = {}
    file_fingerprints = _agreed([listed.pins.file_fingerprints for listed in found])
    return replace(found[0], options=options, pins=DataPins(sizes, dataset.pins.fingerprints, file_fingerprints))


def _agreed(all_fingerprints: Collection[Fingerprints]) -> Fingerprints:
    agreed = {}
    for split in dict.fromkeys(split for fingerprints in all_fingerprints for split in fingerprints):
        first, *others = [fingerprints[split] for fingerprints in all_fingerprints if split in fingerprints]
        agreed[split] = {key: value for key, value in first.items() if all(each.get(key) == value for each in others)}
    return agreed


def _still_used(options: Mapping[str, object], runs: Sequence[FinishedRun]) -> dict[str, object]:
    """Return the options that bear on one of these runs, on any machine."""
    commands = {command_asked_by(recipe.datasets[0].options) for _, recipe in runs}
    used = {"protocol", *(key for command in commands for key in options_of(command))}
    return {key: value for key, value in options.items() if key in used and key not in OPTIONS_OF_ONE_MACHINE}
