"""No patient crosses a split, whichever way the data names them."""

import datasets
import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import ImageFolder

import cmc_eval
from cmc_eval import InputError, probe
from cmc_eval.engine.folds import plan_fits
from cmc_eval.engine.run import prepare_run
from tests.patients import codes, patients, pixel_encoder, write_csv, write_images, write_table

pytestmark = pytest.mark.usefixtures("undrawn_charts")

ROWS = patients()
NAMED = "{label}/patient{patient:02d}_x{item}_y1.png"


def patient_id(row):
    return f"P{row['patient']}"


def table(root):
    return pixel_encoder(), write_table(root, ROWS, patient_id=patient_id)


def class_folders(root):
    write_images(root, ROWS, NAMED)
    return pixel_encoder(), root


def hub_dataset(root):
    rows = [{"image": row["image"], "label": row["label"], "PatientID": row["patient"]} for row in ROWS]
    datasets.Dataset.from_list(rows).to_parquet(root / "data" / "train-00000-of-00001.parquet")
    return pixel_encoder(), root


def hub_dataset_of_named_files(root):
    paths = write_images(root, ROWS, NAMED)
    cells = [{"bytes": (root / path).read_bytes(), "path": path[2:]} for path in paths]
    rows = datasets.Dataset.from_dict({"image": cells, "label": [row["label"] for row in ROWS]})
    return pixel_encoder(), {"train": rows.cast_column("image", datasets.Image())}


def image_folder(root):
    write_images(root, ROWS, "{label}/patient{patient}/{item}.png")
    return pixel_encoder(), ImageFolder(root)


def torch_dataset(root):
    import torch

    class Tiles(torch.utils.data.Dataset):
        def __len__(self):
            return len(ROWS)

        def __getitem__(self, number):
            row = ROWS[number]
            return {"image": row["image"], "label": row["label"], "wsi": torch.tensor(row["patient"])}

    return pixel_encoder(), Tiles()


def precomputed(root, **columns):
    np.save(root / "pixels.npy", np.stack([np.asarray(row["image"]).ravel() for row in ROWS]))
    columns = columns or {"id": range(len(ROWS)), "patient_id": [*map(patient_id, ROWS)]}
    write_csv(root / "items.csv", columns | {"label": [row["label"] for row in ROWS]})
    return "precomputed", root


def precomputed_of_named_files(root):
    return precomputed(root, id=[NAMED.format(**row) for row in ROWS])


def extracted(root):
    return "precomputed", cmc_eval.extract(*class_folders(root / "images"), out=root / "features")


SOURCES = [
    *(table, class_folders, hub_dataset, hub_dataset_of_named_files, image_folder, torch_dataset),
    *(precomputed, precomputed_of_named_files, extracted),
]


def top1(result):
    return result.scores["top1_accuracy"]


@pytest.mark.parametrize("source", SOURCES)
def test_patients_score_about_half_from_every_kind_of_source(source, tmp_path):
    encoder, data = source(tmp_path)
    honest = probe(encoder, data, folds=5, l2=0.1)
    low, high = honest.intervals["top1_accuracy"]
    assert 0.3 < top1(honest) < 0.7 and low < 0.5 < high and honest.layers[0]["validation"]["top1_accuracy"] < 0.75
    assert honest.dataset["groups"]["count"] == len(set(honest.outcomes["unit"])) == 40
    assert top1(probe(encoder, data, folds=5, l2=0.1, columns={"group": "none"})) > 0.95


@pytest.mark.parametrize("source", [table, class_folders, image_folder, torch_dataset, precomputed])
def test_a_seeded_split_holds_out_whole_patients(source, tmp_path):
    result = probe(*source(tmp_path), l2=0.1)
    assert np.unique(result.outcomes["group"], return_counts=True)[1].tolist() == [10] * 8
    assert "groups_found" in codes(result) and "overlap_dropped" not in codes(result)


def folds_of(data, **options):
    repetitions, _ = plan_fits(prepare_run("probe", pixel_encoder(), data, options))
    return [fold for folds in repetitions for fold in folds]


def given_split(root, overlapping=0):
    """Ten patients test. Of `overlapping` of them, half the items train."""

    def split(row):
        return "test" if row["patient"] < 10 and not (row["patient"] < overlapping and row["item"] < 5) else "train"

    return write_table(root, ROWS, patient_id=patient_id, split=split)


@pytest.mark.parametrize("options", [{"seeds": 2}, {"folds": 4}, {"fractions": [0.33, 0.77]}], ids=str)
def test_validation_folds_and_fractions_hold_whole_groups(options, tmp_path):
    for fold in folds_of(given_split(tmp_path), **options):
        parts = [fold.fitting, fold.validation, fold.test]
        sizes = [np.unique(part.group_names, return_counts=True)[1] for part in parts]
        assert (np.concatenate(sizes) == 10).all()
        assert len(np.unique(np.concatenate([part.group_names for part in parts]))) == sum(map(len, sizes))


