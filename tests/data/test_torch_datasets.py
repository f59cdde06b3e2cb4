import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder, VOCSegmentation
from transformers import TrainingArguments

import cmc_eval
from cmc_eval import InputError, load_dataset
from cmc_eval.data.facts import describe
from tests.data.builders import notes_of
from tests.data.test_known_sets import write_voc
from tests.tiny import tinted_data, tiny_encoder, write_class_folders

NORMALISED = transforms.Compose([transforms.CenterCrop(4), transforms.ToTensor(), transforms.Normalize(0.5, 0.2)])
PIXELS = torch.randint(256, (6, 3, 8, 8), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_class_folders(tmp_path_factory.mktemp("tinted"), tinted_data(45, 15, tint=15))


def test_image_folders_score_as_their_folder_does_and_keep_their_transform(folder, caplog):
    given = {split: ImageFolder(folder / split, NORMALISED) for split in ("train", "test")}
    ours, plain = cmc_eval.probe(tiny_encoder(), given), cmc_eval.probe(tiny_encoder(), folder)
    assert (ours.scores, ours.dataset["fingerprint"]) == (plain.scores, plain.dataset["fingerprint"])
    assert ours.details["class_names"] == given["train"].classes and given["train"].transform is NORMALISED
    assert "transform of the ImageFolder is not applied" in caplog.text


def test_one_dataset_gets_a_seeded_split(folder):
    whole = ImageFolder(folder / "train", NORMALISED)
    data = load_dataset(ConcatDataset([Subset(whole, range(15)), Subset(whole, range(30, 40))]))
    assert data.num_rows == {"train": 20, "test": 5} and "seeded" in str(notes_of(describe(data)))
    assert sorted(data["test"]["label"]) == [0, 0, 0, 2, 2]


def test_a_target_transform_applies_and_then_the_names_do_not(folder):
    data = load_dataset({"train": ImageFolder(folder / "train", target_transform=lambda label: int(label > 0))})
    assert describe(data).class_names == ("0", "1") and sum(data["train"]["label"]) == 30


@pytest.mark.parametrize(
    ("target", "column", "first"),
    [
        (torch.arange(6) % 2, "label", 0),
        (torch.eye(3).repeat(2, 1).flip(1), "label", 2),
        (torch.ones(6, 2), "tags", [0, 1]),
        (torch.arange(6) + 0.5, "numbers", [0.5]),
        (torch.full((6, 2), 0.25), "numbers", [0.25, 0.25]),
        (PIXELS[:, 0].long() % 3, "mask", PIXELS[0, 0] % 3),
        (PIXELS[:, 0] / 8, "depth", PIXELS[0, 0] / 8),
    ],
)
def test_targets_held_as_tensors(target, column, first):
    row = load_dataset({"train": TensorDataset(PIXELS / 255, target)})["train"][0]
    assert list(row) == ["image", column]
    np.testing.assert_array_equal(row["image"], PIXELS[0].permute(1, 2, 0))
    np.testing.assert_array_equal(row[column], first)


def test_masks_of_a_torchvision_reader(tmp_path):
    theirs = VOCSegmentation(write_voc(tmp_path), transform=NORMALISED)
    np.testing.assert_array_equal(load_dataset({"train": theirs})["train"][0]["mask"], theirs[0][1])
    with pytest.raises(InputError, match=r"Item 0 .* as ToTensor does"):
        load_dataset(VOCSegmentation(tmp_path, target_transform=transforms.ToTensor()))


def test_normalised_tensors_are_refused():
    with pytest.raises(InputError, match=r"TensorDataset .*not normalised"):
        load_dataset(TensorDataset(PIXELS / 64 - 2, torch.arange(6) % 2))


def test_training_takes_them_too(folder, tmp_path):
    given, model = ImageFolder(folder / "train"), cmc_eval.LinearProbe.from_encoder(tiny_encoder(), 3)
    args = TrainingArguments(tmp_path, use_cpu=True, report_to="none")
    assert 0 < cmc_eval.LinearProbeTrainer(model, args, eval_dataset=given).evaluate()["eval_top1_accuracy"] <= 1
    config = cmc_eval.CMCConfig(views=["L", "ab"], arch="small_alexnet", width=0.1, image_size=16)
    assert cmc_eval.pretrain(config, given, out=tmp_path / "cmc", epochs=1, batch_size=12).config.num_seen_items == 36
