"""predict gives a run's own predictions from its files, for every kind of probe."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cmc_eval
from cmc_eval.cli.main import main
from tests.applied import read_rows, write_rows, write_tiles
from tests.tiny import save_tiny_vit, tinted_data, tiny_encoder, write_class_folders

pytestmark = pytest.mark.usefixtures("undrawn_charts")


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return save_tiny_vit(tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return write_class_folders(tmp_path_factory.mktemp("folders"), tinted_data(45, 12, tint=15))


@pytest.fixture(scope="module")
def run(vit, folders, tmp_path_factory):
    return cmc_eval.probe(vit, folders, out=tmp_path_factory.mktemp("run")).folder


def assert_repeats(run, new_table):
    pd.testing.assert_frame_equal(
        pd.read_csv(new_table), pd.read_csv(run / "predictions.csv").drop(columns="label"), atol=1e-5
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"protocol": "ridge"},
        {"protocol": "attentive", "epochs": 6},
        {"protocol": "cmc", "epochs": 1, "image_size": 16},
    ],
)
def test_a_folder_of_the_test_files(vit, folders, tmp_path, options):
    cmc_eval.probe(vit, folders, out=tmp_path / "run", **options)
    assert main(["predict", str(tmp_path / "run"), str(folders / "test"), "--out", str(tmp_path / "new.csv")]) == 0
    assert_repeats(tmp_path / "run", tmp_path / "new.csv")


@pytest.mark.parametrize("target", ["class", "tags", "number"])
def test_a_table_keeps_its_ids_as_text(vit, tmp_path, target):
    table = write_tiles(tmp_path / "data")
    rows = read_rows(table)
    for number, row in enumerate(rows):
        row["label"] = {"class": row["label"], "tags": f"{row['label']};t{number % 2}", "number": number / 7}[target]
    cmc_eval.probe(vit, write_rows(table, rows), out=tmp_path / "run")
    test_rows = sorted((row for row in rows if row["split"] == "test"), key=lambda row: row["file"])
    new = write_rows(
        table.with_name("new.csv"), [{key: row[key] for key in ("id", "file", "slide_id")} for row in test_rows]
    )

    returned = cmc_eval.predict(tmp_path / "run", new, out=tmp_path / "new.csv")
    assert_repeats(tmp_path / "run", tmp_path / "new.csv")
    assert returned["id"].tolist() == [row["id"] for row in test_rows]
    written = read_rows(tmp_path / "run" / "predictions.csv")
    assert [(row["id"], row["group"]) for row in written] == [("'" + row["id"], row["slide_id"]) for row in test_rows]


def test_every_form_of_input_and_of_run(run, folders):
    files = sorted((folders / "test").rglob("*.png"))[:3]
    expected = pd.read_csv(run / "predictions.csv")["confidence"][:3].tolist()
    dataset = cmc_eval.load_dataset(folders)["test"].select(range(3))
    for source, inputs in (
        (run, files),
        (run / "probe", list(map(Image.open, files))),
        (cmc_eval.Result.load(run), dataset),
    ):
        assert cmc_eval.predict(source, inputs)["confidence"].tolist() == pytest.approx(expected, abs=1e-5)
    assert cmc_eval.predict(run, files[0])["id"].tolist() == [files[0].name]


def test_an_animation_is_named_and_a_phones_photo_is_not(run, folders, tmp_path, caplog):
    first, second = map(Image.open, sorted((folders / "test").rglob("*.png"))[:2])
    first.save(tmp_path / "phone.jpg", "MPO", save_all=True, append_images=[second])
    first.save(tmp_path / "moving.png", save_all=True, append_images=[second])
    moving, _ = cmc_eval.predict(run, tmp_path)["confidence"]
    assert "moving.png is an animation" in caplog.text and "phone.jpg" not in caplog.text
    assert moving == pytest.approx(cmc_eval.predict(run, [first])["confidence"][0], abs=1e-5)


def test_after_cross_validation_the_probe_has_learnt_from_all_the_items():
    rows = tinted_data(60, 3, tint=10)["train"]
    in_folds = cmc_eval.probe(tiny_encoder(), {"train": rows}, folds=3, l2=0.1)
    on_all = cmc_eval.probe(tiny_encoder(), {"train": rows, "test": tinted_data(3, 6)["test"]}, l2=0.1)
    found, expected = (cmc_eval.predict(result, rows).iloc[:, 4:].to_numpy() for result in (in_folds, on_all))
    assert found == pytest.approx(expected, abs=2e-3)
    assert np.abs(found - in_folds.predictions.iloc[:, 5:].to_numpy()).max() > 0.02


def test_maps_go_to_a_folder(vit, tmp_path):
    rng = np.random.default_rng(0)
    for split in ("train", "test"):
        for number in range(6):
            mask = rng.integers(0, 3, (2, 2), np.uint8).repeat(8, 0).repeat(12, 1)
            for role, pixels in (("images", np.eye(3, dtype=np.uint8)[mask] * 200 + number), ("masks", mask)):
                (tmp_path / "data" / split / role).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(tmp_path / "data" / split / role / f"{number}.png")
    result = cmc_eval.probe(vit, tmp_path / "data", num_labels=3, epochs=2, learning_rates=0.01, out=tmp_path / "run")
    assert not (tmp_path / "run" / "predictions.csv").exists()

    test = tmp_path / "data" / "test"
    table = cmc_eval.predict(tmp_path / "run", test / "images", out=tmp_path / "maps")
    hits = [
        np.asarray(Image.open(tmp_path / "maps" / file)) == Image.open(test / "masks" / file) for file in table["file"]
    ]
    assert np.mean(hits) == pytest.approx(result.scores["pixel_accuracy"])
    for out, message in ((tmp_path / "maps", "is not empty"), (None, "Name a new folder")):
        with pytest.raises(cmc_eval.InputError, match=message):
            cmc_eval.predict(tmp_path / "run", test / "images", out=out)


def test_bad_input_is_named_and_nothing_is_replaced(run, folders, tmp_path):
    (tmp_path / "new").mkdir()
    with pytest.raises(cmc_eval.InputError, match="holds no images"):
        cmc_eval.predict(run, tmp_path / "new")
    Image.new("RGB", (8, 8)).save(tmp_path / "new" / "fine.png")
    (tmp_path / "new" / "torn.png").write_bytes(b"\x89PNG torn")
    with pytest.raises(cmc_eval.InputError, match=r"torn\.png"):
        cmc_eval.predict(run, tmp_path / "new", out=tmp_path / "new.csv")
    assert not (tmp_path / "new.csv").exists()

    for inputs, out, message in (
        (tmp_path / "absent", None, "absent does not exist"),
        (folders / "test", run / "predictions.csv", "is not as cmc-eval wrote it"),
        (folders / "test", tmp_path, "ends in .csv"),
    ):
        with pytest.raises(cmc_eval.InputError, match=message):
            cmc_eval.predict(run, inputs, out=out)
    with pytest.raises(cmc_eval.InputError, match="no saved probe; it was made with the protocol knn"):
        cmc_eval.predict(cmc_eval.probe(tiny_encoder(), folders, protocol="knn"), folders / "test")


def test_a_run_inside_its_dataset_does_not_change_it(tmp_path):
    folder = write_class_folders(tmp_path, tinted_data(30, 9))
    first = cmc_eval.probe(tiny_encoder(), folder, out=folder / "run")
    assert cmc_eval.probe(tiny_encoder(), folder).dataset["fingerprint"] == first.dataset["fingerprint"]
