"""The Probe tab beyond plain classes: odd zips, two classes, bags, bands, the audit and the trial."""

import base64
import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

import cmc_eval
from cmc_eval.display import class_colours, depth_colours
from tests.applied import write_tiles
from tests.image_text_models import noise_pictures
from tests.space.browser import Form, choose, needs_chromium, percents, settle
from tests.space.uploads import class_files, class_zip, png, scenes_zip, table_zip, zip_of

pytestmark = [needs_chromium, pytest.mark.slow]


@pytest.fixture
def form(page):
    page.reload()
    return Form(page, "probe")


def test_an_odd_zip_is_told_what_to_change_at_the_preview(form, tmp_path):
    files = class_files(["cat", "dog"])
    inner = zip_of(tmp_path / "inner.zip", files).read_bytes()
    advice = {
        "flat": ({name.replace("/", ""): content for name, content in files.items()}, "Make a folder per class"),
        "empty": ({}, "empty.zip is empty. Zip a folder"),
        "nested": ({"inner.zip": inner}, "another archive, inner.zip"),
        "few": (class_files(["cat", "dog"], count=3), "Add images to the zip"),
        "untested": ({f"train/{name}": content for name, content in files.items()}, "or set “Folds” to 5."),
    }
    for name, (members, expected) in advice.items():
        form.upload(0, zip_of(tmp_path / f"{name}.zip", members))
        expect(form.find(".unread")).to_contain_text(expected)
        [message] = form.texts(".unread")
        assert not any(word in message for word in ("--", "your own machine", "“Predict”", "caption")), message
    form.fill(Folds="3")
    expect(form.find("p.read")).to_contain_text("2 classes")
    form.find("label:has-text('64')").click()
    form.press()
    assert form.texts(".card span")[0] == "AUROC in 3 folds"


def test_two_classes_get_auroc_its_curves_and_their_predictions(form, tmp_path):
    form.probe(class_zip(tmp_path / "mine.zip", ["cat", "dog"], count=40))
    table = pd.read_csv(form.download(tmp_path, "predictions.csv"))
    assert form.texts(".card span")[0] == "AUROC on test"
    assert form.texts(".card b")[:1] == percents(roc_auc_score(table["label"] == "dog", table["dog"]))
    curves = form.find("section:has(h2:has-text('ROC')) .chart")
    assert curves.evaluate("async image => (await image.decode(), image.naturalWidth)") > 0
    assert "macro F1, %" in form.texts(".details td")
    trial, details = (form.find(each).bounding_box()["y"] for each in (".cmc-trial", ".details"))
    assert form.find(".cards").bounding_box()["y"] < trial < details


@pytest.mark.parametrize("reading", ["mean feature", "attention"])
def test_bags(form, tmp_path, capsys, reading):
    write_tiles(tmp_path / "slides", slides=48)
    form.fill()
    choose(form.root, "Bags", reading)
    form.probe(shutil.make_archive("slides", "zip", "slides"))
    assert form.texts(".card span")[4] == "test bags" and "Items that decided" in form.texts("h2")
    form.run_its_command()
    local = cmc_eval.Result.load("runs/probe")
    assert form.texts(".card b")[:1] == percents(local.scores["auroc"])
    assert local.protocol["name"] == {"mean feature": "logreg", "attention": "mil"}[reading]

    Path("new/slide").mkdir(parents=True)
    tiles = [shutil.copy(f"slides/tiles/{number}.png", "new/slide") for number in range(3)]
    form.download(tmp_path)
    capsys.readouterr()
    form.run_its_code()
    printed = dict(line.split() for line in capsys.readouterr().out.splitlines())
    form.upload(1, *tiles)
    expect(form.find(".cmc-trial")).to_contain_text("All 3 images count as one bag.")
    shown = dict(zip(form.texts(".cmc-trial .bars span"), form.texts(".cmc-trial .bars b"), strict=True))
    assert float(shown["ill"]) == pytest.approx(100 * float(printed["ill"]), abs=0.011)


def test_bands(form, tmp_path):
    rng = np.random.default_rng(0)
    for label, name in enumerate(["bare", "crop"]):
        Path("tiles", name).mkdir(parents=True)
        for number in range(20):
            bands = rng.integers(0, 2000, (6, 16, 16), np.uint16)
            bands[5] += 2000 * label
            tifffile.imwrite(f"tiles/{name}/{number}.tif", bands)
    form.probe(shutil.make_archive("tiles", "zip", "tiles"))
    assert "“Bands”" in form.texts(".refusal")[0]
    form.fill(Bands="5, 2, 1", Value_range="0 4000")
    form.press()
    form.run_its_command()
    local = cmc_eval.Result.load("runs/probe")
    assert local.encoder["preprocessing"]["pixels"]["bands"] == [5, 2, 1]
    assert form.texts(".card b")[:1] == percents(local.scores["auroc"]) == percents(1)
    form.upload(1, tmp_path / "tiles/crop/0.tif")
    expect(form.find(".cmc-trial .bars span").first).to_have_text("crop")


