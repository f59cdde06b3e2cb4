"""Drives each tab in Chromium, and compares what it shows with the library's numbers."""

import json
import shlex
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from skimage.color import rgb2lab

import cmc_eval
from cmc_eval.cli.main import main
from tests.image_text_models import distinct_captions, noise_pictures, own_embeddings
from tests.results.made_up_runs import made_up_run, outcomes
from tests.space.uploads import class_zip, npy, png, zip_of, zipped_run

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
MARKUP = "<u id=x>${7*7}{{value}}"
TABS = {
    "score_clip_diagonal_accuracy": ["Score", "Image and text"],
    "score_topk_accuracy": ["Score", "Top-k"],
    "score_mean_iou": ["Score", "Mean IoU"],
    "match": ["Match"],
    "probe": ["Probe"],
    "views": ["Views"],
    "compare": ["Compare"],
}
PATIENCE = 120_000


@pytest.fixture(scope="module")
def page(space):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=[*QUIET]).new_page()
        page.set_default_timeout(PATIENCE)
        page.route(lambda url: not url.startswith(space.url), lambda route: route.abort())
        page.goto(space.url)
        yield page


class Form:
    def __init__(self, page, name):
        for tab in TABS[name]:
            page.get_by_role("tab", name=tab, exact=True).click()
        self.page, self.find = page, page.locator(f"#{name}").locator

    def upload(self, box, *paths):
        box = self.find(".cmc-file").nth(box)
        box.locator("input[type=file]").set_input_files(paths)
        expect(box.locator("tr")).to_have_count(len(paths), timeout=PATIENCE)

    def press(self, button="button.primary"):
        self.find(".answer, .refusal").evaluate_all("found => found.forEach(each => each.dataset.old = 1)")
        self.find(button).click()
        self.find(":is(.answer, .refusal):not([data-old])").wait_for()
        assert not self.page.locator("#x").count()

    def texts(self, selector):
        return self.find(selector).all_text_contents()

    def download(self, folder):
        with self.page.expect_download() as started:
            self.find(":is(a, button):has-text('Download')").click()
        started.value.save_as(folder / started.value.suggested_filename)
        return folder / started.value.suggested_filename

    def run_its_command(self, *more):
        program, *arguments = shlex.split(self.texts(".command code")[0])
        assert program == "cmc-eval" and main([*arguments, *more]) == 0


@pytest.fixture(autouse=True)
def beside_the_uploads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def percents(*fractions):
    return [f"{100 * fraction:.2f}%" for fraction in fractions]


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
    form.find("input[type=text]").fill("1, 2")
    form.press()
    assert form.texts(".card b") == percents(0.5, 0.75)
    assert form.find(".chart").evaluate("async image => (await image.decode(), image.naturalWidth)") > 0
    form.run_its_command("--json")
    assert json.loads(capsys.readouterr().out)["top2_accuracy"] == 0.75


def test_score_masks(page, tmp_path, capsys):
    form = Form(page, "score_mean_iou")
    form.upload(0, zip_of(tmp_path / "guess.zip", {f"{MARKUP}.png": png([[0, 0, 1, 1, 2]])}))
    form.upload(1, zip_of(tmp_path / "truth.zip", {f"{MARKUP}.png": png([[0, 1, 1, 1, 255]])}))
    form.find("input[type=number]").fill("4")
    form.find("input[type=text]").fill("255")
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
    form.find("textarea").fill("\n".join(captions))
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
    assert MARKUP in form.texts(".answer td") and not page.locator("#x").count()
    shutil.unpack_archive(form.download(tmp_path), "theirs")
    assert cmc_eval.Result.load("theirs").layers == local.layers
    assert set(cmc_eval.LinearProbe.from_pretrained("theirs/probe").config.id2label.values()) == {"cat", "dog", MARKUP}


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
    assert form.texts(".answer td")[:4] == [MARKUP, "B", "+1.80 [+0.77, +2.83]", f"{MARKUP} is better"]
    with zipfile.ZipFile(form.download(tmp_path)) as archive:
        assert archive.read("comparison.tex").decode() == cmc_eval.compare(runs).render("latex")
    form.run_its_command("--out", "local.tex")
    assert Path("local.tex").read_text() == cmc_eval.compare(runs).render("latex")


def test_every_example_is_one_click_and_fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.reload()
    for name in TABS:
        form = Form(page, name)
        form.press("button:has-text('Try an example')")
        assert form.texts(".refusal") == [] and form.texts("h2"), name
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, name
