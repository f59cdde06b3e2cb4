"""Runs a suite: every encoder on every dataset, and then their comparison."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from cmc_eval.core.record_parts import SuitePlace
from cmc_eval.core.suite_spec import SuiteSpec
from cmc_eval.engine.run_options import options_of
from cmc_eval.errors import InputError, some
from cmc_eval.files.atomic import write_text
from cmc_eval.report.compare.comparison import Comparison, compare
from cmc_eval.report.compare.paper_formats import PaperTable
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import require_output_folder, write_place
from cmc_eval.report.suite_text import rerun_file, rerun_text
from cmc_eval.report.summary import printable
from cmc_eval.report.table_files import require_table_replaceable
from cmc_eval.suites.batch import Batch, PlannedRun
from cmc_eval.suites.planning import has_text_tower, needs_text_tower, plan_run, unused_options
from cmc_eval.suites.rerun import rerun_spec

logger = logging.getLogger(__name__)

_SUFFIXES = (".html", ".md", ".csv", ".tex")


@dataclass(frozen=True)
class SuiteResult:
    """What a suite found. `print` it for the comparison.

    Attributes:
        runs: The finished ones, by the names of their dataset and their encoder.
        failures: Why each of the others failed, likewise.
        comparison: What `compare` gives for the runs, and `table` their paper's table. None if there is no run.
    """

    runs: dict[tuple[str, str], Result]
    failures: dict[tuple[str, str], str]
    comparison: Comparison | None
    table: PaperTable | None
    conclusion: str  # how many runs finished, and where the tables are

    def __str__(self) -> str:
        return f"{self.comparison}\n\n{self.conclusion}" if self.comparison else self.conclusion

    __repr__ = __str__


class SuiteRunner:
    """Making one loads each encoder and, unless it is a benchmark's, each dataset: what cannot work is named first."""

    def __init__(self, spec: SuiteSpec, out: Path, *, source_file: Path | None = None) -> None:
        self.out = out
        require_output_folder(out)
        self._require_tables_replaceable()
        self._spec = spec
        self._source_file = source_file
        self._entries = {out / entry.folder: entry for entry in spec.entries()}
        self._batch = Batch(out)
        self._planned: dict[Path, PlannedRun] = {}
        self._notes: list[str] = []
        logger.info("Checking %d runs.", len(self._entries))
        if spec.benchmark is not None and len(self._entries) > 1:
            self._check_encoders()
        for folder, entry in self._entries.items():
            if folder not in self._batch.failures:
                with self._batch.noting_failure(str(entry), folder):
                    self._planned[folder] = plan_run(entry, folder)
                    if spec.benchmark is None:  # whose datasets may take days to fetch
                        self._batch.check(self._planned[folder])
        self._refuse_options_that_no_run_uses()

    @property
    def failures(self) -> dict[Path, str]:
        """A message for each run that has failed, by its folder."""
        causes = self._batch.failures
        return {
            folder: f"{entry} failed: {causes[folder]}" for folder, entry in self._entries.items() if folder in causes
        }

    def describe(self) -> str:
        """Return a line for each run, which says whether it is still to do."""
        lines = []
        for folder in self._entries:
            if self._spec.benchmark is not None and folder in self._planned:
                self._batch.check(self._planned[folder])
            if folder in self.failures:
                state = self.failures[folder]
            else:
                state = "finished earlier" if self._batch.has_finished(self._planned[folder]) else "to run"
            lines.append(f"{folder}: {state}")
        return "\n".join(map(printable, [*lines, *self._notes]))

    def run(self, *, intervals: bool = False) -> SuiteResult:
        """Make the runs, and write their tables and the file that makes them again."""
        with self._batch.running(list(self._planned.values())):
            return self._batch.on_main(lambda: self._conclude(intervals))

    def _check_encoders(self) -> None:
        """A benchmark is for any encoder, so one that reads no text is simply not given the tasks that need it."""
        for encoder in self._spec.encoders:
            entries = {folder: entry for folder, entry in self._entries.items() if entry.encoder is encoder}
            first_folder = next(iter(entries))
            with self._batch.noting_failure(encoder.name, first_folder):
                reads_text = has_text_tower(list(entries.values()))
            if first_folder in self._batch.failures:
                self._batch.failures |= dict.fromkeys(entries, self._batch.failures[first_folder])
                continue
            left_out = [] if reads_text else [folder for folder, entry in entries.items() if needs_text_tower(entry)]
            if left_out and len(left_out) < len(self._entries):
                tasks = some(self._entries.pop(folder).dataset.name for folder in left_out)
                self._notes.append(f"{encoder.name} has no text tower, so it is not run on {tasks}.")
                logger.info("%s", self._notes[-1])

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
            own_unused = [] if folder in self._batch.failures else unused_options(entry, self._planned[folder].command)
            used.update(entry.options.keys() - set(own_unused))
            unused.update(own_unused)
        idle = sorted(unused - used)
        if not idle:
            return
        if idle[0] in options_of("retrieve"):
            cause = "all train a probe. Remove it, or add `protocol: zero-shot`"
        else:
            cause = "none trains a probe. Remove it"
        raise InputError(f"No run of this suite uses {idle[0]}, as {cause}.")

    def _conclude(self, intervals: bool) -> SuiteResult:
        results = {folder: replace(result, place=self._place(folder)) for folder, result in self._batch.results.items()}
        runs = {self._names(folder): result for folder, result in results.items()}
        causes = {self._names(folder): cause for folder, cause in self._batch.failures.items()}
        notes = [*self._notes, *self.failures.values()]
        count = f"{len(results)} of {len(self._entries)} runs finished."
        if not results:
            return SuiteResult(runs, causes, None, None, "\n".join([*map(printable, notes), count]))

        comparison = compare(list(results.values()))
        comparison.notes.extend(notes)
        table = comparison.paper_table(intervals=intervals)
        table.notes.extend(notes)
        if self._batch.failed_after_finishing() and any(path.exists() for path in self._table_paths()):
            kept = f"One that finished earlier has failed, so the tables in {self.out} are left as they were."
            return SuiteResult(runs, causes, comparison, table, f"{count} {kept}")

        self._require_tables_replaceable()  # one may have been edited while the runs went on
        for folder in results:
            write_place(folder, self._place(folder))
        self._write_rerun_file()
        for suffix in _SUFFIXES:
            comparison.save(self.out / f"comparison{suffix}")
            table.save(self.out / f"table{suffix}")
        return SuiteResult(runs, causes, comparison, table, f"{count} Comparison: {self.out / 'comparison.html'}")

    def _names(self, folder: Path) -> tuple[str, str]:
        entry = self._entries[folder]
        return entry.dataset.name, entry.encoder.name

    def _place(self, folder: Path) -> SuitePlace:
        dataset, encoder = self._names(folder)
        return SuitePlace(
            encoder=encoder,
            dataset=dataset,
            row=[listed.name for listed in self._spec.encoders].index(encoder),
            column=[listed.name for listed in self._spec.datasets].index(dataset),
        )

    def _write_rerun_file(self) -> None:
        path = rerun_file(self.out, "suite")
        if self._source_file is not None and path.exists() and path.samefile(self._source_file):
            return  # it may list more than was asked for this time
        finished = [(self._entries[folder], self._batch.recipes[folder]) for folder in self._batch.results]
        write_text(path, rerun_text(rerun_spec(self._spec, finished), self.out, "suite"))
