"""Compare: uploaded runs in one table, with their paired differences."""

from collections.abc import Callable
from pathlib import Path

from cmc_eval import InputError, Result, compare
from cmc_eval.uploads import read_runs
from cmc_space import examples, limits
from cmc_space.answer import Answer, Code, command_line
from cmc_space.archives import zipped
from cmc_space.encoders import MODEL_QUEUE
from cmc_space.form import add_form, file_box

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
    files = [_as_argument(Path(upload).name) for upload in runs]
    try:
        table = comparison.paper_table()
    except InputError as error:
        paper_sections = []
        paper_commands = []
        notes = [f"There is no table for a paper. {error}"]
    else:
        paper_sections = table.sections("For a paper")
        paper_commands = [Code("The paper's table", command_line("compare", *files, "--paper", out="paper.tex"))]
        notes = [note for note in table.notes if note not in table.notes_on_settings]
        _write_formats(table.render, scratch / "comparison" / "paper")
    return Answer(
        comparison.to_dict(),
        command_line("compare", *files),
        [*reversed(comparison.tables()), *paper_sections, *comparison.curves()],
        notes=list(dict.fromkeys([*comparison.notes_without_caveats, *notes])),
        caveats=comparison.caveats,
        download=zipped(scratch / "comparison", "comparison.zip"),
        then=paper_commands,
    )


def _as_argument(file_name: str) -> str:
    return f"./{file_name}" if file_name.startswith("-") else file_name


def _write_formats(render: Callable[[str], str], stem: Path) -> None:
    """Not with `save`, which would note the hash of a visitor's table in the cache that all share."""
    stem.parent.mkdir(exist_ok=True)
    for suffix in (".html", ".md", ".csv", ".tex"):
        stem.with_suffix(suffix).write_bytes(render(suffix).encode())


def _runs_in(upload: Path, scratch: Path) -> list[Result]:
    results = []
    for result in read_runs(upload, scratch, limits.FILE_LIMITS, most=limits.RUNS):
        limits.require_at_most(len(result.layers), _MOST_LAYERS, "layers in a run")
        limits.require_at_most(len(result.scores), _MOST_SCORES, "scores in a run")
        for statistics in result.statistics.values():
            limits.require_at_most(len(statistics.hits), limits.RUN_TEST_ITEMS, "test items in a run")
            limits.require_at_most(statistics.hits.shape[1], limits.MASK_CLASSES, "classes in a run")
        results.append(result)
    return results
