"""Compare: uploaded runs in one table, with their paired differences."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from cmc_eval.errors import InputError
from cmc_eval.files.archives import is_archive
from cmc_eval.files.array_file import Limits
from cmc_eval.files.arrays import read_arrays
from cmc_eval.report.compare.comparison import compare
from cmc_eval.report.compare.paper_formats import paper_sections
from cmc_eval.report.compare.runs import records_in
from cmc_eval.report.compare.tables import curve_sections, table_sections
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import OUTCOMES
from cmc_space import examples, limits
from cmc_space.answer import Answer, Code, command_line
from cmc_space.archives import unpacked_upload, zipped
from cmc_space.encoders import MODEL_QUEUE
from cmc_space.form import add_form, file_box

_OUTCOMES_IN_MEMORY = Limits(max_bytes=limits.UNPACKED_BYTES // limits.RUNS)
_MOST_LAYERS = 200
_MOST_SCORES = 50


def build() -> None:
    add_form(
        "compare",
        compare_uploads,
        lambda: [file_box("Runs, as zips", file_count="multiple")],
        lambda: [examples.runs()],
        lead="Which encoder is really better? Give runs from the Probe tab, or your own run folders as zips. "
        "You can leave their probe/ out.",
        action="Compare",
        promise="Each difference, with its paired 95% interval, and the table for a paper",
        command="cmc-eval compare runs/resnet runs/dinov2",
        download="Download the tables",
        example_queue=MODEL_QUEUE,
    )


def compare_uploads(scratch: Path, runs: list[str] | None) -> Answer:
    """Compare runs. Each file is a zip of one or more run folders, or a result.json, which alone cannot be paired."""
    if not runs:
        raise InputError("Add runs first, or press “Try an example”.")
    limits.require_at_most(len(runs), limits.RUNS, "runs")
    results: list[Result] = []
    for upload in runs:
        results += _runs_in(Path(upload), scratch)
        limits.require_at_most(len(results), limits.RUNS, "runs")
    comparison = compare(results)
    _write_formats(comparison.render, scratch / "comparison" / "comparison")
    files, paper, notes = [f"./{name}" if (name := Path(each).name)[0] == "-" else name for each in runs], [], []
    try:
        table = comparison.paper_table()
        paper = paper_sections(table._grid, "For a paper")
        notes = [note for note in table.notes if note not in table._grid.notes_on_settings]
        _write_formats(table.render, scratch / "comparison" / "paper")
    except InputError as error:
        notes = [f"There is no table for a paper. {error}"]
    return Answer(
        comparison.to_dict(),
        command_line("compare", *files),
        [*reversed(table_sections(comparison)), *paper, *curve_sections(comparison)],
        notes=list(dict.fromkeys([*comparison._other_notes, *notes])),
        caveats=comparison.caveats,
        download=zipped(scratch / "comparison", "comparison.zip"),
        then=[Code("The paper's table", command_line("compare", *files, "--paper", out="paper.tex"))] * bool(paper),
    )


def _write_formats(render: Callable[[str], str], stem: Path) -> None:
    """Not with `save`, which would note the hash of a visitor's table in the cache that all share."""
    stem.parent.mkdir(exist_ok=True)
    for suffix, format in {".html": "html", ".md": "markdown", ".csv": "csv", ".tex": "latex"}.items():
        stem.with_suffix(suffix).write_bytes(render(format).encode())


def _runs_in(upload: Path, scratch: Path) -> Iterator[Result]:
    if not is_archive(upload):
        yield _loaded(upload, Path(upload.name))
        return
    folder = unpacked_upload(upload, scratch)
    records = records_in(folder, upload.name)
    limits.require_at_most(len(records), limits.RUNS, "runs")
    for record in records:
        yield _loaded(record, record.parent.relative_to(scratch))
    shutil.rmtree(folder)  # so that one request never holds more than one archive's contents


def _loaded(record: Path, known_as: Path) -> Result:
    limits.require_at_most(record.stat().st_size, limits.RECORD_BYTES, "bytes in a record")
    if record.with_name(OUTCOMES).is_file():
        read_arrays(record.with_name(OUTCOMES), limits=_OUTCOMES_IN_MEMORY)  # refuses by the sizes in its headers
    result = Result.load(record)
    limits.require_at_most(len(result.layers), _MOST_LAYERS, "layers in a run")
    limits.require_at_most(len(result.scores), _MOST_SCORES, "scores in a run")
    for tally in result.statistics.values():
        limits.require_at_most(len(tally.hits), limits.RUN_TEST_ITEMS, "test items in a run")
        limits.require_at_most(tally.hits.shape[1], limits.MASK_CLASSES, "classes in a run")
    result.folder = known_as
    return result
