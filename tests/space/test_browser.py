"""Drives each tab in Chromium, and compares what it shows with the library's numbers."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from skimage.color import rgb2lab

import cmc_eval
from tests.image_text_models import distinct_captions, noise_pictures, own_embeddings
from tests.report.made_up_runs import made_up_run, outcomes
from tests.space.browser import MARKUP, TABS, WIDTHS, Form, needs_chromium, percents, visit
from tests.space.uploads import class_zip, npy, png, scenes_zip, table_zip, zip_of, zipped_run

pytestmark = [needs_chromium, pytest.mark.slow]


@pytest.fixture(scope="module")
def page(browser, space):
    return visit(browser, space.url)


def test_score_logits_after_a_refusal(page, tmp_path, capsys):
    form = Form(page, "score_clip_diagonal_accuracy")
    form.press()
    assert "Add the logits" in form.texts(".refusal")[0]
    logits = np.random.default_rng(0).normal(size=(7, 7)) + np.eye(7)
    form.upload(0, npy(tmp_path / "my logits.npy", logits))
    form.press()
    assert form.texts(".card b")[:2] == percents(*map(cmc_eval.contrastive_accuracy, (logits, logits.T)))
    assert (form.find(".grid i").count(), form.find(".grid .match").count()) == (49, 7)
    form.run_its_command("--json")
    assert json.loads(capsys.readouterr().out)["clip_diagonal_accuracy"] == cmc_eval.contrastive_accuracy(logits)


def test_score_classes(page, tmp_path, capsys):
    (tmp_path / "scores.csv").write_text("cat;dog;owl\n0,6;0,3;0,1\n0,2;0,3;0,5\n0,1;0,8;0,1\n0,5;0,2;0,3\n")
    (tmp_path / "labels.csv").write_text("label\ncat\ndog\ndog\ndog\n")
    form = Form(page, "score_topk_accuracy")
    form.upload(0, tmp_path / "scores.csv")
    form.upload(1, tmp_path / "labels.csv")
    form.fill(k="1, 2")
    form.press()
    assert form.texts(".card b") == percents(0.5, 0.75)
    assert form.find(".chart").evaluate("async image => (await image.decode(), image.naturalWidth)") > 0
    form.run_its_command("--json")
    assert json.loads(capsys.readouterr().out)["top2_accuracy"] == 0.75


def test_score_masks(page, tmp_path, capsys):
    form = Form(page, "score_mean_iou")
    form.upload(0, zip_of(tmp_path / "guess.zip", {f"{MARKUP}.png": png([[0, 0, 1, 1, 2]])}))
    form.upload(1, zip_of(tmp_path / "truth.zip", {f"{MARKUP}.png": png([[0, 1, 1, 1, 255]])}))
    form.fill(Classes="4", Label_to_ignore="255")
    form.press()
    assert form.texts(".card b") == percents((1 / 2 + 2 / 3) / 4, (1 / 2 + 2 / 3) / 2, 3 / 4)
    assert form.texts(".bars b") == ["50.00", "66.67"] and f"{MARKUP}.png" in form.texts("figcaption span")
    form.run_its_command("--json")
    assert json.loads(capsys.readouterr().out)["mean_iou"] == pytest.approx(7 / 24)


def test_match(page, space, tmp_path):
    pictures, captions = noise_pictures(4), [*distinct_captions(3), MARKUP]
    files = [tmp_path / f"{name}.png" for name in "dbca"]
    for picture, file in zip(pictures, files, strict=True):
        picture.save(file)
    form = Form(page, "match")
    form.upload(0, *files)
    for number, caption in enumerate(captions):
        form.find(".cmc-caption input").nth(number).fill(caption)
    form.press()
    images, texts = own_embeddings(space.clip, pictures, captions)
    shown = np.array(form.texts(".grid i"), float).reshape(4, 4)
    np.testing.assert_allclose(shown, images @ texts.T, atol=0.0051)
    assert form.texts("li span:first-child") == captions
    form.download(tmp_path)
    form.run_its_command()
    local = cmc_eval.Result.load("runs/match").scores["clip_diagonal_accuracy"]
    assert form.texts(".card b")[:1] == percents(cmc_eval.contrastive_accuracy(images @ texts.T)) == percents(local)


def test_probe(page, tmp_path):
    form = Form(page, "probe")
    form.upload(0, class_zip(tmp_path / "mine.zip", ["cat", "dog", MARKUP], count=30))
    form.find("label:has-text('64')").click()
    form.find("button.primary").click()
    form.find(".progress-level-inner").wait_for()
    form.find(".answer").wait_for()
    form.run_its_command()
    local = cmc_eval.Result.load("runs/probe")
    assert form.texts(".card b")[:2] == [*percents(local.scores["top1_accuracy"]), local.selected_layer]
    assert {"Scores by layer", "Confusion matrix", "Most confident mistakes"} <= set(form.texts("h2"))
    assert MARKUP in form.texts(".details td") and not page.locator("#x").count()
    shutil.unpack_archive(form.download(tmp_path), "theirs")
    assert cmc_eval.Result.load("theirs").layers == local.layers
    assert set(cmc_eval.LinearProbe.from_pretrained("theirs/probe").config.id2label.values()) == {"cat", "dog", MARKUP}


@pytest.mark.parametrize(
    "make, fields, read, score",
    [
        (lambda path: scenes_zip(path, "masks"), {"Mask_classes": "4", "Label_to_ignore": "0"}, "segm", "mean_iou"),
        (lambda path: scenes_zip(path, "depth"), {"Metres_per_unit": "0,001"}, "depth", "rmse"),
        (lambda path: table_zip(path, "kg", lambda tint: tint[0] / 7), {"Columns": "label=kg"}, "regression", "r2"),
        (
            lambda path: table_zip(
                path, "tags", lambda tint: "red|green"[: 3 + 6 * (tint[1] > 99)] if tint[0] > 99 else "green"
            ),
            {},
            "tag",
            "mean_average_precision",
        ),
    ],
    ids=["masks", "depth", "numbers", "tags"],
)
def test_probe_shows_what_it_read_and_gives_a_probe_for_any_target(page, tmp_path, capsys, make, fields, read, score):
    form = Form(page, "probe")
    form.fill(**dict.fromkeys(["Mask_classes", "Label_to_ignore", "Metres_per_unit", "Columns"], "") | fields)
    form.upload(0, make(tmp_path / "mine.zip"))
    form.find("label:has-text('64')").click()
    expect(form.find("p.read")).to_contain_text(read)
    assert form.find(".samples img").count() == 6
    form.press()
    assert form.texts(".refusal") == []
    form.download(tmp_path)
    form.run_its_command()
    noise_pictures(1)[0].save("new.jpg")
    capsys.readouterr()
    form.run_its_code()
    assert capsys.readouterr().out.startswith("[" if score in ("mean_iou", "rmse") else "id ")
    assert cmc_eval.Result.load("run").scores[score] == pytest.approx(cmc_eval.Result.load("runs/probe").scores[score])
    form.upload(1, tmp_path / "new.jpg")
    expect(form.find(".cmc-trial h2").first).to_have_text("New image")


def test_views(page, tmp_path):
    [picture] = noise_pictures(1)
    picture.save(tmp_path / "photo.png")
    form = Form(page, "views")
    form.upload(0, tmp_path / "photo.png")
    form.press()
    assert " ".join(form.texts("figcaption span:first-child")) == "photo.png L a b Y Cb Cr Y Db Dr"
    with zipfile.ZipFile(form.download(tmp_path)) as archive:
        shown = np.load(archive.extract("views.npz", "theirs"))
    np.testing.assert_allclose(shown["Lab"][0], rgb2lab(np.array(picture))[..., 0] / 50 - 1, atol=1e-4)
    form.run_its_command()
    assert all(np.array_equal(shown[space], values) for space, values in np.load("views/views.npz").items())


def test_compare(page, tmp_path):
    runs = [made_up_run(name, hits) for name, hits in zip([MARKUP, "B"], outcomes(800, 20, 2, 178), strict=True)]
    form = Form(page, "compare")
    form.upload(0, *(zipped_run(run, tmp_path / folder) for run, folder in zip(runs, "ab", strict=True)))
    form.press()
    assert form.texts(".answer td")[:4] == [MARKUP, "B", "+1.80 [+0.76, +2.83]", f"{MARKUP} is better"]
    with zipfile.ZipFile(form.download(tmp_path)) as archive:
        assert archive.read("comparison.tex").decode() == cmc_eval.compare(runs).render("latex")
        form.run_its_code()
        assert archive.read("paper.tex").decode() == Path("paper.tex").read_text()
    assert "For a paper" in form.texts("h2")
    form.run_its_command("--out", "local.tex")
    assert Path("local.tex").read_text() == cmc_eval.compare(runs).render("latex")


def test_every_example_is_one_click_and_fits_a_phone(page):
    page.set_viewport_size({"width": WIDTHS["phone"], "height": 800})
    page.reload()
    for name in TABS:
        form = Form(page, name)
        form.press("button:has-text('Try an example')")
        assert form.texts(".refusal") == [] and form.texts("h2"), name
