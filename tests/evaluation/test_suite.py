import json
import shutil

import pytest
from safetensors.torch import load_file, save_file

from cmc_eval import Result, probe
from cmc_eval.cli.main import main
from tests.image_text_models import distinct_captions, noise_pictures, save_model
from tests.loaders.builders import encoded, write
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
        "encoders: [clip, {encoder: clip, name: zero, protocol: zero-shot}]\ndatasets: tints, pairs\noptions: {l2: 1}"
    )
    code, _, err = suite(text)
    assert code == 0 and "clip on pairs trains no probe, so it does not use l2" in err
    assert json.loads((tmp_path / "out/pairs/clip/result.json").read_text())["task"] == "retrieval"
    table = (tmp_path / "out/comparison.csv").read_text()
    assert "pair,clip,zero,tints" in table and "pair,clip,zero,pairs,,,text_to_image_recall_at_1,0.0,0.0,0.0" in table


def test_an_entry_that_probe_runs_is_not_refused(suite, tmp_path):
    """Segmentation rounds an image size that the encoder's patches do not divide."""
    for split, rows in scene_data().items():
        for number, row in enumerate(rows):
            write(tmp_path / "rooms" / split, {f"{column}s/{number}.png": encoded(row[column]) for column in row})
    options = "{image_size: 36, num_labels: 4, epochs: 1}"
    code, out, _ = suite(f"encoders: random:test_vit\ndatasets: rooms\noptions: {options}")
    assert code == 0 and "The short side is 32 pixels, not 36" in out
