"""Where a stranger could get stuck before and after the numbers, at a desktop's width and a phone's."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.image_text_models import distinct_captions, noise_pictures
from tests.space.browser import SETTLING_MS, Form, needs_chromium, percents, settle, until, visit
from tests.space.uploads import class_files, class_zip, legacy_zip, npy, png, zip_of

pytestmark = [needs_chromium, pytest.mark.slow]


def test_a_typed_matrix_is_scored_and_its_answer_marked_once_it_is_old(page, tmp_path, capsys):
    form = Form(page, "score_topk_accuracy")
    scores = "0.6 0.3 0.1\n0.2 0.3 0.5\n0.1 0.8 0.1\n0.5 0.2 0.3"
    form.fill(Scores=scores, True_classes="cat, dog, dog, dog", Class_names="cat, dog, owl")
    form.press()
    assert form.texts(".card b") == percents(0.5)  # and no top-5 of three classes
    form.download(tmp_path)
    form.run_its_command("--json")
    assert json.loads(capsys.readouterr().out)["top1_accuracy"] == 0.5
    expect(form.find(".stale")).to_be_hidden()
    form.fill(True_classes="cat, owl, dog, dog")
    expect(form.find(".stale")).to_be_visible()
    form.press()
    assert form.texts(".card b") == percents(0.75)
    expect(form.find(".stale")).to_be_hidden()

    form = Form(page, "score_clip_diagonal_accuracy")
    logits = "tensor([[0.2, 0.9, 0.5, 0.1],\n        [0.6, 0.3, 0.4, 0.55]])"
    form.fill(**{"Logits, a row per image": logits}, Image_ids="a, b", Text_ids="a, a, b, b")
    form.press()
    assert form.texts(".card b")[:2] == percents(0.5, 0.5)
    form.download(tmp_path)
    form.run_its_command("--json")
    assert json.loads(capsys.readouterr().out)["clip_diagonal_accuracy"] == 0.5


def test_a_probe_says_how_to_use_it_and_can_be_tried(page, space, tmp_path, capsys):
    form = Form(page, "probe").probe(class_zip(tmp_path / "mine.zip", ["cat", "dog", "owl"], count=20), space.encoder)
    assert "top-5" not in " ".join(form.texts(".answer, .details")).lower()
    mistakes = form.texts("section:has(h2:text('mistakes')) figcaption")
    assert mistakes and all(re.search(r"(cat|dog|owl)/\d+\.png", each) for each in mistakes)
    readme = zipfile.ZipFile(form.download(tmp_path)).read("README.md").decode()
    steps = form.texts(".command pre")
    assert steps[0].startswith("pip install") and all(step in readme for step in steps)
    noise_pictures(1)[0].save("new.jpg")
    form.run_its_code()
    printed = dict(line.rsplit(maxsplit=1) for line in capsys.readouterr().out.splitlines() if len(line.split()) > 1)
    local = sorted(((float(printed[name]), name) for name in ("cat", "dog", "owl")), reverse=True)
    form.upload(1, tmp_path / "new.jpg")
    expect(form.find(".cmc-trial .bars span")).to_have_text([name for _, name in local])
    shown = np.array(form.texts(".cmc-trial .bars b"), float)
    np.testing.assert_allclose(shown, [100 * probability for probability, _ in local], atol=0.011)


def test_two_encoders_with_their_own_pooling_compare_without_a_warning(page, space, tmp_path, capsys):
    archive = class_zip(tmp_path / "mine.zip", ["cat", "dog"])
    runs = [
        Form(page, "probe").probe(archive, encoder).download(tmp_path)
        for encoder in (space.other_encoder, space.encoder)
    ]
    poolings = {str(json.loads(zipfile.ZipFile(run).read("result.json"))["protocol"]["pooling"]) for run in runs}
    assert len(poolings) == 2
    form = Form(page, "compare")
    form.upload(0, *runs)
    form.press()
    form.run_its_command()
    for text in (" ".join(form.texts(".answer, .details")), capsys.readouterr().out):
        assert "resnet" in text and "protocols differ" not in text


@pytest.mark.parametrize("by", ["cancelling", "leaving"])
def test_a_wrong_job_can_be_stopped(browser, page, space, tmp_path, by):
    finished = set(space.uploads.rglob("*-run.zip"))
    own = visit(browser, space.url, page.viewport_size["width"]) if by == "leaving" else page
    form = Form(own, "probe")
    form.upload(0, class_zip(tmp_path / "wrong.zip", ["cat", "dog"], count=400))
    form.find("label:has-text('224')").click()
    expect(form.find("p.read")).to_contain_text("640")
    form.find("button.primary").click()
    form.root.get_by_text("Encoding:").wait_for()
    assert list(space.scratch.glob("cmc-space-*"))
    if by == "leaving":
        own.close()
    else:
        form.root.get_by_role("button", name="Cancel").click()
        expect(form.find(".cancelled")).to_be_visible()
        settle(form.root, SETTLING_MS)
        assert form.texts(".cancelled b") == ["Cancelled"] and not form.find(".refusal, .error").count()
    until(lambda: not list(space.scratch.glob("cmc-space-*")))
    assert set(space.uploads.rglob("*-run.zip")) == finished


def test_a_job_that_is_cancelled_while_it_waits_never_runs(browser, page, space, tmp_path):
    finished = set(space.uploads.rglob("*-run.zip"))
    ahead, waiting = Form(visit(browser, space.url), "probe"), Form(page, "probe")
    waiting.upload(0, class_zip(tmp_path / "unwanted.zip", ["cat", "dog"]))
    expect(waiting.find("p.read")).to_contain_text("dog")
    ahead.upload(0, class_zip(tmp_path / "long.zip", ["cat", "dog"], count=400))
    ahead.find("label:has-text('224')").click()
    ahead.find("button.primary").click()
    ahead.root.get_by_text("Encoding:").wait_for()
    waiting.find("button.primary").click()
    waiting.root.get_by_text("queue:").wait_for()
    waiting.root.get_by_role("button", name="Cancel").click()
    expect(waiting.root.get_by_text("queue:")).to_have_count(0)
    ahead.root.get_by_role("button", name="Cancel").click()
    assert not ahead.probe(class_zip(tmp_path / "wanted.zip", ["ant", "bee"])).texts(".refusal")
    assert len(set(space.uploads.rglob("*-run.zip")) - finished) == 1
    ahead.page.close()


def test_each_caption_stays_beside_its_picture(page, tmp_path):
    files, captions = [tmp_path / f"{name}.png" for name in "abc"], distinct_captions(3)
    for picture, file in zip(noise_pictures(3), files, strict=True):
        picture.save(file)
    form = Form(page, "match")
    form.upload(0, *files[:2])
    for file, caption in zip(files[:2], captions, strict=False):
        row = form.find(f".cmc-caption:has(img[alt='{file.name}'])")
        row.locator("input").fill(caption)
        picture, box = row.locator("img").bounding_box(), row.locator("input").bounding_box()
        assert picture["x"] + picture["width"] <= box["x"] and abs(picture["y"] - box["y"]) < picture["height"]
    form.upload(0, *files[::-1])
    for file, caption in zip(files, [*captions[:2], ""], strict=True):
        expect(form.find(f".cmc-caption:has(img[alt='{file.name}']) input")).to_have_value(caption)
    form.press()
    assert form.texts(".refusal") == ["c.png has no caption. Give it one."]
    form.find(".cmc-caption:has(img[alt='c.png']) input").fill(captions[2])
    form.press()
    assert form.texts("li span:first-child") == captions[::-1]


def test_zips_from_other_systems(page, tmp_path):
    form, files = Form(page, "probe"), class_files(["猫", "表"])
    form.upload(0, legacy_zip(tmp_path / "windows.zip", files, "cp932"))
    expect(form.find(".block.cmc-read")).to_contain_text("windows.zip does not say in which language")
    expect(form.find("p.read")).to_contain_text("2 classes")
    hidden = {f"__MACOSX/猫/._{number}.png": b"" for number in range(2001)}
    form.upload(0, legacy_zip(tmp_path / "mac.zip", files | hidden, "utf-8"))
    expect(form.find(".samples img[alt^='猫/']").first).to_be_visible()
    assert "does not say" not in form.find(".block.cmc-read").text_content()


def test_a_phones_photo_opens_and_its_size_is_stated(page, tmp_path):
    pillow_heif.from_pillow(Image.new("RGB", (2400, 120), (200, 30, 30))).save(tmp_path / "IMG_1.HEIC")
    form = Form(page, "views")
    form.upload(0, tmp_path / "IMG_1.HEIC")
    form.press()
    form.run_its_command()
    height, width = np.load("views/views.npz")["Lab"].shape[1:]
    assert f"The views are {width} x {height} pixels, reduced from 2400 x 120." in form.texts(".note")


def test_a_wrong_file_gets_advice_in_the_pages_terms(page, tmp_path):
    depth = {f"images/{n}.png": png(np.full((8, 8, 3), n)) for n in range(9)}
    depth |= {f"depth/{n}.png": png(np.full((8, 8), 1000 + n), np.uint16) for n in range(9)}
    form = Form(page, "probe").probe(zip_of(tmp_path / "depth.zip", depth))
    [refusal] = form.texts(".refusal")
    assert "“Metres per unit”" in refusal and "--" not in refusal and "depth_scale" not in refusal
    form = Form(page, "score_clip_diagonal_accuracy")
    form.fill(**{"Logits, a row per image": ""}, Image_ids="", Text_ids="")
    form.upload(0, npy(tmp_path / "wide.npy", np.ones((2, 3))))
    form.press()
    [refusal] = form.texts(".refusal")
    assert "“Image ids”" in refusal and "--" not in refusal


def test_many_classes_have_distinct_colours_and_the_limit_is_one_figure(page, tmp_path):
    form, mask = Form(page, "score_mean_iou"), " ".join(map(str, range(45)))
    form.fill(A_predicted_mask=f"{mask}\n{mask}", Its_true_mask=f"{mask}\n{mask}", Classes="45")
    form.press()
    colours = form.find(".swatch").evaluate_all("found => found.map(each => each.style.background)")
    assert len(set(colours)) == len(colours) > 20
    with Path("heavy.npy").open("wb") as heavy:
        heavy.truncate((150 << 20) + 1)
    form.find(".cmc-file input[type=file]").first.set_input_files("heavy.npy")
    expect(page.locator(".toast-body")).to_contain_text(re.compile(r"150(\.0)? M", re.IGNORECASE))
    expect(page.locator(".cmc-limits")).to_contain_text("150 MB a file")
