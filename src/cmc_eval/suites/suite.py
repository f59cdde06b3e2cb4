"""Runs a suite: loads everything first, skips what is finished, goes on past failures, and compares."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from cmc_eval.core.runtime.processes import Processes
from cmc_eval.data.facts import describe
from cmc_eval.data.load import as_dataset
from cmc_eval.engine.choice import default_target, options_of
from cmc_eval.engine.engine import evaluate, prepare
from cmc_eval.engine.identity import Identity, run_identity
from cmc_eval.errors import InputError
from cmc_eval.features.precomputed import PRECOMPUTED
from cmc_eval.findings import Finding, caveat, info, report
from cmc_eval.methods.table import METHODS
from cmc_eval.report.compare.comparison import compare_runs
from cmc_eval.report.compare.runs import read_run
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import claimed, holds_run, require_output_folder, require_writable
from cmc_eval.report.summary import printable
from cmc_eval.report.table_files import require_table_replaceable
from cmc_eval.suites.stamps import finished_run, mark_finished
from cmc_eval.suites.suite_file import ZERO_SHOT, SuiteEntry

logger = logging.getLogger(__name__)

T = TypeVar("T")
_TO_RUN = "to run"
_SUFFIXES = (".html", ".md", ".csv", ".tex")
# Whoever states one of these expects other items, another target or other features than the run has without it.
_CHANGE_WHAT_IS_SCORED = ("split", "target", "pooling", "last_blocks", "clips", "folds", "all_splits", "test_sets")


@dataclass(frozen=True)
class _Checked:
    command: str
    options: dict[str, object]
    identity: Identity
    findings: list[Finding]  # of the suite, for the run's record


class Suite:
    """Making one loads each dataset and encoder, so that what cannot work is named before any long run."""

    def __init__(self, entries: Sequence[SuiteEntry], out: Path) -> None:
        self.entries, self.out = entries, out
        require_output_folder(out)
        self._require_tables_replaceable()
        self._processes = Processes.current()
        self.failures: dict[Path, str] = {}
        self._checked: dict[Path, _Checked] = {}
        logger.info("Checking %d runs.", len(entries))
        for entry in entries:
            with self._noting_failure(entry):
                self._checked[entry.folder] = self._check(entry)
        self._refuse_options_that_no_run_uses()

    def describe(self) -> str:
        return "\n".join(printable(f"{self.out / entry.folder}: {self._state(entry)}") for entry in self.entries)

    def run(self, *, paper: bool = False, intervals: bool = False) -> str:
        """The comparison, which is also written to `out`, and the failures."""
        with ExitStack() as held:
            self._on_main(lambda: held.enter_context(claimed(self.out)))
            for number, entry in enumerate(self.entries, 1):
                if entry.folder in self.failures:
                    continue
                state = self._on_main(partial(self._state, entry))
                logger.info("[%d/%d] %s: %s.", number, len(self.entries), entry, state)
                if state == _TO_RUN:
                    with self._noting_failure(entry):
                        self._run_one(entry)
            return self._on_main(lambda: self._conclusion(paper, intervals))

    def _on_main(self, work: Callable[[], T]) -> T:
        """The processes are connected once a run has been checked. Without one, nothing is shared."""
        return self._processes.on_main(work) if self._checked else work()

    def _table_paths(self) -> list[Path]:
        return [self.out / f"{stem}{suffix}" for stem in ("comparison", "table") for suffix in _SUFFIXES]

    def _require_tables_replaceable(self) -> None:
        for path in self._table_paths():
            require_table_replaceable(path)

    def _check(self, entry: SuiteEntry) -> _Checked:
        """By the engine's own first steps, so that nothing is refused here that would run."""
        require_writable(self.out / entry.folder)
        command = "retrieve" if entry.options.get("protocol") == ZERO_SHOT else "probe"
        if not entry.options.get("all_splits") and entry.encoder != PRECOMPUTED:
            target = default_target(describe(as_dataset(entry.dataset, entry.options)).columns)  # type: ignore[arg-type]
            able = [row.command for row in METHODS if target.name in row.targets]
            command = command if command in able else able[0]
        options = {key: value for key, value in entry.options.items() if key in options_of(command)}
        findings = _findings_on_unused(entry, command, options)
        identity = run_identity(prepare(command, entry.encoder, entry.dataset, options))
        identity["unused_options"] = ", ".join(sorted(_unused(entry, options)))
        for finding in findings:
            report(replace(finding, message=f"{entry}: {finding.message}"))
        return _Checked(command, options, identity, findings)

    def _refuse_options_that_no_run_uses(self) -> None:
        used: set[str] = set()
        unused: set[str] = set()
        for entry in self.entries:
            checked = self._checked.get(entry.folder)
            options = checked.options if checked else entry.options  # a run that failed may have used any
            used.update(options)
            unused.update(_unused(entry, options))
        if idle := sorted(unused - used):
            if idle[0] in options_of("retrieve"):
                cause = "all train a probe. Remove it, or add `protocol: zero-shot`"
            else:
                cause = "none trains a probe. Remove it"
            raise InputError(f"No run of this suite uses {idle[0]}, as {cause}.")

    def _state(self, entry: SuiteEntry) -> str:
        if entry.folder in self.failures:
            return self.failures[entry.folder]
        finished = finished_run(self.out / entry.folder, self._checked[entry.folder].identity)
        return "finished earlier" if finished else _TO_RUN

    def _run_one(self, entry: SuiteEntry) -> None:
        folder, checked = self.out / entry.folder, self._checked[entry.folder]
        if checked.findings:
            result = evaluate(checked.command, entry.encoder, entry.dataset, None, checked.options)
            result.findings += checked.findings
            self._on_main(lambda: result.save(folder))
        else:
            result = evaluate(checked.command, entry.encoder, entry.dataset, folder, checked.options)
        self._on_main(lambda: mark_finished(folder, checked.identity, result))

    @contextmanager
    def _noting_failure(self, entry: SuiteEntry) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # one model's bug, or a full device, must not cost the other runs
            is_explained = isinstance(error, InputError | OSError)
            cause = error if is_explained else f"{type(error).__name__}: {error}"
            self.failures[entry.folder] = f"{entry} failed: {cause}"
            logger.error("%s The other runs go on.", self.failures[entry.folder], exc_info=not is_explained)

    def _conclusion(self, paper: bool, intervals: bool) -> str:
        done = [entry for entry in self.entries if entry.folder not in self.failures]
        tally = f"{len(done)} of {len(self.entries)} runs finished."
        if not done:
            return "\n".join([*map(printable, self.failures.values()), tally])
        runs = []
        for entry in done:
            result = Result.load(self.out / entry.folder)
            dataset = entry.dataset_name + " (partial)" * result.dataset["partial"]
            run = read_run(result).named(entry.encoder_name)
            further = tuple(
                replace(each, dataset=dataset + each.dataset.removeprefix(run.dataset)) for each in run.further
            )
            runs.append(replace(run, dataset=dataset, further=further))
        comparison = compare_runs(runs)
        comparison.notes.extend(self.failures.values())
        table = comparison.paper_table(intervals=intervals)
        table.notes.extend(self.failures.values())
        shown = table if paper else comparison
        if self._would_drop_a_finished_run():
            kept = f"One that finished earlier has failed, so the tables in {self.out} are left as they were."
            return f"{shown}\n\n{tally} {kept}"
        self._require_tables_replaceable()  # one may have been edited while the runs went on
        for suffix in _SUFFIXES:
            comparison.save(self.out / f"comparison{suffix}")
            table.save(self.out / f"table{suffix}")
        return f"{shown}\n\n{tally} Comparison: {self.out / 'comparison.html'}"

    def _would_drop_a_finished_run(self) -> bool:
        has_tables = any(path.exists() for path in self._table_paths())
        return has_tables and any(holds_run(self.out / folder) for folder in self.failures)


def _unused(entry: SuiteEntry, used: Mapping[str, object]) -> list[str]:
    return [key for key, value in entry.options.items() if key not in used and value != ZERO_SHOT]


def _findings_on_unused(entry: SuiteEntry, command: str, used: Mapping[str, object]) -> list[Finding]:
    """A suite's options are shared, so `probe` is given those of `retrieve`, and the reverse."""
    doing = "trains a probe" if command == "probe" else "trains no probe"
    findings = []
    for key in _unused(entry, used):
        message = f"This run {doing}, so it does not use the suite's {key}."
        if key in _CHANGE_WHAT_IS_SCORED:
            findings.append(caveat("option_not_applied", message))
        else:
            findings.append(info("option_not_needed", message))
    return findings
