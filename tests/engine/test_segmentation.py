import json

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import accuracy_score, jaccard_score, recall_score

import cmc_eval
from cmc_eval import InputError, Result, SegmentationProbe, probe
from cmc_eval.cli.main import main
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.features.extraction import Extractor
from tests.mask_scenes import QUICK, scene_data, scenes, tiny_encoder, tiny_network


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return probe(tiny_encoder(), scene_data(), out=tmp_path_factory.mktemp("run"), layers="all", **QUICK)


def choices(result):
    return result.selected_layer, [(layer["validation"], layer["chosen"]) for layer in result.layers]


def test_scores_are_scikit_learns_on_the_reloaded_probes_full_size_masks(run):
    reloaded, test = SegmentationProbe.from_pretrained(run.folder / "probe", encoder=tiny_network()), scenes(6, 1)
    masks = [reloaded.segment(image) for image in test["image"]]
    assert [mask.shape for mask in masks] == [image.size[::-1] for image in test["image"]]
    predicted, truth = (np.concatenate([np.ravel(mask) for mask in each]) for each in (masks, test["mask"]))
    assert 0 not in predicted
    pair = truth[truth != 0], predicted[truth != 0]
    assert run.scores["pixel_accuracy"] == pytest.approx(accuracy_score(*pair))
    assert run.scores["mean_iou"] == pytest.approx(jaccard_score(*pair, average="macro"))
    assert run.scores["mean_accuracy"] == pytest.approx(recall_score(*pair, average="macro"))
    assert [each["iou"] for each in run.details["classes"]] == pytest.approx(jaccard_score(*pair, average=None))
    assert run.scores["mean_iou"] > 0.85


def test_the_record_has_every_layer_with_a_map_and_a_tally_of_images_for_every_score(run):
    loaded = Result.load(run.folder)
    assert [layer["reads"] for layer in loaded.layers] == [["0"], ["0", "1"], ["1", "2"]]
    assert loaded.selected_layer == max(loaded.layers[::-1], key=lambda each: each["validation"]["mean_iou"])["name"]
    assert {key: len(tally.hits) for key, tally in loaded.statistics.items()} == dict.fromkeys(loaded.scores, 6)
    assert all(low <= loaded.scores[key] <= high for key, (low, high) in loaded.intervals.items())
    assert (loaded.protocol["fitted_on"], loaded.protocol["validation"]["size"]) == (16, 4)
    assert (run.folder / "report.html").read_text().count("% of pixels right") == 6


def test_shuffled_test_masks_change_no_choice_and_a_repeat_runs_no_encoder(run, monkeypatch):
    monkeypatch.setattr(Extractor, "_pass", lambda *_: pytest.fail("the cache was not used"))
    test, rng = scenes(6, 1), np.random.default_rng(0)
    test["mask"] = [Image.fromarray(rng.permutation(np.ravel(m)).reshape(m.size[::-1])) for m in test["mask"]]
    shuffled = probe(tiny_encoder(), scene_data(test=test), layers="all", **QUICK)
    assert choices(shuffled) == choices(run)
    assert shuffled.scores["mean_iou"] < 0.5
    assert shuffled.dataset["test_fingerprint"] != run.dataset["test_fingerprint"]


def test_a_head_depends_on_neither_the_other_layers_nor_further_seeds(run):
    alone = probe(tiny_encoder(), scene_data(), layers="1", seeds=2, **QUICK)
    assert alone.layers == [run.layers[1]]
    first, second = alone.spread["runs"]
    assert first["scores"] == alone.scores != second["scores"]


@pytest.mark.parametrize("factor", [0.001, 1000])
def test_the_features_scale_changes_nothing(run, factor):
    network = tiny_network()
    for parameter in network[0][1].parameters():
        parameter.data *= factor
    scaled = probe(tiny_encoder(network), scene_data(), layers="0", **QUICK)
    assert scaled.scores == pytest.approx(run.layers[0]["test"], abs=2e-3)


def test_the_decoder_learns_beside_a_head_that_diverges_and_a_given_split_validates():
    options = QUICK | {"learning_rates": [0.003, 1e30], "epochs": 3}
    result = probe(tiny_encoder(), scene_data(12, validation=scenes(4, 2)), head="decoder", **options)
    assert result.protocol["reads"] == ["0", "1", "2"]
    assert (result.protocol["validation"]["source"], result.protocol["fitted_on"]) == ("validation split", 12)
    assert result.scores["mean_iou"] > 0.85
    assert any("diverged and dropped out: 2 at rate 1e+30" in note for note in result.notes)


def test_a_tiny_set_needs_a_fixed_rate_and_an_absent_class_counts_as_zero():
    with pytest.raises(InputError, match=r"too small to validate on.*--learning-rates"):
        probe(tiny_encoder(), scene_data(5), **QUICK)
    result = probe(tiny_encoder(), scene_data(5), **QUICK | {"learning_rates": [0.1], "num_labels": 5, "layers": "0"})
    assert result.protocol["validation"] is None
    *present, absent = result.details["classes"]
    assert result.scores["mean_iou"] == pytest.approx(sum(each["iou"] for each in present) / 4)
    assert absent["pixels"] == 0 and not absent["iou"]
    assert any("count as 0 in mIoU: 'class 4'" in note for note in result.notes)


