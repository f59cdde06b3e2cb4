"""The frame of every tab: inputs on the left, the answer on the right, an example and a named endpoint."""

import functools
import html
import inspect
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gradio as gr

from cmc_eval import InputError
from cmc_space.answer import Answer, render
from cmc_space.stopping import Stopped, stop, stoppable
from cmc_space.wording import in_page_terms

Work = Callable[..., Answer]  # takes a scratch folder, then the inputs
LIGHT_QUEUE, _LIGHT_JOBS = "light", 4
# In the browser, so that a change made while the job runs also marks its answer.
_STATE = "JSON.stringify(values, (_, value) => value?.path ?? (value === '' ? null : value))"
_ASKED = "(...values) => {{ const form = document.getElementById('{}'); form.asked = {}; delete form.dataset.stale; }}"
_CHANGED = """(...values) => {{
    const form = document.getElementById('{}');
    form?.toggleAttribute('data-stale', form.asked !== undefined && form.asked !== {});
}}"""


@dataclass(frozen=True)
class Form:
    inputs: list[Any]
    fields: dict[str, str]  # each argument's label
    downloaded: gr.State  # where the last answer's file is
    below: gr.Column  # the answer's side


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
            file = gr.DownloadButton(download or "Download what you typed", visible=False, elem_classes="cmc-download")
        with gr.Column(scale=4, min_width=280) as below:
            panel = html_box(render("waiting", promise, command), min_height=120)
    signature = inspect.signature(functools.partial(work, None))
    fields = {name: field.label for name, field in zip(signature.parameters, inputs, strict=True)}
    downloaded = gr.State()
    shows = [panel, file, downloaded]

    def answer_to(request: gr.Request | None, values: Sequence[Any]) -> tuple[Answer, str | None]:
        with stoppable(request, endpoint, queue != LIGHT_QUEUE), scratch_folder(values, fields) as scratch:
            answer = work(scratch, *values)
            notes = [in_page_terms(note, fields, [str(scratch)]) for note in answer.notes]
            caveats = [in_page_terms(caveat, fields, [str(scratch)]) for caveat in answer.caveats]
            return replace(answer, notes=notes, caveats=caveats), file.move_resource_to_block_cache(answer.download)

    def show(request: gr.Request, _: gr.Progress = gr.Progress(), *values: Any) -> Any:  # noqa: B008 - Gradio's way
        try:
            answer, path = answer_to(request, values)
        except InputError as error:
            return _instead(render("refusal", str(error)))
        except Stopped:
            return gr.skip()
        return render("answer", answer), gr.update(value=path, visible=path is not None), path

    def fill(request: gr.Request) -> Any:
        try:
            with stoppable(request, endpoint, example_queue != LIGHT_QUEUE):
                values = list(example())
        except InputError as error:
            raise _as_gradio_error(error) from None
        except Stopped:
            return gr.skip()
        return dict(zip(inputs, [*values, *(field.value for field in inputs[len(values) :])], strict=True))

    def cancelled(request: gr.Request) -> Any:
        return _instead(render("cancelled", promise, command)) if stop(request, endpoint) else gr.skip()

    @functools.wraps(work)
    def serve(*values: Any) -> Any:
        try:
            answer, path = answer_to(None, values)
        except InputError as error:
            raise _as_gradio_error(error) from None
        numbers = _strict_json(answer.numbers)
        return (numbers, path) if download else numbers

    serve.__signature__ = signature  # type: ignore[attr-defined]
    on_page = {"api_visibility": "private", "show_progress_on": panel}
    filled = try_example.click(fill, None, inputs, **on_page, **waiting_in(example_queue))
    triggers = (submit.click, filled.success)
    shown = [trigger(show, inputs, shows, **on_page, **waiting_in(queue)) for trigger in triggers]
    for trigger, event in zip(triggers, shown, strict=True):
        trigger(None, inputs, js=_ASKED.format(endpoint, _STATE))
        # After a fault of ours, the last answer must not pass for this one.
        event.failure(_failed, None, shows, api_visibility="private")
    gr.on([field.change for field in inputs], None, inputs, js=_CHANGED.format(endpoint, _STATE))
    cancel.click(cancelled, None, shows, cancels=[filled, *shown], api_visibility="private", queue=False)
    outputs = [gr.JSON(label="numbers", visible=False), *([gr.File(label=download, visible=False)] if download else [])]
    gr.Button(visible=False).click(serve, inputs, outputs, api_name=endpoint, **waiting_in(queue))
    return Form(inputs, fields, downloaded, below)


def waiting_in(queue: str) -> dict[str, Any]:
    return {"concurrency_id": queue, "concurrency_limit": _LIGHT_JOBS if queue == LIGHT_QUEUE else 1}


@contextmanager
def scratch_folder(values: Sequence[Any], fields: dict[str, str]) -> Iterator[Path]:
    """A folder for one request, whose complaints then name neither the server's paths nor the command line's flags."""
    with tempfile.TemporaryDirectory(prefix="cmc-space-") as name:
        try:
            yield Path(name)
        except InputError as error:
            uploads = [item for value in values for item in (value if isinstance(value, list) else [value])]
            folders = [str(Path(item).parent) for item in uploads if isinstance(item, gr.utils.NamedString)]
            raise InputError(in_page_terms(str(error), fields, [f"{name}/typed", name, *folders])) from None


def _instead(text: str) -> tuple[str, Any, None]:
    return text, gr.update(value=None, visible=False), None


def _failed() -> tuple[str, Any, None]:
    return _instead(render("refusal", "That did not finish. Check the inputs and try again."))


def _as_gradio_error(error: InputError) -> gr.Error:
    return gr.Error(html.escape(str(error), quote=False), print_exception=False)  # Gradio shows it as HTML


def _strict_json(numbers: dict[str, Any]) -> Any:
    return json.loads(json.dumps(numbers, default=lambda array: array.tolist()), parse_constant=lambda _: None)
