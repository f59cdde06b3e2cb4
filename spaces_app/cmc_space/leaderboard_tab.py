"""Leaderboard: finished runs by benchmark and task, beside the published scores."""

import functools
from typing import Any

import gradio as gr

from cmc_eval import InputError, Result, compare
from cmc_space.answer import Code, command_line, render
from cmc_space.form import LIGHT_QUEUE, as_gradio_error, html_box, waiting_in
from cmc_space.leaderboard_runs import NO_BENCHMARK, VARIABLE, Board, read_board

_ALL_TASKS = "All tasks"


def build() -> None:
    board = read_board()
    whose = "We measured these ourselves." if board.is_ours else "The owner of this Space chose these runs."
    first = next(iter(board.runs), "")

    @functools.cache
    def table(benchmark: str, task: str) -> str:
        return _page(board, benchmark, task)

    def choose_benchmark(benchmark: str) -> tuple[Any, str]:
        return gr.update(choices=_tasks(board, benchmark), value=_ALL_TASKS), table(benchmark, _ALL_TASKS)

    def leaderboard(benchmark: str = first, task: str = _ALL_TASKS) -> dict[str, Any]:
        """The comparison of the leaderboard's runs, for one benchmark with its version, and one task or all."""
        try:
            return compare(_chosen(board, benchmark, task)).to_dict()
        except InputError as error:
            raise as_gradio_error(error) from None

    with gr.Column(elem_id="leaderboard"):
        html_box(render("lead", f"Runs of one benchmark and version can be compared. {whose}"))
        with gr.Row():
            benchmarks = gr.Dropdown(list(board.runs), value=first or None, label="Benchmark")
            tasks = gr.Dropdown(_tasks(board, first), value=_ALL_TASKS, label="Task")
        panel = html_box(table(first, _ALL_TASKS))
    quietly = {"api_visibility": "private", "trigger_mode": "always_last", **waiting_in(LIGHT_QUEUE)}
    benchmarks.input(choose_benchmark, benchmarks, [tasks, panel], **quietly)
    tasks.input(table, [benchmarks, tasks], panel, **quietly)
    gr.api(leaderboard, api_name="leaderboard", **waiting_in(LIGHT_QUEUE))


def _tasks(board: Board, benchmark: str) -> list[str]:
    return [_ALL_TASKS, *board.runs.get(benchmark, ())]


def _chosen(board: Board, benchmark: str, task: str) -> list[Result]:
    if benchmark not in board.runs:
        raise InputError(f"There is no run of that benchmark. This Space has: {', '.join(board.runs) or 'none'}.")
    if task not in _tasks(board, benchmark):
        raise InputError(f"There is no run of that task. Choose from: {', '.join(_tasks(board, benchmark))}.")
    return [run for name, runs in board.runs[benchmark].items() if task in (name, _ALL_TASKS) for run in runs]


def _page(board: Board, benchmark: str, task: str) -> str:
    try:
        runs = _chosen(board, benchmark, task)
        comparison = compare(runs)
        table = comparison.paper_table(intervals=True)
    except InputError as error:
        return render("leaderboard", [], board.faults, [str(error)], [])
    published = [section for section in comparison.tables() if section.title == "Published scores"]
    _, methods = table.sections()
    blocks = [table.leaderboard(), *published, methods]
    return render("leaderboard", blocks, board.faults, table.notes, _adding_a_row(benchmark, runs))


def _adding_a_row(benchmark: str, runs: list[Result]) -> list[Code]:
    title = f"To add a row, run this with your encoder. The Space's owner then names its folder in {VARIABLE}."
    if benchmark == NO_BENCHMARK:
        return [Code(title, command_line("probe", encoder="YOUR/ENCODER", dataset="DATASET", out="runs/mine"))]
    records = [run.benchmark for run in runs if run.benchmark]
    only = ",".join(dict.fromkeys(record["task"] for record in records))
    return [Code(title, command_line("suite", records[0]["name"], encoder="YOUR/ENCODER", only=only, out="runs/mine"))]
