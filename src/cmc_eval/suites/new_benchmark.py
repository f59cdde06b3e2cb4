"""make_benchmark: a finished suite as a benchmark, on which others can score their encoders."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cmc_eval.core.options.groups import PathLike
from cmc_eval.core.suite_spec import (
    FREE_OPTIONS,
    ZERO_SHOT,
    BenchmarkName,
    DataPins,
    ListedDataset,
    SuiteEntry,
    SuiteSpec,
)
from cmc_eval.engine.pins import fingerprints_of, require_pinned_data, sizes_of
from cmc_eval.engine.run import prepare_run
from cmc_eval.engine.run_options import options_of
from cmc_eval.engine.splitting import overlap_rule
from cmc_eval.errors import InputError
from cmc_eval.features.precomputed import PRECOMPUTED
from cmc_eval.files.atomic import write_text
from cmc_eval.report.suite_text import suite_text
from cmc_eval.suites.catalog import load_suite, suite_names
from cmc_eval.suites.planning import plan_run
from cmc_eval.suites.selection import with_tasks


def make_benchmark(
    suite: PathLike, *, name: str, version: str | int, out: PathLike, data: Mapping[str, PathLike] | None = None
) -> None:
    """Write a benchmark with a suite's datasets and protocols, and with the sizes and fingerprints of its data.

    Args:
        suite: The folder of a finished suite or run, or a suite file.
        out: The file to write, which must be new.
        data: Where a dataset lies now, by its name, if it has moved.
    """
    file = Path(out)
    benchmark = BenchmarkName(name.strip(), str(version).strip())
    if not all(text and text.isprintable() for text in benchmark):
        raise InputError("A benchmark needs a name and a version, each one line of text.")
    if benchmark.name.casefold() in suite_names():
        raise InputError(f"There is a benchmark called {benchmark.name} already. Give another --name.")
    if file.exists():
        raise InputError(f"{file} exists. Move or remove it, or give another --out.")
    spec = with_tasks(load_suite(suite), None, data or {})
    if not spec.encoders:
        raise InputError(f"{suite} lists no encoders, so it is no finished suite. Give the folder that --out wrote.")

    entries = spec.entries()
    tasks = [_as_task([entry for entry in entries if entry.dataset is dataset]) for dataset in spec.datasets]
    write_text(file, suite_text(SuiteSpec((), tuple(tasks), benchmark=benchmark), file.parent))


def _as_task(entries: Sequence[SuiteEntry]) -> ListedDataset:
    """`entries` are the runs on one dataset."""
    entry = entries[0]
    if entry.encoder.source == PRECOMPUTED:
        raise InputError(f"{entry.dataset.name} holds features, and a benchmark needs the images behind them.")
    for other in entries:
        ours, theirs = _protocol_options(entry.options), _protocol_options(other.options)
        differing = sorted(key for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key))
        if differing:
            raise InputError(
                f"{entry.encoder.name} and {other.encoder.name} differ in {differing[0]}, and a task has one protocol "
                "for all. Give the folder of one of their runs, or a suite in which they agree."
            )

    planned = plan_run(entry, entry.folder)
    run = prepare_run(planned.command, planned.encoder, planned.dataset, planned.options, entry)
    require_pinned_data(run, entry)
    options = {
        key: value for key, value in _protocol_options(entry.options).items() if key in options_of(planned.command)
    }
    # Stated, so that a later default cannot change them.
    if planned.command == "retrieve":
        options["protocol"] = ZERO_SHOT
    elif run.entries[1].protocol:
        options.setdefault("protocol", run.entries[1].protocol)
    options["main_score"] = run.target.scores[0].key
    if run.method.trains and "folds" not in options and overlap_rule(run) == "drop":
        options["overlap"] = "drop"
    if run.data.facts.revision and entry.dataset.copy is None:
        options["dataset_revision"] = run.data.facts.revision
    options.pop("data_dir", None)  # whoever runs it says where their copy is
    pins = DataPins(sizes_of(run), fingerprints_of(run, decoded=True))
    return replace(entry.dataset, options=options, pins=pins, copy=None)


def _protocol_options(options: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in options.items() if key not in FREE_OPTIONS}
