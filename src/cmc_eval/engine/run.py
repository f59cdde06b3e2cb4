"""Run: what the engine knows of one evaluation, once the options are checked and the dataset is loaded.

It stays inside the engine. A target or a method is given only its own part.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import datasets

from cmc_eval.core.options.groups import Options
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.core.suite_spec import SuiteEntry
from cmc_eval.data.examples import Split
from cmc_eval.data.load import DatasetSource
from cmc_eval.data.splits import holds_without_splits
from cmc_eval.data.summary import what_was_read
from cmc_eval.engine.built_in import MethodEntry, TargetEntry
from cmc_eval.engine.choice import (
    choose_method,
    choose_target,
    make_method,
    make_target,
    refuse_idle_options,
    target_for_method,
)
from cmc_eval.engine.encoder_loading import EncoderSource, check_encoder, load_encoder
from cmc_eval.engine.feature_sources import EncoderFeatures, FeatureSource, PrecomputedFeatures
from cmc_eval.engine.lookup import find_target
from cmc_eval.engine.reading import LoadedData, load_data
from cmc_eval.engine.run_options import check_options
from cmc_eval.engine.stopwatch import Stopwatch
from cmc_eval.errors import InputError
from cmc_eval.features.precomputed import PRECOMPUTED
from cmc_eval.features.reader_choice import reading_as
from cmc_eval.findings import Finding, caveat, collecting, report
from cmc_eval.methods.base import AnyMethod
from cmc_eval.targets.base import AnyTarget


@dataclass(frozen=True)
class Run:
    options: Options
    runtime: Runtime
    encoder_source: EncoderSource
    data: LoadedData
    target: AnyTarget
    method: AnyMethod
    entries: tuple[TargetEntry, MethodEntry]  # where those two come from
    summary: str  # how the data was read, in one line
    findings: list[Finding]
    stopwatch: Stopwatch
    # What the caller gave, for the file that makes the run again.
    dataset_source: DatasetSource
    given_options: Mapping[str, object]
    suite_entry: SuiteEntry | None
    _splits: dict[int, Split] = field(default_factory=dict)  # by the id of their rows

    def split(self, name: str, rows: datasets.Dataset) -> Split:
        """Return one of the splits in `data`. Its items are hashed once."""
        if id(rows) not in self._splits:
            self._splits[id(rows)] = Split(name, rows, self.runtime)
        return self._splits[id(rows)]

    @property
    def seed(self) -> int:
        return self.options.get("seed", 0)

    @cached_property
    def features(self) -> FeatureSource:
        """The encoder is loaded when this is first asked for, so that faults in the data show before."""
        if self.data.arrays is not None:
            if not self.method.reads_vectors:
                raise InputError(
                    "This protocol reads pixels, maps or texts, and precomputed features are vectors. "
                    "Use logreg, ridge, knn or mieb."
                )
            return PrecomputedFeatures(self.data.arrays, self.options.get("layers", "last"))
        with collecting(self.findings), self.stopwatch.timing("loading"):
            encoder = load_encoder(self.encoder_source, self.options, self.method.encoder_class)
            check_encoder(encoder, self.data.facts, self.options)
            request = self.method.request_features(reading_as(encoder, self.data.facts))
            return EncoderFeatures(request, self.runtime)


def prepare_run(
    command: str,
    encoder: EncoderSource,
    dataset: DatasetSource,
    values: Mapping[str, object],
    suite_entry: SuiteEntry | None = None,
) -> Run:
    """Check the options, load the dataset, and make the target and the method. No encoder is loaded yet."""
    options = check_options(command, values)
    stopwatch = Stopwatch()
    runtime = start_runtime(options)
    stated_target = find_target(options["target"]) if "target" in options else None
    with stopwatch.timing("loading"), runtime.processes.main_first(), collecting([]) as loading_findings:
        data = load_data(dataset, options, stated_target, is_precomputed=encoder == PRECOMPUTED)

    findings = dataset_findings(data, loading_findings)
    if "folds" in options:
        findings = [finding for finding in findings if holds_without_splits(finding)]
    target_entry = choose_target(stated_target, data.facts)
    method_entry = choose_method(command, target_entry, data.facts, options)
    target_entry = target_for_method(target_entry, method_entry)
    refuse_idle_options(target_entry, method_entry, data.facts, options)
    with collecting(findings):
        target = make_target(target_entry, data.datasets[0], data.facts, options)
        method = make_method(method_entry, target, options)
    summary = what_was_read(data.datasets[0], target.task, target.in_words(), options.get("folds"))
    return Run(
        options=options,
        runtime=runtime,
        encoder_source=encoder,
        data=data,
        target=target,
        method=method,
        entries=(target_entry, method_entry),
        summary=summary,
        findings=findings,
        stopwatch=stopwatch,
        dataset_source=dataset,
        given_options={name: values[name] for name in options if name in values},
        suite_entry=suite_entry,
    )


def start_runtime(options: Options) -> Runtime:
    """Return the device and the precision that the options ask for, with any other processes connected."""
    runtime = Runtime.choose(
        options.get("device"),
        options.get("precision", "auto"),
        options.get("cache_dir"),
        options.get("batch_size"),
        options.get("workers"),
        measures_rank=options.get("target") == "none",
    )
    runtime.processes.join(runtime.device)
    return replace(runtime, storage=options.get("storage", "fp32"), is_eager=options.get("eager", False))


def dataset_findings(data: LoadedData, loading_findings: list[Finding]) -> list[Finding]:
    """Return the findings that a run starts with: those that its dataset carries, and those from loading it."""
    with collecting([*data.facts.findings, *loading_findings]) as findings:
        if data.facts.partial:
            message = (
                f"This copy of {data.facts.name} is partial, so its scores cannot be compared with published ones."
            )
            report(caveat("partial_copy", message))
    return findings
