import json

import datasets
import numpy as np
import pytest
from sklearn.metrics import top_k_accuracy_score

import cmc_eval
from cmc_eval import InputError, Result, retrieve
from cmc_eval.cli.main import main
from cmc_eval.data.sources.official.imagenet import classes, subset_wnids
from cmc_eval.encoders.families.transformers_towers import TransformersTowers
from cmc_eval.encoders.image_text import ImageTextEncoder
from cmc_eval.files.video import evenly_spaced_frames
from cmc_eval.methods.prompts import prompts_for, read_class_names, read_templates
from tests.data.builders import write
from tests.image_text_models import (
    captioned,
    distinct_captions,
    labelled,
    noise_pictures,
    own_embeddings,
    save_model,
)

NAMES = ["red", "green", "blue", "dark_grey", "wall", "red wall", "blue wall"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("clip"), "clip")


@pytest.fixture(scope="module")
def encoder(folder):
    return ImageTextEncoder.from_pretrained(folder)


@pytest.fixture(scope="module")
def pairs():
    """15 images with one to three captions each."""
    captions, owners = distinct_captions(30), np.repeat(range(15), [1, 2, 3] * 5)
    by_image = [[text for text, owner in zip(captions, owners, strict=True) if owner == row] for row in range(15)]
    return noise_pictures(15), by_image, captions, owners


@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_recall_is_that_of_a_sort_of_the_models_own_cosines(family, pairs, tmp_path):
    images, by_image, captions, owners = pairs
    folder = save_model(tmp_path / family, family)
    result = retrieve(folder, captioned(images, by_image), out=tmp_path / "run")
    image_vectors, text_vectors = own_embeddings(folder, images, captions)
    cosines = image_vectors @ text_vectors.T
    for k in (1, 5, 10):
        to_text = np.mean([image in owners[np.argsort(-cosines[image])[:k]] for image in range(15)])
        assert result.scores[f"image_to_text_recall_at_{k}"] == pytest.approx(to_text)
        assert result.scores[f"text_to_image_recall_at_{k}"] == pytest.approx(
            top_k_accuracy_score(owners, cosines.T, k=k)
        )
    assert result.scores["clip_diagonal_accuracy"] == result.scores["image_to_text_recall_at_1"]
    loaded = Result.load(tmp_path / "run")
    assert {key: len(tally.hits) for key, tally in loaded.statistics.items()} == dict.fromkeys(result.scores, 15)
    for line in str(result).splitlines():
        assert ("30 captions" in line) == line.strip().startswith(("image to text", "diagonal"))
        assert ("15 images" in line) == line.strip().startswith("text to image")


def test_the_baseline_is_the_best_order_that_ignores_the_query(encoder, pairs):
    baseline = retrieve(encoder, captioned(*pairs[:2])).details["baseline"]
    for k, captions_of_the_fullest in {1: 3, 5: 15, 10: 25}.items():
        assert baseline[f"image_to_text_recall_at_{k}"] == pytest.approx(k / 15)
        assert baseline[f"text_to_image_recall_at_{k}"] == pytest.approx(captions_of_the_fullest / 30)


def test_a_repeat_runs_neither_tower_and_a_new_caption_is_encoded(encoder, pairs, tmp_path, monkeypatch):
    images, by_image, *_ = pairs
    first = retrieve(encoder, captioned(images, by_image), cache_dir=tmp_path)
    passes = []
    vectors = TransformersTowers._vectors
    monkeypatch.setattr(TransformersTowers, "_vectors", lambda *args: passes.append(1) or vectors(*args))
    assert retrieve(encoder, captioned(images, by_image), cache_dir=tmp_path).scores == first.scores
    assert len(passes) == 2  # the fixed image and the fixed text of the cache's keys
    passes.clear()
    changed = retrieve(encoder, captioned(images, [["wall wall wall"], *by_image[1:]]), cache_dir=tmp_path)
    assert len(passes) > 2
    assert changed.dataset["test_fingerprint"] != first.dataset["test_fingerprint"]