def test_a_cmc_encoder_reads_depth_and_normals_but_never_the_masks(tmp_path):
    views = ["L", "depth", "normals", "labels"]
    config = cmc_eval.CMCConfig(views=views, arch="unet", width=1 / 16, image_size=32, mask_classes=4)
    torch.manual_seed(0)
    cmc_eval.CMCModel(config).save_pretrained(tmp_path / "cmc")
    for split, count in (("train", 4), ("test", 2)):
        rows = scenes(count, count)
        rows["depth"] = [Image.fromarray(np.asarray(mask).astype(np.uint16) * 1000 + 500) for mask in rows["mask"]]
        write_folder(tmp_path / "data" / split, rows)
    options = QUICK | {"learning_rates": [0.1], "depth_scale": 0.001, "intrinsics": "nyu", "layers": "down1"}
    with pytest.raises(InputError, match="labels view"):
        probe(tmp_path / "cmc", tmp_path / "data", **options)
    result = probe(tmp_path / "cmc", tmp_path / "data", views=views[1:3], out=tmp_path / "run", **options)
    assert result.encoder["views"] == ["depth", "normals"]
    reloaded, truth = SegmentationProbe.from_pretrained(tmp_path / "run" / "probe"), np.asarray(rows["mask"][0])
    right = (reloaded.segment(rows["image"][0], depth=rows["depth"][0]) == truth).sum()
    assert right == result.outcomes["intersection"][0].sum()
    assert (reloaded.segment(rows["image"][0], depth=rows["depth"][1]) == truth).sum() != right
    with pytest.raises(InputError, match="needs a depth map"):
        reloaded.segment(rows["image"][0])


def write_folder(folder, rows):
    for column, pictures in rows.items():
        (folder / column).mkdir(parents=True)
        for number, picture in enumerate(pictures):
            picture.save(folder / column / f"{number}.png")


def test_the_command_rounds_the_size_to_a_vits_patches_and_names_bad_files(tmp_path, capsys):
    for split, count in (("train", 3), ("test", 2)):
        write_folder(tmp_path / split, scenes(count, count))
    (tmp_path / "classes.txt").write_text("none\nred\n<i>green\nblue\n")
    out = tmp_path.parent / f"{tmp_path.name}-run"
    arguments = ["probe", "--dataset", str(tmp_path), "--out", str(out), "--ignore-index", "0", "--epochs", "1"]
    arguments += ["--encoder", "random:timm/test_vit.r160_in1k", "--image-size", "30", "--learning-rates", "0.1"]
    assert main(arguments) == 0
    assert "The short side is 32 pixels, not 30" in capsys.readouterr().out
    assert json.loads((out / "result.json").read_text())["encoder"]["preprocessing"]["multiple"] == 16
    assert "<td>&lt;i&gt;green</td>" in (out / "report.html").read_text()
    mask = tmp_path / "test" / "mask" / "1.png"
    for spoil, message in (
        (lambda: Image.new("L", (32, 24), 9).save(mask), f"{mask} has the label 9, but the classes are 0 to 3"),
        (lambda: Image.new("L", (24, 32), 1).save(mask), f"{mask} is 24 x 32 pixels, but its image"),
        (mask.unlink, "1.png: no mask"),
    ):
        spoil()
        assert main([*arguments, "--encoder", "/no/such/encoder"]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_labels": None}, "hold the ids 0, 1, 2, 3. Give --num-labels"),
        ({"num_labels": 3}, "has the label 3"),
        ({"num_labels": 2}, "from 2 to 4096 classes"),
        ({"ignore_index": "0"}, "--ignore-index must be a whole number"),
        ({"head": "unet"}, "Unknown head"),
        ({"protocol": "cmc"}, "--protocol does not apply"),
        ({"pooling": "cls"}, "--pooling does not apply"),
        ({"shots": 2}, "--shots does not apply.*--learning-rates"),
        ({"layers": "3"}, "Layer 3 has no map"),
        ({"last_blocks": 4}, "--last-blocks must be from 1 to 3"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        probe(tiny_encoder(), scene_data(), **QUICK | options)


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([None], "has no labelled test split"),
        ([Image.new("L", (32, 24))], "Every pixel of the test split"),
        ([Image.new("L", (16, 12), 1)], "Row 0 of test: .* is 16 x 12 pixels, but its image"),
    ],
)
def test_bad_masks_in_a_loaded_dataset(masks, message):
    with pytest.raises(InputError, match=message):
        probe(tiny_encoder(), scene_data(4, test=scenes(1, 1) | {"mask": masks}), **QUICK)


@pytest.mark.slow
def test_pretrained_features_beat_random_ones_on_real_frames(real_data):
    data = cmc_eval.load_dataset(real_data / "nyu_folder")
    data = {"train": data["train"].select(range(0, 108, 4)), "test": data["test"].select(range(0, 54, 9))}
    options = {"num_labels": 14, "ignore_index": 0, "epochs": 3, "learning_rates": [0.01], "train_batch_size": 4}
    pretrained, untrained = (
        probe(FrozenEncoder.from_pretrained(name, image_size=128), data, **options).scores["mean_iou"]
        for name in ("timm/resnet18.a1_in1k", "random:timm/resnet18.a1_in1k")
    )
    assert pretrained > 1.5 * untrained
