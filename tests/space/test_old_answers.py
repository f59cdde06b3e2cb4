"""An answer belongs to the inputs that made it: through changes, second presses, Cancel and a lost network."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.image_text_models import distinct_captions, noise_pictures
from tests.report.made_up_runs import two_runs
from tests.space.browser import SETTLING_MS, Form, choose, needs_chromium, percents, settle, until, visit
from tests.space.uploads import class_zip, npy, png, zip_of, zipped_run

pytestmark = [needs_chromium, pytest.mark.slow]

SCORES = "0.6 0.3 0.1\n0.2 0.3 0.5\n0.1 0.8 0.1\n0.5 0.2 0.3"


@pytest.fixture
def own_page(browser, page, space):
    """A new visit, at the width of `page`."""
    own = visit(browser, space.url, page.viewport_size["width"], height=650)
    yield own
    own.close()


class HeldJobs:
    """Keeps the page's jobs from the server until they are let go, however quick they would be."""

    def __init__(self, page):
        self.page, self.routes = page, []
        page.route("**/queue/join*", lambda route: self.routes.append(route))

    def wait_for_one(self):
        until(lambda: self.page.wait_for_timeout(20) or self.routes)

    def let_go(self):
        self.page.route("**/queue/join*", lambda route: route.continue_())
        for route in self.routes:
            route.continue_()


def match_form(page, tmp_path):
    form, files = Form(page, "match"), [tmp_path / f"{name}.png" for name in "ab"]
    for picture, file in zip(noise_pictures(2), files, strict=True):
        picture.save(file)
    form.upload(0, *files)
    for number, caption in enumerate(distinct_captions(2)):
        form.find(".cmc-caption input").nth(number).fill(caption)
    return form


def compare_form(page, tmp_path):
    form = Form(page, "compare")
    form.upload(0, *(zipped_run(run, tmp_path / run.encoder["id"]) for run in two_runs(50, 9, 1, 10)))
    return form


def score_form(page, _):
    form = Form(page, "score_topk_accuracy")
    form.fill(Scores=SCORES, True_classes="0, 1, 1, 1")
    return form


def test_cancelled_stays_in_every_tab(own_page, tmp_path):
    """Probe's is in test_first_visit.py. Here Cancel reaches the server before the job does."""
    for make in (score_form, compare_form, match_form):
        form = make(own_page, tmp_path)
        settle(form.root)
        held = HeldJobs(own_page)
        form.find("button.primary").click()
        held.wait_for_one()
        form.root.get_by_role("button", name="Cancel").click()
        expect(form.find(".cancelled")).to_be_visible()
        held.let_go()
        settle(form.root, SETTLING_MS)
        assert form.texts(".cancelled b") == ["Cancelled"] and not form.find(".refusal, .error, .answer").count()
        form.press()
        assert form.find(".answer").count() == 1


@pytest.mark.parametrize("changed", ["encoder", "zip"])
def test_an_answer_to_inputs_that_changed_meanwhile_is_old_and_a_second_press_counts(
    own_page, space, tmp_path, changed
):
    form = Form(own_page, "probe")
    form.upload(0, class_zip(tmp_path / "first.zip", ["cat", "dog"]))
    form.find("label:has-text('64')").click()
    expect(form.find("p.read")).to_contain_text("dog")
    form.root.evaluate(
        """root => new MutationObserver(() => {
            const inputs = root.querySelector(".inputs")?.textContent;
            if (inputs) (window.seen ??= {})[inputs] = root.hasAttribute("data-stale");
        }).observe(root, {subtree: true, childList: true, attributes: true})"""
    )
    held = HeldJobs(own_page)
    form.find("button.primary").click()
    held.wait_for_one()
    if changed == "encoder":
        choose(form.root, "Encoder", space.other_encoder)
    else:
        form.upload(0, class_zip(tmp_path / "second.zip", ["ant", "bee"]))
    form.find("button.primary").click()
    held.let_go()
    expect(form.find(".inputs")).to_contain_text("resnet" if changed == "encoder" else "second.zip")
    settle(form.root)
    (first, first_is_old), (_, second_is_old) = own_page.evaluate("window.seen").items()
    assert "first.zip" in first and "vit" in first and (first_is_old, second_is_old) == (True, False)


def test_a_caption_that_changed_during_the_job_marks_its_answer(own_page, tmp_path):
    form = match_form(own_page, tmp_path)
    settle(form.root)
    held = HeldJobs(own_page)
    form.find("button.primary").click()
    held.wait_for_one()
    form.find(".cmc-caption input").first.fill("something else")
    held.let_go()
    form.find(".answer").wait_for()
    settle(form.root)
    assert form.find(".stale").is_visible() and "something else" not in form.texts(".inputs")[0]
    assert "a.png, b.png" in form.texts(".inputs")[0]