def test_a_row_for_each_caption_scores_as_a_row_for_each_image(encoder, pairs):
    images, by_image, captions, owners = pairs
    repeated = retrieve(encoder, captioned([images[owner] for owner in owners], [[text] for text in captions]))
    assert repeated.scores == retrieve(encoder, captioned(images, by_image)).scores
    assert "The 30 rows hold 15 distinct images" in repeated.notes[0]


def test_shared_and_overlong_captions_are_reported(encoder):
    result = retrieve(encoder, captioned(noise_pictures(3), [["a wall"], ["a wall"], ["red " * 20]]))
    assert result.details["tied"] == {"images": 2, "captions": 0}
    assert "given to several images" in result.notes[0]
    assert "1 of the 3 captions are cut" in result.notes[1]


def test_the_command_writes_a_report_in_which_captions_stay_text(folder, tmp_path, capsys):
    (tmp_path / "data").mkdir()
    for number, (image, caption) in enumerate(zip(noise_pictures(6), distinct_captions(6), strict=True)):
        image.save(tmp_path / "data" / f"{number}.png")
        (tmp_path / "data" / f"{number}.txt").write_text(f"{caption} <b>")
    arguments = [
        "retrieve",
        "--encoder",
        str(folder),
        "--dataset",
        str(tmp_path / "data"),
        "--out",
        str(tmp_path / "o"),
    ]
    assert main(arguments) == 0
    assert "text to image R@10" in capsys.readouterr().out
    assert json.loads((tmp_path / "o" / "result.json").read_text())["task"] == "retrieval"
    report = (tmp_path / "o" / "report.html").read_text()
    assert "&lt;b&gt;”" in report and "<b>”" not in report
    assert "data:image/svg+xml" in report and "data:image/jpeg" in report
    (tmp_path / "data" / "3.txt").unlink()
    assert main(arguments) == 2
    assert "3.png: no caption" in capsys.readouterr().err


def test_zero_shot_matches_a_plain_prompt_ensemble_and_shares_a_probes_test_set(folder, encoder):
    data, templates = labelled(NAMES, 35), ["a photo of a {}.", "{c} wall"]
    result = retrieve(encoder, data, templates=templates)
    prompts = [text for name in NAMES for text in (f"a photo of a {name}.", f"{name} wall")]
    images, texts = own_embeddings(folder, list(data["test"]["image"]), [text.replace("_", " ") for text in prompts])
    classes = texts.reshape(len(NAMES), 2, -1).mean(1)
    cosines = images @ (classes / np.linalg.norm(classes, axis=1, keepdims=True)).T
    assert result.outcomes["prediction"].tolist() == cosines.argmax(1).tolist()
    for k in (1, 5):
        assert result.scores[f"top{k}_accuracy"] == top_k_accuracy_score(list(data["test"]["label"]), cosines, k=k)
    probed = cmc_eval.probe(folder, data, l2=1.0)
    assert (result.task, result.dataset["test_fingerprint"]) == (probed.task, probed.dataset["test_fingerprint"])


def test_classes_that_the_model_cannot_tell_apart_are_named(encoder):
    result = retrieve(encoder, labelled(["red", "zebra", "yak"]), split="train")
    assert result.protocol["split"] == "train"
    assert "'zebra' and 'yak'" in result.notes[0]
    assert 2 not in result.outcomes["prediction"]


def test_zero_shot_on_video_averages_the_frames_and_resamples_groups(encoder, real_data):
    data = cmc_eval.load_dataset("ucf101", data_dir=real_data / "ucf101", allow_partial=True)
    test = data["test"].select(range(4))
    names = distinct_captions(test.features["label"].num_classes)
    result = retrieve(encoder, {"test": test}, frames=2, class_names=names, templates="{}")
    videos = [encoder.embed_images(list(evenly_spaced_frames(row["video"], 2))).mean(0) for row in test]
    assert result.outcomes["prediction"].tolist() == (videos @ encoder.embed_texts(names).T).argmax(1).tolist()
    assert (result.task, len(result.statistics["top1_accuracy"].hits)) == ("video", len(set(test["group"])))


