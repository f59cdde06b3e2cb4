import json
import shutil

import datasets
import numpy as np
import pytest
from PIL import Image

from cmc_eval import InputError
from cmc_eval.files.limits import Limits
from cmc_eval.scoring.files import score
from cmc_eval.scoring.mask_sets import open_mask_pairs

PREDICTIONS = {"é one": [[0, 0, 0, 0]], "two": [[0, 1], [1, 1]]}
REFERENCES = {"é one": [[0, 0, 0, 1]], "two": [[0, 1], [1, 1]]}


def palette(ids):
    image = Image.fromarray(np.array(ids, np.uint8))
    image.putpalette([255, 0, 0, 0, 255, 0, 0, 0, 255])
    return image


def folder_of(path, masks, file_name="{}.png".format):
    path.mkdir(parents=True)
    for name, ids in masks.items():
        palette(ids).save(path / file_name(name), "PNG")
    return path


def as_macos_zip(path, masks):
    folder_of(
        path / "run 1/masks", masks, lambda name: name.upper().replace("É", "E\N{COMBINING ACUTE ACCENT}") + ".PNG"
    )
    folder_of(path / "__MACOSX", masks, "._{}.png".format)
    for litter in (".DS_Store", "Thumbs.db", "notes.txt"):
        (path / "run 1" / litter).write_text("x")
    return shutil.make_archive(path, "zip", path)


def as_npy_folder(path, masks):
    path.mkdir()
    for name, ids in masks.items():
        np.save(path / f"{name}.npy", ids)
    return path


def as_npz(path, masks):
    np.savez(f"{path}.npz", **dict(reversed(masks.items())))
    return f"{path}.npz"


def as_json(path, masks):
    path.with_suffix(".json").write_text(json.dumps(masks))
    return path.with_suffix(".json")


def as_parquet(path, masks, convert=palette):
    datasets.Dataset.from_dict({"id": list(masks), "mask": list(map(convert, masks.values()))}).to_parquet(
        f"{path}.parquet"
    )
    return f"{path}.parquet"


def as_parquet_lists(path, masks):
    return as_parquet(path, masks, list)


@pytest.mark.parametrize(
    "form", [folder_of, as_macos_zip, as_npy_folder, as_npz, as_json, as_parquet, as_parquet_lists]
)
def test_masks_pair_by_name_in_every_form(form, tmp_path):
    paths = form(tmp_path / "p", PREDICTIONS), folder_of(tmp_path / "r", REFERENCES)
    limits = Limits(max_bytes=10**6, max_files=20, max_pixels=8)
    assert score("mean_iou", *paths, num_labels=2, limits=limits).scores["mean_iou"] == pytest.approx(0.775)
    assert score("mean_iou", *paths, num_labels=2, per_image=True).scores["mean_iou"] == pytest.approx(0.6875)


def test_stacks_pair_by_position(tmp_path):
    stacks = {"predictions": [[[0, 0, 0, 0]], [[0, 1, 1, 1]]], "references": [[[0, 0, 0, 1]], [[0, 1, 1, 1]]]}
    np.savez(tmp_path / "both.npz", **stacks)
    np.save(tmp_path / "p.npy", stacks["predictions"])
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, stacks["references"])))
    for paths in (["both.npz"], ["p.npy", "r.jsonl"]):
        result = score("mean_iou", *(tmp_path / path for path in paths), num_labels=2, per_image=True).scores
        assert result["mean_iou"] == pytest.approx(0.6875)


@pytest.mark.parametrize(
    "image, ids",
    [(palette([[0, 1, 2]]), [0, 1, 2]), (Image.fromarray(np.array([[0, 300, 894]], np.uint16)), [0, 300, 894])],
)
def test_single_files_give_their_ids(image, ids, tmp_path):
    image.save(tmp_path / "p.png")
    (tmp_path / "r.csv").write_text(",".join(map(str, ids)))
    with open_mask_pairs(tmp_path / "p.png", tmp_path / "r.csv") as [(prediction, reference)]:
        assert prediction.read().tolist() == reference.read().tolist() == [ids]


def test_equal_names_in_subfolders_pair_by_their_path(tmp_path):
    for side in "pr":
        folder_of(tmp_path / side / side / "a", {"0": [[0]]})
        folder_of(tmp_path / side / side / "b", {"0": [[1]]})
    assert score("mean_iou", tmp_path / "p", tmp_path / "r", num_labels=2).scores["mean_iou"] == 1


@pytest.mark.parametrize(
    "name, image, message",
    [
        ("two.png", Image.new("RGB", (2, 2), "red"), r"p\.zip/two\.png is a colour image"),
        ("two.png", palette([[0, 2], [0, 0]]), r"p\.zip/two\.png and .*got label 2"),
        ("two.png", palette([[0]]), r"two\.png.*one shape"),
        ("three.png", palette([[0]]), r"three\.png has no mask of the same name"),
        ("two.bmp", palette([[0]]), "have the same name"),
    ],
)
def test_faults_name_their_file(name, image, message, tmp_path):
    image.save(folder_of(tmp_path / "p", PREDICTIONS) / name)
    archive = shutil.make_archive(tmp_path / "p", "zip", tmp_path / "p")
    with pytest.raises(InputError, match=message):
        score("mean_iou", archive, folder_of(tmp_path / "r", REFERENCES), num_labels=2)


def test_order_is_not_guessed_and_no_reference_is_skipped(tmp_path):
    references = folder_of(tmp_path / "r", REFERENCES)
    np.save(tmp_path / "p.npy", np.zeros((2, 2, 2)))
    with pytest.raises(InputError, match="only an order"):
        score("mean_iou", tmp_path / "p.npy", references, num_labels=2)
    with pytest.raises(InputError, match=r"one\.png has no mask of the same name"):
        score("mean_iou", folder_of(tmp_path / "p", {"two": [[0]]}), references, num_labels=2)
    with pytest.raises(InputError, match="holds no references"):
        score("mean_iou", references, num_labels=2)


def test_a_file_is_never_scored_against_itself_unasked(tmp_path):
    np.savez(tmp_path / "half.npz", labels=np.zeros((2, 2)))
    for key in (None, "labels"):
        with pytest.raises(InputError, match="Cannot tell the predicted masks"):
            score("mean_iou", tmp_path / "half.npz", num_labels=2, predictions_key=key)


def test_logits_are_not_taken_for_masks(tmp_path):
    np.savez(tmp_path / "both.npz", logits=np.zeros((1, 2, 5, 5)), labels=np.zeros((1, 5, 5)))
    with pytest.raises(InputError, match="Take the argmax"):
        score("mean_iou", tmp_path / "both.npz", num_labels=2)


@pytest.mark.parametrize("limits", [Limits(max_bytes=31), Limits(max_files=1), Limits(max_pixels=7)])
def test_limits(limits, tmp_path):
    folder = folder_of(tmp_path / "p", PREDICTIONS)
    with pytest.raises(InputError, match="limit of"):
        score("mean_iou", folder, folder, num_labels=2, limits=limits)