def test_the_audit_shows_a_planted_duplicate_and_a_wrong_label(form, tmp_path):
    rng = np.random.default_rng(0)
    pixels = {
        f"{name}/{number}.png": rng.integers(0, 90, (16, 16, 3)) + 150 * np.eye(3, dtype=int)[label]
        for label, name in enumerate(["red", "green"])
        for number in range(25)
    }
    pixels["green/wrong.png"] = pixels.pop("red/0.png")
    pixels["green/twin.png"] = pixels["green/1.png"].copy()
    pixels["green/twin.png"][0, 0] += 1
    form.root.get_by_label("Look for near-duplicates").check()
    form.probe(zip_of(tmp_path / "mine.zip", {name: png(values) for name, values in pixels.items()}))
    assert "green/wrong.png" in form.texts("section:has(h2:text('Suspect labels')) figcaption")[0]
    pairs = form.find("section:has(h2:has-text('Near-duplicates')) figure")
    assert any("twin.png" in text and "green/1.png" in text for text in pairs.all_text_contents())
    assert pairs.first.bounding_box()["width"] > 300
    form.download(tmp_path)
    noise_pictures(1)[0].save("new.jpg")
    form.run_its_code()
    assert (
        pd.read_csv("audit/label_suspects.csv")["id"].tolist()
        == pd.read_csv("run/audit/label_suspects.csv")["id"].tolist()
    )


@pytest.mark.parametrize("kind", ["number", "tags"])
def test_the_trial_and_the_readme_give_every_output_in_order(form, tmp_path, capsys, kind):
    names = [f"{letter}_{kind}" for letter in "gbfadce"]

    def cells(tint):
        values = [
            tint[place % 3] * (place - 3.5) / 7 if kind == "number" else int(tint[place % 3] > 60 + 15 * place)
            for place in range(7)
        ]
        return ",".join(map(str, values))

    form.probe(table_zip(tmp_path / "mine.zip", ",".join(names), cells))
    Image.new("RGB", (8, 8), (200, 90, 30)).save("new.jpg")
    form.download(tmp_path)
    form.run_its_code()
    printed = [line.split() for line in capsys.readouterr().out.splitlines()[-7:]]
    assert [name for name, _ in printed] == (names if kind == "number" else sorted(names))
    form.upload(1, tmp_path / "new.jpg")
    labels, values = (
        ("section td:first-child", "section td:last-child") if kind == "number" else (".bars span", ".bars b")
    )
    expect(form.find(f".cmc-trial {labels}")).to_have_text([name for name, _ in printed])
    shown = np.array(form.texts(f".cmc-trial {values}"), float) / (1 if kind == "number" else 100)
    np.testing.assert_allclose(shown, [float(value) for _, value in printed], rtol=1e-3, atol=1e-4)


def pixels_of(image):
    return np.array(Image.open(io.BytesIO(base64.b64decode(image.get_attribute("src").split(",")[1]))), int)


@pytest.mark.parametrize("column", ["masks", "depth"])
def test_the_examples_are_large_and_have_the_trials_colours(form, tmp_path, column):
    form.fill(**{"Mask_classes": "4"} if column == "masks" else {"Metres_per_unit": "0.001"})
    form.probe(scenes_zip(tmp_path / "mine.zip", column))
    example = form.find("section:has(h2:text('Examples')) figure").first
    assert example.bounding_box()["width"] > 0.95 * form.find(".details").bounding_box()["width"]
    number = int(example.text_content().split(".png")[0][-2:])
    with zipfile.ZipFile(tmp_path / "mine.zip") as archive:
        image = archive.extract(f"test/images/{number}.png")
        truth = np.array(Image.open(archive.open(f"test/{column}/{number}.png")), float)

    def colours(values):
        return (
            class_colours(values.astype(int))
            if column == "masks"
            else depth_colours(values, values[values > 0].min(), values.max())
        )

    def typical_difference(shown, values):
        shown = np.array(Image.fromarray(shown.astype(np.uint8)).resize(values.shape[::-1], Image.Resampling.NEAREST))
        return np.median(np.abs(shown.astype(int) - colours(values)))

    panels = np.array_split(pixels_of(example.locator("img")), 3 if column == "masks" else 4, axis=1)
    assert typical_difference(panels[1], truth) < 8  # the sheet is a JPEG
    form.upload(1, image)
    trial = form.find(".cmc-trial figure img").nth(1)
    trial.wait_for()
    settle(form.root)
    shutil.unpack_archive(form.download(tmp_path), "run")
    if column == "masks":
        predicted = cmc_eval.SegmentationProbe.from_pretrained("run/probe").segment(image)
    else:
        predicted = cmc_eval.DepthProbe.from_pretrained("run/probe").predict(image)
    assert typical_difference(pixels_of(trial), predicted) < 2
