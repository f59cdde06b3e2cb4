"""Probe: a frozen encoder on a zip of images with classes, tags, numbers, masks or depth."""

from pathlib import Path
from typing import Any

import gradio as gr

from cmc_eval import FrozenEncoder, InputError, Result, probe
from cmc_eval.display import score_card, scores_section
from cmc_space import examples, probe_use
from cmc_space.answer import Answer, Card, command_line, render
from cmc_space.archives import zipped
from cmc_space.encoders import MODEL_QUEUE, probe_encoders, require_listed
from cmc_space.form import LIGHT_QUEUE, Form, add_form, file_box, html_box, line_box, scratch_folder, waiting_in
from cmc_space.probe_data import LAYOUTS, TARGETS, read_upload
from cmc_space.stopping import stoppable
from cmc_space.wording import in_page_terms

_IMAGE_SIZES = (64, 112, 224)
_DEFAULT_SIZE = 112
_ENCODING_SHARE = 0.8  # of the progress bar
_QUIETLY = {"api_visibility": "private", "show_progress": "minimal"}


def build() -> None:
    models = probe_encoders()
    preview = html_box(render=False, elem_classes="cmc-read")
    form = add_form(
        "probe",
        probe_upload,
        lambda: _inputs(models, preview),
        lambda: [examples.digit_folders(), gr.skip(), _IMAGE_SIZES[0]],
        lead="How well does a frozen encoder know your data? Zip a folder per class, images/ beside masks/ or depth/, "
        "or images with a table of labels. Without train/ and test/, a seeded split is made.",
        action="Probe",
        promise="The scores with their intervals, the mistakes, and a probe to keep",
        command=_command(models[0], "images.zip", _DEFAULT_SIZE, {"layers": "all"}),
        download="Download the run and its probe",
        queue=MODEL_QUEUE,
    )
    _add_preview(form, preview)
    _add_trial(form)


def probe_upload(
    scratch: Path,
    dataset: str | None,
    encoder: str,
    image_size: int = _DEFAULT_SIZE,
    target: str = "",
    num_labels: str | int = "",
    ignore_index: str | int = "",
    depth_scale: str | float = "",
    columns: str = "",
    layout: str = "",
) -> Answer:
    """Probe a zip of labelled images. Gives the run's record, and its folder with the trained probe."""
    require_listed(encoder, probe_encoders())
    if image_size not in _IMAGE_SIZES:
        raise InputError(f"Choose an image size from {', '.join(map(str, _IMAGE_SIZES))}.")
    progress = gr.Progress()
    run = scratch / ".runs" / "run"
    name = f"{Path(encoder).name}-run.zip"
    progress(0, "Reading the images")
    upload = read_upload(scratch, dataset, target, num_labels, ignore_index, depth_scale, columns, layout)
    data = upload.preview.data
    options = upload.preview.options
    if upload.is_on_maps:
        progress(0.1, "Encoding, then fitting a head on the last layer")
        flags = upload.flags
        result = probe(encoder, data, image_size=image_size, out=run, **options)
    else:
        progress(0, "Loading the encoder")
        flags = {"layers": "all"} | upload.flags
        model = FrozenEncoder.from_pretrained(encoder, image_size=image_size)
        _report_encoding(model, sum(len(rows) for split, rows in data.items() if split != "unlabeled"), progress)
        result = probe(model, data, layers="all", out=run, **options)
    usage = probe_use.usage(result.task, name)
    (run / "README.md").write_text(probe_use.readme(usage), encoding="utf-8")
    infos = [finding.message for finding in result.infos]
    return Answer(
        result.to_dict(),
        _command(encoder, upload.archive.name, image_size, flags),
        [scores_section(result), *result.sections],
        _cards(result),
        list(dict.fromkeys([*upload.notes, *infos])),
        zipped(run, name),
        usage,
        caveats=[finding.message for finding in result.caveats],
    )


def _inputs(models: list[str], preview: gr.HTML) -> list[Any]:
    archive = file_box("A zip of labelled images")
    preview.render()
    with gr.Accordion("How to read it", open=False):
        reading = [
            gr.Dropdown(list(TARGETS.items()), value="", label="Predict"),
            line_box("Mask classes", "ids are below this"),
            line_box("Label to ignore", "none"),
            line_box("Metres per unit", "0.001 for depth in millimetres"),
            line_box("Columns", "label=breed, group=patient_id"),
            gr.Dropdown([(layout or "Recognise it", layout) for layout in LAYOUTS], value="", label="Layout"),
        ]
    encoder = gr.Dropdown(models, value=models[0], label="Encoder")
    size = gr.Radio(_IMAGE_SIZES, value=_DEFAULT_SIZE, label="Image size", info="Larger is slower, and often better")
    return [archive, encoder, size, *reading]


def _add_preview(form: Form, preview: gr.HTML) -> None:
    def show(*values: Any) -> str:
        if not values[0]:
            return ""
        try:
            with scratch_folder(values, form.fields) as scratch:
                upload = read_upload(scratch, *values)
                notes = [in_page_terms(note, form.fields, [str(scratch)]) for note in upload.notes]
                caveats = [in_page_terms(caveat, form.fields, [str(scratch)]) for caveat in upload.caveats]
                return render("read", upload.preview.summary, caveats, notes, upload.preview.samples())
        except InputError as error:
            return render("unread", str(error))

    inputs = [form.inputs[0], *form.inputs[3:]]
    changes = [field.change for field in inputs]
    gr.on(changes, show, inputs, preview, trigger_mode="always_last", **_QUIETLY, **waiting_in(LIGHT_QUEUE))


def _add_trial(form: Form) -> None:
    with form.below, gr.Column(visible=False, elem_classes="cmc-trial") as trial:
        image, panel = file_box("Try the probe on a new image"), html_box()

    def show(download: str | None, file: str | None) -> str:
        if not file:
            return ""
        try:
            with stoppable(None, "trial", uses_a_model=True), scratch_folder([file], {}) as scratch:
                return render("blocks", probe_use.try_probe(scratch, download, file))
        except InputError as error:
            return render("unread", str(error))

    def reset(download: str | None) -> tuple[Any, None, str]:
        return gr.update(visible=download is not None), None, ""

    form.downloaded.change(reset, form.downloaded, [trial, image, panel], **_QUIETLY)
    image.change(show, [form.downloaded, image], panel, **_QUIETLY, **waiting_in(MODEL_QUEUE))


def _report_encoding(model: FrozenEncoder, total: int, progress: gr.Progress) -> None:
    done = 0

    def count(_: Any, inputs: tuple[Any, ...], __: Any) -> None:
        nonlocal done
        done = min(done + len(inputs[0]), total)
        step = f"Encoding: {done:,} of {total:,} images" if done < total else "Fitting a probe on each layer"
        progress(_ENCODING_SHARE * done / total, step)

    model.register_forward_hook(count)


def _cards(result: Result) -> list[Card]:
    label, value, interval = score_card(result)
    choice = f"of {len(result.layers)}, chosen on validation" if len(result.layers) > 1 else "the last"
    return [
        (f"{label} on test", value, interval),
        ("layer", result.selected_layer, choice),
        ("test images", f"{result.dataset['test_size']:,}", f"{result.dataset['train_size']:,} train"),
    ]


def _command(encoder: str, dataset: str, image_size: int, flags: dict[str, Any]) -> str:
    return command_line("probe", encoder=encoder, dataset=dataset, **flags, image_size=image_size, out="runs/probe")
