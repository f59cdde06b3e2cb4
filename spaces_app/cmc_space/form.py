"""The frame of every tab: inputs on the left, the answer on the right, an example and a named endpoint."""

import functools
import html
import inspect
import json
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gradio as gr

from cmc_eval.errors import InputError
from cmc_space.answer import Answer, render

Work = Callable[..., Answer]  # takes a scratch folder, then the inputs
_LIGHT_QUEUE, _LIGHT_JOBS = "light", 4


def file_box(label: str, **options: Any) -> gr.File:
    """Any suffix is let through, since our readers explain a wrong one better than the browser does."""
    return gr.File(label=label, elem_classes="cmc-file", **options)


def required(upload: str | None, what: str) -> Path:
    if not upload:
        raise InputError(f"Add {what} first, or press “Try an example”.")
    return Path(upload)


def add_form(
    endpoint: str,
    work: Work,
    make_inputs: Callable[[], Sequence[Any]],
    example: Callable[[], Sequence[Any]],
    *,
    lead: str,
    action: str,
    promise: str,
    command: str,
    download: str | None = None,
    queue: str = _LIGHT_QUEUE,
    example_queue: str = _LIGHT_QUEUE,
) -> None:
    """`example` gives a value for each input. `download` labels the answer's file, if it has one."""
    with gr.Row(elem_id=endpoint, elem_classes="cmc-form"):
        with gr.Column(scale=2, min_width=280):
            _html(render("lead", lead))
            inputs = list(make_inputs())
            with gr.Row():
                submit = gr.Button(action, variant="primary", min_width=120)
                try_example = gr.Button("Try an example", min_width=120)
            file = gr.DownloadButton(download, visible=False)
        with gr.Column(scale=4, min_width=280):
            panel = _html(render("waiting", promise, command), min_height=120)

    def answer_to(values: Sequence[Any]) -> tuple[Answer, str | None]:
        with _scratch(values) as scratch:
            answer = work(scratch, *values)
            return answer, file.move_resource_to_block_cache(answer.download)

    def show(_: gr.Progress = gr.Progress(), *values: Any) -> tuple[str, Any]:  # noqa: B008 - how Gradio is told
        try:
            answer, path = answer_to(values)
        except InputError as error:
            return render("refusal", str(error)), gr.update(value=None, visible=False)
        return render("answer", answer), gr.update(value=path, visible=path is not None)

    def fill() -> dict[Any, Any]:
        try:
            return dict(zip(inputs, example(), strict=True))
        except InputError as error:
            raise _as_gradio_error(error) from None

    @functools.wraps(work)
    def serve(*values: Any) -> Any:
        try:
            answer, path = answer_to(values)
        except InputError as error:
            raise _as_gradio_error(error) from None
        numbers = _strict_json(answer.numbers)
        return (numbers, path) if download else numbers

    serve.__signature__ = inspect.signature(functools.partial(work, None))  # type: ignore[attr-defined]
    line = _waiting_in(queue)
    on_page = {"api_visibility": "private", "show_progress_on": panel}
    filled = try_example.click(fill, None, inputs, **on_page, **_waiting_in(example_queue))
    shown = [trigger(show, inputs, [panel, file], **on_page, **line) for trigger in (submit.click, filled.success)]
    for event in shown:  # after a fault of ours, the last answer must not pass for this one
        event.failure(_failed, None, [panel, file], api_visibility="private")
    outputs = [gr.JSON(label="numbers", visible=False), *([gr.File(label=download, visible=False)] if download else [])]
    gr.Button(visible=False).click(serve, inputs, outputs, api_name=endpoint, **line)


def _waiting_in(queue: str) -> dict[str, Any]:
    return {"concurrency_id": queue, "concurrency_limit": _LIGHT_JOBS if queue == _LIGHT_QUEUE else 1}


def _html(value: str, **options: Any) -> gr.HTML:
    return gr.HTML(value, apply_default_css=False, js_on_load=None, **options)


def _failed() -> tuple[str, Any]:
    return render("refusal", "That did not finish. Check the inputs and try again."), gr.update(visible=False)


@contextmanager
def _scratch(values: Sequence[Any]) -> Iterator[Path]:
    """A folder for one request. Messages then name files as the visitor knows them, not by the server's paths."""
    with tempfile.TemporaryDirectory(prefix="cmc-space-") as name:
        try:
            yield Path(name)
        except InputError as error:
            uploads = [each for value in values for each in (value if isinstance(value, list) else [value])]
            folders = [name, *(str(Path(each).parent) for each in uploads if isinstance(each, gr.utils.NamedString))]
            raise InputError(
                re.sub("|".join(f"{re.escape(each)}[/\\\\]" for each in folders), "", str(error))
            ) from None


def _as_gradio_error(error: InputError) -> gr.Error:
    return gr.Error(html.escape(str(error), quote=False), print_exception=False)  # Gradio shows it as HTML


def _strict_json(numbers: dict[str, Any]) -> Any:
    return json.loads(json.dumps(numbers, default=lambda array: array.tolist()), parse_constant=lambda _: None)
