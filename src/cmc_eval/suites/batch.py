"""Makes many runs, for a suite or a sweep. It skips those that have finished, and goes on past those that fail."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from cmc_eval.core.runtime.processes import Processes
from cmc_eval.core.suite_spec import SuiteEntry, SuiteSpec
from cmc_eval.data.load import DatasetSource
from cmc_eval.engine.encoder_loading import EncoderSource
from cmc_eval.engine.identity import Identity, run_identity
from cmc_eval.engine.pins import require_pinned_data, require_pinned_encoder
from cmc_eval.engine.recipe import recipe_of
from cmc_eval.engine.run import Run, prepare_run
from cmc_eval.engine.steps import execute
from cmc_eval.errors import InputError
from cmc_eval.findings import Finding
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import claimed, holds_run, require_writable
from cmc_eval.suites.stamps import finished_run, mark_finished

logger = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class PlannedRun:
    name: str  # in messages
    folder: Path
    encoder: EncoderSource
    dataset: DatasetSource
    options: Mapping[str, object]
    command: str = "probe"
    findings: Sequence[Finding] = field(default_factory=list)  # the batch's own, for the run's record
    suite_entry: SuiteEntry | None = None


class Batch:
    """`results`, `recipes` and `failures` are by the runs' folders, all of which lie in `out`."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.results: dict[Path, Result] = {}
        self.recipes: dict[Path, SuiteSpec] = {}  # also of the runs that finished earlier
        self.failures: dict[Path, str] = {}
        self._identities: dict[Path, Identity] = {}

    def check(self, planned: PlannedRun) -> None:
        """Load the run's dataset and encoder, so that what cannot work is named before any long run."""
        with self.noting_failure(planned.name, planned.folder):
            self._prepare(planned)

    def has_finished(self, planned: PlannedRun) -> bool:
        """Return whether the folder of a run that has been checked already holds its result."""
        return self._finished_result(planned) is not None

    @contextmanager
    def running(self, runs: Sequence[PlannedRun]) -> Iterator[None]:
        """Make the runs, and keep other commands out of `out` until the block has written its summary."""
        with ExitStack() as stack:
            self.on_main(lambda: stack.enter_context(claimed(self.out)))
            for number, planned in enumerate(runs, 1):
                if planned.folder not in self.failures:
                    with self.noting_failure(planned.name, planned.folder):
                        self.results[planned.folder] = self._result_of(planned, f"[{number}/{len(runs)}]")
            yield

    @contextmanager
    def noting_failure(self, name: str, folder: Path) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # one damaged file, one model's bug or a full device must not cost the other runs
            is_explained = isinstance(error, InputError | OSError)
            self.failures[folder] = str(error) if is_explained else f"{type(error).__name__}: {error}"
            logger.error("%s failed: %s The other runs go on.", name, self.failures[folder], exc_info=not is_explained)

    def failed_after_finishing(self) -> bool:
        """Return whether a run that has failed now had finished earlier, so that a new summary would lose it."""
        return any(holds_run(folder) for folder in self.failures)

    def on_main(self, work: Callable[[], T]) -> T:
        """The processes are connected when a run is prepared. Until then, each does the work itself."""
        processes = Processes.current()
        return processes.on_main(work) if processes.is_connected else work()

    def _prepare(self, planned: PlannedRun) -> Run:
        require_writable(planned.folder)
        run = prepare_run(planned.command, planned.encoder, planned.dataset, planned.options, planned.suite_entry)
        if planned.suite_entry is not None:
            require_pinned_data(run, planned.suite_entry)
            require_pinned_encoder(run, planned.suite_entry)
            self.recipes[planned.folder] = recipe_of(run)
        run.findings.extend(planned.findings)
        messages = " ".join(finding.message for finding in planned.findings)
        self._identities[planned.folder] = run_identity(run) | {"findings": messages}
        return run

    def _finished_result(self, planned: PlannedRun) -> Result | None:
        identity = self._identities[planned.folder]
        return self.on_main(lambda: finished_run(planned.folder, identity))

    def _result_of(self, planned: PlannedRun, progress: str) -> Result:
        result = self._finished_result(planned) if planned.folder in self._identities else None
        if result is None:
            # Also after a check: holding every run's encoder would fill the memory, and its files may have changed.
            run = self._prepare(planned)
            result = self._finished_result(planned)
        if result is not None:
            logger.info("%s %s: finished earlier.", progress, planned.name)
            return result

        logger.info("%s %s: to run.", progress, planned.name)
        new_result = execute(run, planned.folder)
        self.on_main(lambda: mark_finished(planned.folder, self._identities[planned.folder], new_result))
        return replace(new_result, probe=None, sections=[])  # as a loaded one: the probe holds a whole encoder