def test_the_mark_stays_while_the_network_is_down(own_page):
    form = score_form(own_page, None)
    form.press()
    form.fill(True_classes="0, 2, 1, 1")
    own_page.route("**/gradio_api/**", lambda route: route.abort())
    form.find("button.primary").click()
    settle(form.root, SETTLING_MS)
    assert form.find(".stale").is_visible() and form.texts(".card b") == percents(0.5)


def test_the_answer_comes_into_view(own_page):
    if own_page.viewport_size["width"] > 1000:
        own_page.set_viewport_size({"width": 1366, "height": 650})
    form = score_form(own_page, None)
    form.press()
    expect(form.find(".card").first).to_be_in_viewport(ratio=1, timeout=3000)


def test_a_readers_warning_stands_beside_the_number(page, tmp_path):
    (tmp_path / "scores.csv").write_text(
        "cat,dog,prediction,label\n0.9,0.1,dog,cat\n0.2,0.8,dog,dog\n0.3,0.7,cat,cat\n"
    )
    form = Form(page, "score_topk_accuracy")
    form.upload(0, tmp_path / "scores.csv")
    form.press()
    assert form.texts(".cards + .caveat") == [
        "Caveat: scores.csv: in 2 rows 'prediction' is not the class of the highest score. The scores are read."
    ]


def test_an_animation_gets_its_caveat(page, tmp_path):
    first, second, still = noise_pictures(3)
    first.save(tmp_path / "moving.png", save_all=True, append_images=[second.resize(first.size)])
    still.save(tmp_path / "still.png")
    caveat = "Caveat: moving.png is an animation. Only its first frame is read."
    views = Form(page, "views")
    views.upload(0, tmp_path / "moving.png")
    views.press()
    assert views.texts(".caveat") == [caveat]

    match = Form(page, "match")
    match.upload(0, tmp_path / "moving.png", tmp_path / "still.png")
    for number, caption in enumerate(distinct_captions(2)):
        match.find(".cmc-caption input").nth(number).fill(caption)
    match.press()
    assert match.texts(".caveat") == [caveat]


def test_two_uploads_of_one_name_get_two_in_the_command(page, tmp_path, capsys):
    files = []
    for folder, mask in (("predicted", [[0, 0, 1, 1]]), ("true", [[0, 1, 1, 1]])):
        (tmp_path / folder).mkdir()
        files.append(zip_of(tmp_path / folder / "masks.zip", {"a.png": png(mask)}))
    form = Form(page, "score_mean_iou")
    for box, file in enumerate(files):
        form.upload(box, file)
    form.fill(Classes="2")
    form.press()
    assert "calls the later one 2_masks.zip" in form.texts(".note.info")[0]
    files[0].rename("masks.zip")
    files[1].rename("2_masks.zip")
    form.run_its_command("--json")
    assert percents(json.loads(capsys.readouterr().out)["mean_iou"]) == form.texts(".card b")[:1] == percents(7 / 12)


def test_what_python_prints_is_read_and_a_forgotten_file_is_named(own_page, tmp_path):
    form = Form(own_page, "score_topk_accuracy")
    form.fill(Scores="[0, 1, 2, 1]", True_classes="[0 1 1 1]")
    form.press()
    assert form.texts(".card b") == percents(0.75)
    frame = "   sea lion  owl\n0       0.9  0.1\n1       0.6  0.4"
    form.fill(Scores=frame, True_classes="['sea lion' 'owl']")
    form.press()
    assert form.texts(".card b") == percents(0.5)
    form = Form(own_page, "score_clip_diagonal_accuracy")
    form.upload(0, npy(tmp_path / "images.npy", np.ones((5, 16))))
    form.press()
    assert "is missing: add it under “Text embeddings, if apart”" in form.texts(".refusal")[0]


def test_a_model_that_cannot_be_fetched_is_not_put_on_the_visitor(own_page, space, tmp_path):
    probe = Form(own_page, "probe").probe(class_zip(tmp_path / "good.zip", ["cat", "dog"]), space.absent_encoder)
    match = match_form(own_page, tmp_path)
    choose(match.root, "Model", space.absent_encoder)
    match.press()
    for form in (probe, match):
        [message] = form.texts(".refusal")
        assert f"could not load {space.absent_encoder} from the Hub. Nothing is wrong with your files." in message
