"""Suites by name: the benchmarks that are built in, and those that other packages install."""

import os
from pathlib import Path

from cmc_eval.core.plugins import installed_names, load_plugin
from cmc_eval.core.suite_spec import SuiteSpec
from cmc_eval.engine.task_definition import task_definition
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.report.suite_text import SUITE_FILE, rerun_file
from cmc_eval.suites.suite_file import read_suite

_BUILT_IN_FOLDER = Path(__file__).with_name("benchmarks")


def suite_names() -> list[str]:
    return sorted({*_built_in_names(), *installed_names("suites")})


def load_suite(name_or_file: str | os.PathLike[str], *, with_encoders: bool = True) -> SuiteSpec:
    """A folder stands for the file in it that makes its run or its suite again."""
    if name_or_file in _built_in_names():
        if Path(name_or_file).is_file():
            raise InputError(
                f"{name_or_file!r} is both a benchmark and a file here. Write ./{name_or_file} for the file."
            )
        return _built_in(str(name_or_file))
    if name_or_file in installed_names("suites"):
        spec = read_suite(_installed_file(str(name_or_file)), is_typed=False, with_encoders=with_encoders)
    else:
        spec = read_suite(file_of(name_or_file), with_encoders=with_encoders)
    _refuse_borrowed_name(spec)
    return spec


def file_of(path: str | os.PathLike[str]) -> Path:
    file = Path(path)
    if file.is_dir():
        written = [rerun_file(file, subject) for subject in ("suite", "run")]
        return next((each for each in written if each.is_file()), file / SUITE_FILE)
    if not file.exists() and file.name == os.fspath(path) and not file.suffix:
        raise InputError(f"{unknown_name('benchmark', file.name, suite_names())} Or give a suite file that exists.")
    return file


def _built_in_names() -> list[str]:
    return [file.stem for file in _BUILT_IN_FOLDER.glob("*.yaml")]


def _built_in(name: str) -> SuiteSpec:
    return read_suite(_BUILT_IN_FOLDER / f"{name}.yaml", is_typed=False)


def _installed_file(name: str) -> Path:
    path = load_plugin("suites", name)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The installed suite {name!r} is a {type(path).__name__}, not the path of a suite file.")
    return Path(path)


def _refuse_borrowed_name(spec: SuiteSpec) -> None:
    """A file may hold some tasks of a built-in benchmark, as the one that makes a run again does, but no others."""
    if spec.benchmark is None or spec.benchmark.name.casefold() not in _built_in_names():
        return
    built_in = _built_in(spec.benchmark.name.casefold())
    if built_in.benchmark is None or built_in.benchmark.version != spec.benchmark.version:
        return
    tasks = {task.name: task for task in built_in.datasets}
    for task in spec.datasets:
        own = tasks.get(task.name)
        has_own_sizes = own is not None and own.pins.sizes.items() <= task.pins.sizes.items()
        if own is None or not has_own_sizes or task_definition(task) != task_definition(own):
            raise InputError(
                f"The task {task.name} is not as {spec.benchmark} defines it. Give your benchmark a name of its own."
            )
