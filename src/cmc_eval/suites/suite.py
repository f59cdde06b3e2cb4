"""Runs a suite: every encoder on every dataset, and then their comparison."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cmc_eval.data.facts import describe
from cmc_eval.data.load import as_dataset
from cmc_eval.engine.built_in import TARGETS
from cmc_eval.engine.choice import commands_for, default_target
from cmc_eval.engine.run_options import options_of
from cmc_eval.errors import InputError
from cmc_eval.features.precomputed import PRECOMPUTED
from cmc_eval.findings import Finding, caveat, info, report
from cmc_eval.report.compare.comparison import Comparison, compare_runs
from cmc_eval.report.compare.runs import read_run
from cmc_eval.report.run_folder import require_output_folder
from cmc_eval.report.summary import printable
from cmc_eval.report.table_files import require_table_replaceable
from cmc_eval.suites.batch import Batch, PlannedRun
from cmc_eval.suites.suite_file import SuiteEntry
from cmc_eval.suites.suite_values import ZERO_SHOT

logger = logging.getLogger(__name__)

_SUFFIXES = (".html", ".md", ".csv", ".tex")
# Whoever states one of these expects other items, another target or other features than the run has without it.
_CHANGE_WHAT_IS_SCORED = ("split", "target", "pooling", "last_blocks", "clips", "folds", "all_splits", "test_sets")


class Suite:
    """Making one loads each dataset and encoder, so that what cannot work is named before any long run."""

    def __init__(self, entries: Sequence[SuiteEntry], out: Path) -> None:
        self.out = out
        require_output_folder(out)
        self._require_tables_replaceable()
        self._entries = {out / entry.folder: entry for entry in entries}
        self._batch = Batch(out)
        self._planned: dict[Path, PlannedRun] = {}
        logger.info("Checking %d runs.", len(entries))
        for folder, entry in self._entries.items():
            with self._batch.noting_failure(str(entry), folder):
                self._planned[folder] = _plan(entry, folder)
                self._batch.check(self._planned[folder])
        self._refuse_options_that_no_run_uses()

    @property
    def failures(self) -> dict[Path, str]:
        """A message for each run that has failed, by its folder."""
        return {folder: f"{self._entries[folder]} failed: {cause}" for folder, cause in self._batch.failures.items()}

    def describe(self) -> str:
        """Return a line for each run, which says whether it is still to do."""
        lines = []
        for folder in self._entries:
            if folder in self.failures:
                state = self.failures[folder]
            else:
                state = "finished earlier" if self._batch.has_finished(self._planned[folder]) else "to run"
            lines.append(printable(f"{folder}: {state}"))
        return "\n".join(lines)

    def run(self, *, paper: bool = False, intervals: bool = False) -> str:
        """Return the comparison, which is also written to `out`, and the failures."""
        with self._batch.running(list(self._planned.values())):
            return self._batch.on_main(lambda: self._conclude(paper, intervals))

    def _table_paths(self) -> list[Path]:
        return [self.out / f"{stem}{suffix}" for stem in ("comparison", "table") for suffix in _SUFFIXES]

    def _require_tables_replaceable(self) -> None:
        for path in self._table_paths():
            require_table_replaceable(path)

    def _refuse_options_that_no_run_uses(self) -> None:
        used: set[str] = set()
        unused: set[str] = set()
        for folder, entry in self._entries.items():
            # A run that failed may have used any.
            options = entry.options if folder in self._batch.failures else self._planned[folder].options
            used.update(options)
            unused.update(_unused_options(entry, options))
        idle = sorted(unused - used)
        if not idle:
            return
        if idle[0] in options_of("retrieve"):
            cause = "all train a probe. Remove it, or add `protocol: zero-shot`"
        else:
            cause = "none trains a probe. Remove it"
        raise InputError(f"No run of this suite uses {idle[0]}, as {cause}.")

    def _conclude(self, paper: bool, intervals: bool) -> str:
        failures = list(self.failures.values())
        count = f"{len(self._batch.results)} of {len(self._entries)} runs finished."
        if not self._batch.results:
            return "\n".join([*map(printable, failures), count])
        comparison = self._compare()
        comparison.notes.extend(failures)
        table = comparison.paper_table(intervals=intervals)
        table.notes.extend(failures)
        shown = table if paper else comparison
        if self._batch.failed_after_finishing() and any(path.exists() for path in self._table_paths()):
            kept = f"One that finished earlier has failed, so the tables in {self.out} are left as they were."
            return f"{shown}\n\n{count} {kept}"

        self._require_tables_replaceable()  # one may have been edited while the runs went on
        for suffix in _SUFFIXES:
            comparison.save(self.out / f"comparison{suffix}")
            table.save(self.out / f"table{suffix}")
        return f"{shown}\n\n{count} Comparison: {self.out / 'comparison.html'}"

    def _compare(self) -> Comparison:
        """Return the comparison of the finished runs, under the names that the suite gives them."""
        runs = []
        for folder, result in self._batch.results.items():
            entry = self._entries[folder]
            dataset = f"{entry.dataset_name} (partial)" if result.dataset["partial"] else entry.dataset_name
            run = read_run(result).named(entry.encoder_name)
            further = [
                replace(other, dataset=dataset + other.dataset.removeprefix(run.dataset)) for other in run.further
            ]
            runs.append(replace(run, dataset=dataset, further=tuple(further)))
        return compare_runs(runs)


def _plan(entry: SuiteEntry, folder: Path) -> PlannedRun:
    command = _command_for(entry)
    options = {key: value for key, value in entry.options.items() if key in options_of(command)}
    findings = _findings_on_unused(entry, command, options)
    for finding in findings:
        report(replace(finding, message=f"{entry}: {finding.message}"))
    return PlannedRun(str(entry), folder, entry.encoder, entry.dataset, options, command, findings)


def _command_for(entry: SuiteEntry) -> str:
    """Return `probe`, unless the suite asks for zero-shot or the dataset has nothing that a probe could learn."""
    asked = "retrieve" if entry.options.get("protocol") == ZERO_SHOT else "probe"
    has_plugin_target = entry.options.get("target") not in (None, *(target.name for target in TARGETS))
    if entry.options.get("all_splits") or entry.encoder == PRECOMPUTED or has_plugin_target:
        return asked
    columns = describe(as_dataset(entry.dataset, entry.options)).columns  # type: ignore[arg-type]
    commands = commands_for(default_target(columns))
    return asked if asked in commands else commands[0]


def _unused_options(entry: SuiteEntry, used: Mapping[str, object]) -> list[str]:
    return [key for key, value in entry.options.items() if key not in used and value != ZERO_SHOT]


def _findings_on_unused(entry: SuiteEntry, command: str, used: Mapping[str, object]) -> list[Finding]:
    """A suite's options are shared, so `probe` is given those of `retrieve`, and the reverse."""
    doing = "trains a probe" if command == "probe" else "trains no probe"
    findings = []
    for key in _unused_options(entry, used):
        message = f"This run {doing}, so it does not use the suite's {key}."
        if key in _CHANGE_WHAT_IS_SCORED:
            findings.append(caveat("option_not_applied", message))
        else:
            findings.append(info("option_not_needed", message))
    return findings
