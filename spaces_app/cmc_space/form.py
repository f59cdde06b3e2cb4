"""The frame of a tab: inputs on the left, the answer on the right, an example and a named endpoint."""

import functools
import html
import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gradio as gr

from cmc_eval import InputError
from cmc_space.answer import Answer, render
from cmc_space.request import SpaceError, inputs_in_words, new_request
from cmc_space.stopping import Stopped, stop, stoppable

Work = Callable[..., Answer]  # takes a scratch folder, then the inputs
LIGHT_QUEUE, _LIGHT_JOBS = "light", 4
QUIETLY = {"api_visibility": "private", "show_progress": "minimal"}  # for events that need no press
_ANSWER_STATE = Path(__file__).with_name("answer_state.js").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Form:
    inputs: list[Any]
    fields: dict[str, str]  # each argument's label
    downloaded: gr.State  # where the last answer's file is
    under_score: gr.Column  # hidden, between an answer's scores and its details


@dataclass
class _Cancelled:
    """A visitor's last press that Cancel called off. Cancel can reach the server before the press's job does."""

    press: int = -1


def file_box(label: str, **options: Any) -> gr.File:
    """Any suffix is let through, since our readers explain a wrong one better than the browser does."""
    return gr.File(label=label, elem_classes="cmc-file", **options)


def line_box(label: str, placeholder: str = "", value: str = "", **options: Any) -> gr.Textbox:
    return gr.Textbox(value, label=label, placeholder=placeholder, max_lines=1, **options)


def html_box(value: str = "", **options: Any) -> gr.HTML:
    return gr.HTML(value, apply_default_css=False, js_on_load=None, **options)


def required(upload: str | Path | None, what: str) -> Path:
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
    second_download: str = "",
    queue: str = LIGHT_QUEUE,
    example_queue: str = LIGHT_QUEUE,
) -> Form:
    """`example` gives values for the first inputs, and the rest are reset. `download` labels the endpoint's file."""
    with gr.Row(elem_id=endpoint, elem_classes="cmc-form"):
        with gr.Column(scale=2, min_width=280):
            html_box(render("lead", lead))
            inputs = list(make_inputs())
            with gr.Row():
                submit = gr.Button(action, variant="primary", scale=3, min_width=100)
                try_example = gr.Button("Try an example", scale=4, min_width=150)
                cancel = gr.Button("Cancel", scale=2, min_width=80)
        with gr.Column(scale=4, min_width=280):
            panel = html_box(render("waiting", promise, command), min_height=60)
            with gr.Row():
                buttons = [
                    gr.DownloadButton(label, visible=False, size="md", elem_classes="cmc-download")
                    for label in (download or "Download what you typed", second_download)
                ]
            under_score = gr.Column(visible=False, elem_classes="cmc-trial")
            details = html_box()
    signature = inspect.signature(functools.partial(work, None))
    fields = {name: field.label for name, field in zip(signature.parameters, inputs, strict=True)}
    downloaded = gr.State()
    shows = [panel, details, *buttons, downloaded]

    def answer_to(visitor: gr.Request | None, values: Sequence[Any]) -> tuple[Answer, list[str | None]]:
        with stoppable(visitor, endpoint, queue != LIGHT_QUEUE), new_request(values, fields) as request:
            answer = request.answered_by(work)
            files = (answer.download, answer.second_download)
            return answer, [buttons[0].move_resource_to_block_cache(file) for file in files]

    def show(visitor: gr.Request, _: gr.Progress = gr.Progress(), *arguments: Any) -> Any:  # noqa: B008
        press, *values, called_off = arguments
        if press <= called_off.press:
            return gr.skip()
        try:
            answer, paths = answer_to(visitor, values)
        except (InputError, SpaceError) as error:
            shown = _without_answer(render("refusal", str(error), press))
        except Stopped:
            return gr.skip()
        else:
            head = render("answer", answer, press, inputs_in_words(values, fields))
            offered = [gr.update(value=path, visible=path is not None) for path in paths]
            shown = (head, render("details", answer), *offered, paths[0])
        return gr.skip() if press <= called_off.press else shown

    def fill(visitor: gr.Request) -> Any:
        try:
            with stoppable(visitor, endpoint, example_queue != LIGHT_QUEUE):
                values = list(example())
        except (InputError, SpaceError) as error:
            raise as_gradio_error(error) from None
        except Stopped:
            return gr.skip()
        return dict(zip(inputs, [*values, *(field.value for field in inputs[len(values) :])], strict=True))

    def cancelled(visitor: gr.Request, unanswered: int, called_off: _Cancelled) -> Any:
        called_off.press = max(called_off.press, unanswered)
        was_running = stop(visitor, endpoint)
        return _without_answer(render("cancelled", promise, command)) if was_running or unanswered >= 0 else gr.skip()

    @functools.wraps(work)
    def serve(*values: Any) -> Any:
        try:
            answer, paths = answer_to(None, values)
        except (InputError, SpaceError) as error:
            raise as_gradio_error(error) from None
        numbers = _strict_json(answer.numbers)
        return (numbers, paths[0]) if download else numbers

    press = gr.Number(0, precision=0, visible=False)  # the browser fills it on the way to the server
    called_off = gr.State(_Cancelled())
    state = f"({_ANSWER_STATE})('{endpoint}')"
    on_page = {"api_visibility": "private", "show_progress_on": panel}
    filled = try_example.click(fill, None, inputs, **on_page, **waiting_in(example_queue))
    pressing = {
        "js": f"(_, ...values) => [{state}.press(values.slice(0, {len(inputs)})), ...values]",
        "trigger_mode": "always_last",  # a press during a job waits for it
    }
    shown = [
        trigger(show, [press, *inputs, called_off], shows, **pressing, **on_page, **waiting_in(queue))
        for trigger in (submit.click, filled.success)
    ]
    changes = [field.change for field in inputs]
    gr.on(changes, None, inputs, js=f"(...values) => {state}?.change(values)", trigger_mode="multiple")
    cancelling = {
        "js": f"(_, ...rest) => [{state}.cancel(), ...rest]",
        "cancels": [filled, *shown],
        "show_progress": "hidden",
    }
    cancel.click(cancelled, [press, called_off], shows, **cancelling, api_visibility="private", queue=False)

    serve.__signature__ = signature  # type: ignore[attr-defined]
    outputs = [gr.JSON(label="numbers", visible=False), *([gr.File(label=download, visible=False)] if download else [])]
    gr.Button(visible=False).click(serve, inputs, outputs, api_name=endpoint, **waiting_in(queue))
    return Form(inputs, fields, downloaded, under_score)


def waiting_in(queue: str) -> dict[str, Any]:
    return {"concurrency_id": queue, "concurrency_limit": _LIGHT_JOBS if queue == LIGHT_QUEUE else 1}


def as_gradio_error(error: Exception) -> gr.Error:
    return gr.Error(html.escape(str(error), quote=False), print_exception=False)  # Gradio shows it as HTML


def _without_answer(text: str) -> tuple[Any, ...]:
    no_file = {"value": None, "visible": False}
    return text, "", gr.update(**no_file), gr.update(**no_file), None


def _strict_json(numbers: dict[str, Any]) -> Any:
    return json.loads(json.dumps(numbers, default=lambda array: array.tolist()), parse_constant=lambda _: None)