def test_shots_come_from_as_many_patients_as_they_can(tmp_path):
    for fold in folds_of(given_split(tmp_path), shots=8):
        assert len(fold.train) == len(set(fold.train.group_names)) == 16


def test_patients_in_both_train_and_test_leave_train(tmp_path):
    result = probe(pixel_encoder(), given_split(tmp_path, overlapping=2), l2=0.1)
    assert (result.dataset["train_size"], result.dataset["test_size"]) == (300, 90) and not result.caveats[1:]
    assert result.dataset["overlap"] == {"rule": "drop", "train_items_left_out": 10, "test_items_overlapping": 0}
    assert "overlap_dropped" in codes(result) and "without_overlap" not in result.details


def test_kept_overlap_is_a_caveat_and_the_other_test_items_are_scored_too(tmp_path):
    result = probe(pixel_encoder(), given_split(tmp_path, overlapping=2), l2=0.1, overlap="keep", out=tmp_path / ".run")
    is_right = result.outcomes["prediction"] == result.outcomes["label"]
    is_clean = ~np.isin(result.outcomes["group"], ["P0", "P1"])
    assert is_right[~is_clean].all() and result.dataset["train_size"] == 310
    clean = cmc_eval.Result.load(result.folder).details["without_overlap"]
    assert (clean["size"], clean["scores"]["top1_accuracy"]) == (80, pytest.approx(is_right[is_clean].mean()))
    assert "overlap_kept" in [finding.code for finding in result.caveats] and "test_sets" not in result.details


def test_a_split_that_is_mostly_overlap_is_refused(tmp_path):
    write_table(tmp_path, ROWS, patient_id=patient_id, split=lambda row: "test" if row["item"] < 2 else "train")
    with pytest.raises(InputError, match=r"320 of the 320 training items share a group.*--folds 5.*--overlap keep"):
        probe(pixel_encoder(), tmp_path)


def as_split(rows):
    cells = [{"image": row["image"], "label": row["label"], "patient_id": patient_id(row)} for row in rows]
    return datasets.Dataset.from_list(cells)


def test_a_further_test_set_and_a_given_validation_split_are_kept_apart_too():
    data = {"train": as_split(ROWS[100:305]), "validation": as_split(ROWS[305:]), "test": as_split(ROWS[:100])}
    copies = as_split([row | {"patient": 99} for row in ROWS[110:112]])
    further = datasets.concatenate_datasets([as_split(patients(4, 3, seed=1)), as_split(ROWS[100:101]), copies])
    result = probe(pixel_encoder(), data, l2=0.1, test_sets={"other": further})
    assert result.dataset["train_size"] == 205 - 10 - 2 and result.details["test_sets"]["other"]["size"] == 15
    assert result.protocol["validation"] == {"source": "validation split", "size": 90}


def test_a_blank_tile_in_every_patient_does_not_join_them(tmp_path):
    blank = Image.new("RGB", (8, 8), "white")
    rows = [row | {"image": blank} if row["item"] == 0 else row for row in ROWS]
    write_table(tmp_path, rows, patient_id=patient_id)
    assert len(set(probe(pixel_encoder(), tmp_path, folds=5, l2=0.1).outcomes["unit"])) == 40
    for fold in [*folds_of(tmp_path), *folds_of(tmp_path, folds=5)]:
        assert len(fold.test) == 80 and not np.isin(fold.train.copy_keys, fold.test.copy_keys).any()


def test_one_patient_filed_under_three_ids_is_one_unit(tmp_path):
    rows = [*ROWS, *(row | {"patient": number} for number in (40, 41) for row in ROWS[:10])]
    result = probe(pixel_encoder(), write_table(tmp_path, rows, patient_id=patient_id), folds=5, l2=0.1)
    assert len(set(result.outcomes["unit"])) == 40 and result.dataset["groups"]["count"] == 42


@pytest.mark.parametrize("options", [{}, {"folds": 2}], ids=str)
def test_one_patient_for_each_class_cannot_be_scored(tmp_path, options):
    write_table(tmp_path, patients(2), patient_id=patient_id)
    with pytest.raises(InputError, match=r"one group.*--columns group=none"):
        probe(pixel_encoder(), tmp_path, **options)


def test_a_pattern_finds_groups_that_no_word_marks(tmp_path):
    write_images(tmp_path, ROWS, "{label}/K{patient}-{item}.png")
    result = probe(pixel_encoder(), tmp_path, l2=0.1, group_pattern=r"/(K\d+)-")
    assert result.dataset["groups"] == {"count": 40, "from": "--group-pattern"}
    for pattern, message in ((r"K\d+", "captures nothing. Put"), (r"(K1)", r"nothing in a/K\d"), ("(", "no regular")):
        with pytest.raises(InputError, match=message):
            probe(pixel_encoder(), tmp_path, group_pattern=pattern)
