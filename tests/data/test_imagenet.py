from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat

from cmc_eval import InputError, load_dataset
from cmc_eval.data.content import item_digests
from cmc_eval.data.sources.official.imagenet import classes
from cmc_eval.data.sources.official.tar_index import images_in_tar
from cmc_eval.files.cells import read_bytes
from cmc_eval.files.images import read_image
from tests.data.builders import encoded, files_in, noise, tarred, write

DEVKIT = "ILSVRC2012_devkit_t12"


def load(data_dir):
    return load_dataset("imagenet", data_dir=data_dir, allow_partial=True)


def labels_by_content(split):
    return dict(zip(map(bytes, item_digests(split, "image")), split["label"], strict=True))


@pytest.fixture(scope="module")
def shared(real_data):
    """The devkit's files, and the shared images as (wnid, a validation name of that class, bytes)."""
    data = real_data / "imagenet" / DEVKIT / "data"
    wnids = [synset["WNID"] for synset in loadmat(data / "meta.mat", simplify_cells=True)["synsets"][:1000]]
    truth = [wnids[int(line) - 1] for line in (data / "ILSVRC2012_validation_ground_truth.txt").read_text().split()]
    images = [
        (path.parent.name, f"ILSVRC2012_val_{truth.index(path.parent.name) + 1:08d}", path.read_bytes())
        for path in sorted((real_data / "imagenet" / "val").glob("*/*"))
    ]
    assert sorted(wnids) == list(classes())
    return files_in(data.parent, f"{DEVKIT}/"), images


def layout(name, devkit, images):
    flat = {f"{stem}.JPEG": content for _, stem, content in images}
    train = {wnid: {f"{wnid}_1.JPEG": content} for wnid, _, content in images}
    inner_tars = {f"{wnid}.tar": tarred(files) for wnid, files in train.items()}
    solution = "ImageId,PredictionString\n" + "".join(f"{stem},{wnid} 1 2 3 4 \n" for wnid, stem, _ in images)

    def under(folder, files):
        return {f"{folder}/{path}": content for path, content in files.items()}

    folders = {f"{wnid}/{path}": content for wnid, files in train.items() for path, content in files.items()}
    if name == "folders":
        return under("train", folders) | {f"val/{wnid}/{stem}.JPEG": content for wnid, stem, content in images}
    if name == "flat":
        return under("train", inner_tars) | under("val", flat) | devkit
    if name == "kaggle":
        boxes = {"ILSVRC/Annotations/CLS-LOC/val/ILSVRC2012_val_00000001.xml": "", "LOC_val_solution.csv": solution}
        return under("ILSVRC/Data/CLS-LOC", under("train", folders) | under("val", flat)) | boxes
    packed_devkit = {f"{DEVKIT}.tar.gz": tarred(devkit, "w:gz", compresslevel=1)}
    return {"ILSVRC2012_img_train.tar": tarred(inner_tars), "ILSVRC2012_img_val.tar": tarred(flat), **packed_devkit}


@pytest.mark.parametrize("name", ["folders", "flat", "kaggle", "tars"])
def test_every_layout_gives_the_same_labels_in_place(real_data, shared, tmp_path, name):
    expected = labels_by_content(load(real_data / "imagenet")["validation"])
    root = write(tmp_path / "data", layout(name, *shared))
    data = load_dataset("imagenet", data_dir=root, allow_partial=True, cache_dir=tmp_path / "cache")
    assert labels_by_content(data["train"]) == labels_by_content(data["validation"]) == expected
    np.testing.assert_array_equal(data["train"][0]["image"], read_image(shared[1][0][2]))
    assert not list((tmp_path / "cache").rglob("*.JPEG"))
    assert Path(data["train"].cache_files[0]["filename"]).stat().st_size < 30_000


@pytest.mark.parametrize(
    ("name", "given"), [("flat", "val"), ("kaggle", "ILSVRC/Data/CLS-LOC/val"), ("tars", "ILSVRC2012_img_val.tar")]
)
def test_the_validation_images_alone_as_data_dir(real_data, shared, tmp_path, name, given):
    data = load(write(tmp_path, layout(name, *shared)) / given)
    assert list(data) == ["validation"]
    assert labels_by_content(data["validation"]) == labels_by_content(load(real_data / "imagenet")["validation"])


def test_devkit_ids_become_model_indices(shared, tmp_path):
    write(tmp_path, [f"val/ILSVRC2012_val_0000000{number}.JPEG" for number in (1, 2, 3)])
    split = load(write(tmp_path, shared[0]))["validation"]
    assert split["label"][:] == [65, 970, 230]
    assert len(set(split.features["label"].names)) == 1000


def test_resnet18_agrees_with_our_labels(real_data, shared, tmp_path):
    import timm
    import torch

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(224, crop_pct=0.875, interpolation="bilinear")
    folders = load(real_data / "imagenet")["validation"]
    with torch.no_grad():
        guesses = [model(transform(read_image(image))[None]).argmax().item() for image in folders["image"]]
    guess_by_content = dict(zip(labels_by_content(folders), guesses, strict=True))
    for split in (folders, load(write(tmp_path, layout("flat", *shared)))["validation"]):
        assert 44 <= sum(guess_by_content[key] == label for key, label in labels_by_content(split).items()) <= 48


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["val/ILSVRC2012_val_00000001.JPEG"], "labels for a flat val"),
        (["val/n00000001/a.JPEG"], "n00000001 is not one of"),
        (["pictures/a.JPEG"], "Found no train/"),
    ],
)
def test_what_cannot_be_labelled_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load(write(tmp_path / "imagenet", files))


def test_a_damaged_index_of_a_tar_is_built_again(tmp_path):
    tar = write(tmp_path, {"a.tar": tarred({"a.png": b"12", "b.png": b"345"})}) / "a.tar"
    found = images_in_tar(tar, tmp_path / "cache")
    [index] = (tmp_path / "cache").rglob("*.json")
    index.write_text(index.read_text().replace("512", "513"))
    assert images_in_tar(tar, tmp_path / "cache") == found and read_bytes(found[1][1]) == b"345"


def test_a_truncated_tar_is_named(tmp_path):
    whole = tarred({f"n01440764_{number}.JPEG": encoded(noise(number)) for number in range(30)})
    with pytest.raises(InputError, match=r"n01440764\.tar"):
        load(write(tmp_path, {"train/n01440764.tar": whole[:10_240]}))


def test_it_is_never_downloaded():
    with pytest.raises(InputError, match="data_dir"):
        load(None)  # this loader has no address
