"""Probe: a frozen encoder on a zip of images with classes, tags, numbers, masks or depth."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import gradio as gr

from cmc_eval import FrozenEncoder, InputError, Result, probe
from cmc_eval.display import further_sections, score_card, scores_section
from cmc_space import examples, probe_audit, probe_trial, probe_use
from cmc_space.answer import Answer, Card, command_line, render
from cmc_space.archives import zipped
from cmc_space.encoders import MODEL_QUEUE, probe_encoders, require_available, require_listed
from cmc_space.form import LIGHT_QUEUE, QUIETLY, Form, add_form, file_box, html_box, line_box, waiting_in
from cmc_space.probe_data import BAGS, LAYOUTS, TARGETS, read_upload
from cmc_space.request import SpaceError, new_request

_IMAGE_SIZES = (64, 112, 224)
_DEFAULT_SIZE = 112
_SAMPLE_SIDE = 192
_ENCODING_SHARE = 0.8  # of the progress bar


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
        second_download="Download predictions.csv",
        queue=MODEL_QUEUE,
    )
    _add_preview(form, preview)
    probe_trial.add_trial(form)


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
    bands: str = "",
    value_range: str = "",
    bags: str = "",
    folds: str | int = "",
    audit: bool = False,
) -> Answer:
    """Probe a zip of labelled images. Gives the run's record, and its folder with the trained probe."""
    require_listed(encoder, probe_encoders())
    if image_size not in _IMAGE_SIZES:
        raise InputError(f"Choose an image size from {', '.join(map(str, _IMAGE_SIZES))}.")
    progress = gr.Progress()
    run = scratch / ".runs" / "run"
    name = f"{Path(encoder).name}-run.zip"
    progress(0, "Reading the images")
    settings = (target, num_labels, ignore_index, depth_scale, columns, layout, bands, value_range, bags, folds)
    upload = read_upload(scratch, dataset, *settings)
    data = upload.preview.data
    options = upload.preview.options
    progress(0, "Loading the encoder")
    require_available(encoder)
    if upload.is_on_maps:
        progress(0.1, "Encoding, then fitting a head on the last layer")
        flags = upload.flags
        result = probe(encoder, data, image_size=image_size, out=run, **options)
    else:
        flags = {"layers": "last" if bags == "attention" else "all"} | upload.flags  # attention is slow to train
        model = FrozenEncoder.from_pretrained(encoder, image_size=image_size)
        _report_encoding(model, sum(len(rows) for split, rows in data.items() if split != "unlabeled"), progress)
        result = probe(model, data, layers=flags["layers"], out=run, **options)

    usage = probe_use.usage(result, name)
    (run / "README.md").write_text(probe_use.readme(usage), encoding="utf-8")
    answer = Answer(
        result.to_dict(),
        _command(encoder, upload.archive.name, image_size, flags),
        [scores_section(result), *further_sections(result), *result.sections],
        _cards(result, flags),
        [*upload.notes, *(finding.message for finding in result.infos)],
        then=usage,
        caveats=[*upload.caveats, *(finding.message for finding in result.caveats)],
        second_download=None if result.predictions is None else run / "predictions.csv",
    )
    if audit:
        progress(0.9, "Looking for near-duplicates and suspect labels")
        answer = probe_audit.with_audit(answer, upload, encoder, image_size, run / "audit")
    return replace(answer, download=zipped(run, name))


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
            line_box("Bands", "3, 2, 1: what the encoder sees, counted from 0"),
            line_box("Value range", "0, 3000: the stored black and white"),
            gr.Dropdown(list(BAGS.items()), value="", label="Bags", info="Score each slide or patient as one example?"),
            line_box("Folds", "5 to cross-validate a small set"),
        ]
    encoder = gr.Dropdown(models, value=models[0], label="Encoder")
    size = gr.Radio(_IMAGE_SIZES, value=_DEFAULT_SIZE, label="Image size", info="Larger is slower, and often better")
    audit = gr.Checkbox(label="Look for near-duplicates and suspect labels")
    return [archive, encoder, size, *reading, audit]


def _add_preview(form: Form, preview: gr.HTML) -> None:
    def show(*values: Any) -> str:
        if not values[0]:
            return ""
        try:
            with new_request(values, form.fields) as request:
                upload = read_upload(request.scratch, *values)
                findings = request.caveats(upload.caveats), request.notes(upload.notes)
                return render("read", upload.preview.summary, *findings, upload.preview.samples(side=_SAMPLE_SIDE))
        except (InputError, SpaceError) as error:
            return render("unread", str(error))

    archive, _encoder, _size, *reading, _audit = form.inputs
    inputs = [archive, *reading]
    changes = [field.change for field in inputs]
    gr.on(changes, show, inputs, preview, trigger_mode="always_last", **QUIETLY, **waiting_in(LIGHT_QUEUE))


def _report_encoding(model: FrozenEncoder, total: int, progress: gr.Progress) -> None:
    done = 0

    def count(_: Any, inputs: tuple[Any, ...], __: Any) -> None:
        nonlocal done
        done = min(done + len(inputs[0]), total)
        step = f"Encoding: {done:,} of {total:,} images" if done < total else "Fitting a probe on each layer"
        progress(_ENCODING_SHARE * done / total, step)

    model.register_forward_hook(count)


def _cards(result: Result, flags: dict[str, Any]) -> list[Card]:
    label, value, interval = score_card(result)
    choice = (
        f"of {len(result.layers)}, selected {result.protocol['layer_choice']}" if len(result.layers) > 1 else "the last"
    )
    items = "bags" if "bags" in flags else "images"
    test_size = f"{result.dataset['test_size']:,}"
    if "folds" in flags:
        scored_on, size = f"in {flags['folds']} folds", (items, test_size, "each tested once")
    else:
        scored_on, size = "on test", (f"test {items}", test_size, f"{result.dataset['train_size']:,} train")
    return [(f"{label} {scored_on}", value, interval), ("layer", result.selected_layer, choice), size]


def _command(encoder: str, dataset: str, image_size: int, flags: dict[str, Any]) -> str:
    return command_line("probe", encoder=encoder, dataset=dataset, **flags, image_size=image_size, out="runs/probe")
