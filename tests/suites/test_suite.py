import json
import shutil

import pytest
from safetensors.torch import load_file, save_file

from cmc_eval import Result, probe
from cmc_eval.cli.main import main
from tests.data.builders import encoded, files_in, write
from tests.image_text_models import distinct_captions, noise_pictures, save_model
from tests.mask_scenes import scene_data
from tests.tiny import save_tiny_vit, tinted_data, write_class_folders


@pytest.fixture
def suite(tmp_path, capsys):
    save_tiny_vit(tmp_path / "vit")
    write_class_folders(tmp_path / "tints", tinted_data(train=30, test=15, tint=10))

    def suite(text, *flags):
        (tmp_path / "suite.yaml").write_text(text)
        capsys.readouterr()
        code = main(["suite", str(tmp_path / "suite.yaml"), "--out", str(tmp_path / "out"), *flags])
        return code, *capsys.readouterr()

    return suite


def test_it_goes_on_past_failures_and_ends_with_the_comparison(suite, tmp_path):
    (tmp_path / "empty").mkdir()
    text = "encoders: [{encoder: vit, name: bad, epochs: 1}, vit, empty, random:vit]\ndatasets: tints\noptions: {l2: 1}"
    code, out, err = suite(text)
    assert code == 1 and "2 of 4 runs finished" in out
    assert "bad on tints failed: --epochs does not apply" in out
    assert err.index("empty on tints failed") < err.index("[2/4]") and err.index("bad on tints failed") < err.index(
        "[2/4]"
    )
    assert Result.load(tmp_path / "out/tints/vit").scores == probe(tmp_path / "vit", tmp_path / "tints", l2=1).scores
    assert "pair,vit,random vit,tints" in (tmp_path / "out/comparison.csv").read_text()
    assert "empty on tints failed" in (tmp_path / "out/comparison.html").read_text()


def test_a_run_is_skipped_only_while_nothing_behind_it_has_changed(suite, tmp_path):
    text = "encoders: vit\ndatasets: tints\noptions: {l2: 1}"

    def state(text=text):
        return suite(text, "--dry-run")[1].split(": ")[1].strip()

    assert state() == "to run" and not (tmp_path / "out").exists()
    assert suite(text)[0] == 0
    record = tmp_path / "out/tints/vit/result.json"
    written = record.stat().st_mtime_ns
    code, out, err = suite(text.replace("1}", "1, batch_size: 4}"))
    assert (code, record.stat().st_mtime_ns) == (0, written) and "finished earlier" in err and "top-1" in out
    assert state(text.replace("1", "2")) == "to run"
    assert "Unknown layer 'block9'" in suite(text.replace("l2: 1", "layers: block9"), "--dry-run")[1]

    weights = tmp_path / "vit/model.safetensors"
    original = weights.read_bytes()
    save_file({name: 2 * values for name, values in load_file(weights).items()}, weights)
    assert state() == "to run"
    weights.write_bytes(original)
    assert state() == "finished earlier"
    shutil.move(tmp_path / "tints/test/red/0.png", tmp_path / "tints/test/blue")
    assert state() == "to run"


def test_a_fault_in_the_file_stops_everything(suite, tmp_path):
    code, _, err = suite("encoders: vit\ndatasets: [tints, {dataset: digits, shots: none}]")
    assert code == 2 and "line 2: expected a whole number" in err and not (tmp_path / "out").exists()


def test_captions_are_retrieved_and_zero_shot_is_paired_with_a_probe(suite, tmp_path):
    save_model(tmp_path / "clip", "clip")
    (tmp_path / "pairs").mkdir()
    for number, (picture, caption) in enumerate(zip(noise_pictures(6), distinct_captions(6), strict=True)):
        picture.save(tmp_path / f"pairs/{number}.png")
        (tmp_path / f"pairs/{number}.txt").write_text(caption)
    text = (
        "encoders: [clip, {encoder: clip, name: zero, protocol: zero-shot}]\ndatasets: tints, pairs\n"
        "options: {l2: 1, pooling: mean}"
    )
    code, out, err = suite(text)
    assert code == 0 and "clip on pairs: This run trains no probe, so it does not use the suite's l2" in err
    levels = {finding.code: finding.level for finding in Result.load(tmp_path / "out/pairs/clip").findings}
    assert levels.items() >= {"option_not_needed": "info", "option_not_applied": "caveat"}.items()
    assert "does not use the suite's pooling" in out and suite(text, "--dry-run")[1].count("finished earlier") == 4
    assert json.loads((tmp_path / "out/pairs/clip/result.json").read_text())["task"] == "retrieval"
    table = (tmp_path / "out/comparison.csv").read_text()
    assert "pair,clip,zero,tints" in table and "pair,clip,zero,pairs,,,text_to_image_recall_at_1,0.0,0.0,0.0" in table


def test_an_entry_that_probe_runs_is_not_refused(suite, tmp_path):
    """Segmentation rounds an image size that the encoder's patches do not divide."""
    for split, rows in scene_data().items():
        for number, row in enumerate(rows):
            write(tmp_path / "rooms" / split, {f"{column}s/{number}.png": encoded(row[column]) for column in row})
    options = "{image_size: 36, num_labels: 4, epochs: 1}"
    assert suite(f"encoders: random:test_vit\ndatasets: rooms\noptions: {options}")[0] == 0
    [record] = tmp_path.glob("out/rooms/*/result.json")
    assert "whole_patches" in [finding.code for finding in Result.load(record).findings]


def test_an_option_that_no_run_uses_is_refused(suite):
    code, _, err = suite("encoders: vit\ndatasets: tints\noptions: {templates: 'a {}'}")
    assert code == 2 and "No run of this suite uses templates" in err


def test_the_users_table_is_refused_before_anything_is_loaded(suite, tmp_path):
    write(tmp_path / "out", {"table.tex": "mine"})
    code, _, err = suite("encoders: vit\ndatasets: tints")
    assert code == 2 and "table.tex exists" in err and "Checking" not in err
    assert files_in(tmp_path / "out") == {"table.tex": b"mine"}


def test_a_run_that_finished_earlier_and_now_fails_replaces_nothing(suite, tmp_path, undrawn_charts):
    save_tiny_vit(tmp_path / "other")
    text = "encoders: [vit, other]\ndatasets: tints\noptions: {l2: 1}"
    assert suite(text)[0] == 0
    finished = files_in(tmp_path / "out")
    for broken, said in (("other", "are left as they were"), ("vit", "0 of 2 runs finished")):
        (tmp_path / broken / "model.safetensors").write_text("damaged")
        code, out, _ = suite(text)
        assert code == 1 and said in out and files_in(tmp_path / "out") == finished