def test_prompts(tmp_path):
    (tmp_path / "templates.txt").write_bytes("\ufeffa {} \r\n\r\nart of {c}, {x}\r\n".encode())
    templates = read_templates(tmp_path / "templates.txt")
    assert prompts_for([r"\1 {}"], templates) == [r"a \1 {}", r"art of \1 {}, {x}"]
    assert read_templates("tre\u0300s\u00a0{}") == ["très {}"]
    assert read_class_names(None, ["ApplyEyeMakeup", "brush_hair", "iPod"]) == [
        "Apply Eye Makeup",
        "brush hair",
        "iPod",
    ]
    with pytest.raises(InputError, match="WordNet"):
        read_class_names(None, ["n01440764", "n01443537"])


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("captions", {"templates": ["a {}"]}, "--templates does not apply"),
        ("captions", {"layers": "all"}, "Unknown option 'layers'"),
        ("captions", {"views": ["L"]}, "--views does not apply"),
        ("captions", {"split": "train"}, "Choose from: test"),
        ("one image", {}, "two or more"),
        ("blank", {}, "Row 1 of the test split has an empty caption"),
        ("none", {}, "Row 1 of the test split has no caption"),
        ("masks", {}, "cmc-eval probe"),
        ("labels", {"templates": ["a photo"]}, "has no {} for the class name"),
        ("labels", {"templates": "a photo"}, "is no file, and has no {}"),
        ("labels", {"templates": []}, "expected a list"),
        ("labels", {"class_names": ["a"]}, "has 1 names, but the dataset has 2"),
        ("labels", {"class_names": ["green", "red"]}, "in another order"),
        ("labels", {"frames": 2}, "--frames does not apply"),
    ],
)
def test_bad_input_is_named_before_the_encoder_is_loaded(kind, options, message):
    two = noise_pictures(2)
    data = {
        "captions": lambda: captioned(two, [["a"], ["wall"]]),
        "one image": lambda: captioned(two[:1] * 2, [["a"], ["wall"]]),
        "blank": lambda: captioned(two, [["a"], [" "]]),
        "none": lambda: captioned(two, [["a"], []]),
        "masks": lambda: {"test": datasets.Dataset.from_dict({"image": two, "mask": [x.convert("L") for x in two]})},
        "labels": lambda: labelled(NAMES[:2], 2),
    }[kind]()
    with pytest.raises(InputError, match=message):
        retrieve("/no/such/encoder", data, **options)


def test_an_image_encoder_alone_is_refused(folder, pairs):
    with pytest.raises(InputError, match="has no text tower"):
        retrieve(cmc_eval.FrozenEncoder.from_pretrained(folder), captioned(*pairs[:2]))


@pytest.mark.parametrize("folder_name", ["{}", "class_{}"])
def test_names_for_numbered_folders_go_by_number(encoder, tmp_path, folder_name):
    write(tmp_path, [f"test/{folder_name.format(number)}/1.png" for number in range(12)])
    details = retrieve(encoder, tmp_path, class_names=[f"thing {number}" for number in range(12)]).details
    assert dict(zip(details["class_names"], details["prompt_names"], strict=True)) == {
        folder_name.format(number): f"thing {number}" for number in range(12)
    }


def test_imagenet_r_chooses_among_its_own_classes(encoder, tmp_path):
    write(tmp_path / "imagenet-r", [f"{wnid}/{at}.png" for wnid in subset_wnids("r")[:5] for at in range(4)])
    result = retrieve(encoder, tmp_path)
    assert {list(classes())[label] for label in result.outcomes["prediction"]} <= set(subset_wnids("r"))
    assert result.protocol["among_classes"] == 200 and result.outcomes["rank"].max() < 200
