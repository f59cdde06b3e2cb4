"""extract, and features from other programs."""

import subprocess
import sys

import datasets
import numpy as np
import pandas as pd
import pytest

from cmc_eval import InputError, compare, extract, probe
from cmc_eval.cli.main import main
from tests import other_targets
from tests.data.builders import write
from tests.planted import planted
from tests.released.pinned_cases import video_data
from tests.tiny import save_tiny_vit, tinted_data, tiny_encoder, write_class_folders

RNG = np.random.default_rng(0)
LABELS = np.arange(150) % 3
FEATURES = (RNG.normal(size=(150, 6)) + np.eye(6)[LABELS]).astype(np.float32)
TABLE = pd.DataFrame({"id": [f"im{at}" for at in range(150)], "label": np.array(["cat", "dog", "owl"])[LABELS]})


def odd_names():
    data = tinted_data(60, 24, 15).cast_column("label", datasets.ClassLabel(names=["=sum(1)", "1.5", "a;b"]))
    return {
        name: rows.add_column("group", [f"-{name}{row // 2}" for row in range(len(rows))])
        for name, rows in data.items()
    }


@pytest.mark.parametrize("data", [odd_names, video_data, other_targets.tag_data, other_targets.number_data])
def test_extracted_features_give_the_direct_run(tmp_path, data):
    data = data()
    direct = probe(tiny_encoder(), data, layers="all")
    again = probe(
        "precomputed",
        extract(tiny_encoder(), data, layers="all", out=tmp_path / "arrays"),
        layers="all",
        out=tmp_path / "run",
    )
    assert (again.scores, again.intervals, again.layers, again.protocol) == (
        direct.scores,
        direct.intervals,
        direct.layers,
        direct.protocol,
    )
    [pair] = compare([direct, tmp_path / "run"]).pairs
    assert (pair.difference, pair.verdict, pair.differing_settings) == (0, "no difference", ())
    assert "\n=" not in (tmp_path / "arrays/test/items.csv").read_text().replace(",", "\n")


def test_the_command_writes_plain_arrays_with_their_ids(tmp_path):
    encoder, folder = save_tiny_vit(tmp_path / "vit"), write_class_folders(tmp_path / "tints", tinted_data(9, 6))
    command = ["extract", "--encoder", str(encoder), "--dataset", str(folder), "--out", str(tmp_path / "out")]
    assert main(command) == main([*command, "--splits", "test"]) == 0 and not (tmp_path / "out/train").exists()
    table, arrays = pd.read_csv(tmp_path / "out/test/items.csv"), np.load(tmp_path / "out/test/block2.npy")
    frozen = probe(encoder, folder, l2=1).probe.encoder
    expected = frozen(frozen.preprocess([folder / "test" / name for name in table.id]))["block2"]
    np.testing.assert_allclose(arrays, expected, atol=1e-5)
    assert table.label.tolist() == [name.partition("/")[0] for name in table.id]
    write(tmp_path / "out", {"notes.txt": "mine"})
    assert main(command) == 2 and (tmp_path / "out/notes.txt").exists()


def foreign(root, table=lambda rows, path: rows.to_csv(path / "meta.csv", index=False), features=FEATURES):
    for split, rows in (("train", slice(100)), ("test", slice(100, None))):
        (root / split).mkdir(parents=True, exist_ok=True)
        np.save(root / split / "pool.npy", features[rows])
        table(TABLE[rows], root / split)
    return root


TABLES = {
    "csv": lambda rows, path: rows.to_csv(path / "meta.csv", index=False),
    "semicolons and an index": lambda rows, path: rows.rename(columns=str.title).to_csv(path / "items.csv", sep=";"),
    "labels alone": lambda rows, path: rows.label.to_csv(path / "labels.txt", index=False, header=False),
    "an array": lambda rows, path: np.save(path / "labels.npy", LABELS[rows.index]),
}


@pytest.mark.parametrize("form", TABLES)
@pytest.mark.parametrize("protocol", ["logreg", "knn", "mieb"])
def test_another_programs_features_get_the_same_splits_and_intervals(tmp_path, form, protocol):
    ours = probe("precomputed", foreign(tmp_path, TABLES[form], FEATURES.astype(np.float64)), protocol=protocol)
    direct = probe(*planted(FEATURES, LABELS, train=range(100), test=range(100, 150)), protocol=protocol)
    assert (ours.scores, ours.intervals, ours.layers[0]["chosen"]) == (
        direct.scores,
        direct.intervals,
        direct.layers[0]["chosen"],
    )


def test_two_programs_features_are_paired_by_their_ids_and_take_further_test_sets(tmp_path):
    good, noise = foreign(tmp_path / "a"), foreign(tmp_path / "b", features=RNG.normal(size=(150, 9)))
    result = probe("precomputed", good, test_sets={"same": foreign(tmp_path / "c")}, fractions=[0.5])
    [pair] = compare([result, probe("precomputed", noise)]).pairs
    assert pair.first == "precomputed:a" and pair.difference > 0.1
    assert result.details["test_sets"]["same"]["scores"] == result.scores


def test_one_array_with_no_splits_keeps_its_groups_and_copies_whole(tmp_path):
    np.save(tmp_path / "features.npy", FEATURES.repeat(2, axis=0))
    TABLE.loc[TABLE.index.repeat(2)].assign(id=range(300), patient=np.arange(300) // 12).to_csv(
        tmp_path / "rows.csv", index=False
    )
    plain, grouped = (
        probe("precomputed", tmp_path, columns={"group": "none"}),
        probe("precomputed", tmp_path, folds=5),
    )
    assert plain.outcomes["unit"].max() + 1 == plain.dataset["test_size"] / 2 == 30
    assert grouped.outcomes["unit"].max() == 24


def test_a_table_that_was_edited_is_not_extracted_over(tmp_path):
    table = extract(tiny_encoder(), tinted_data(30, 9), out=tmp_path) / "test" / "items.csv"
    edited = table.read_text().replace("red", "crimson")
    table.write_text(edited)
    with pytest.raises(InputError, match=r"items\.csv was edited"):
        extract(tiny_encoder(), tinted_data(30, 9), out=tmp_path)
    assert table.read_text() == edited


def test_arrays_that_were_replaced_no_longer_pass_for_the_encoders(tmp_path):
    folder = extract(tiny_encoder(), tinted_data(30, 9), out=tmp_path)
    assert probe("precomputed", folder).encoder["id"] == "module:TinyNet"
    np.save(folder / "test/late.npy", np.load(folder / "test/late.npy") + 1)
    assert probe("precomputed", folder).encoder["id"].startswith("precomputed:")


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (FEATURES[:49], {}, r"meta\.csv has 50 rows, but the arrays beside it have 49"),
        (FEATURES[:50, :4], {}, "has 4 columns, and .* has 6"),
        (FEATURES[:50, :, None], {}, "one row for each item"),
        (np.full((50, 6), np.nan), {}, "NaN or infinity in row 0"),
        (np.array([{}] * 50), {}, r"Cannot read .*pool\.npy"),
        (FEATURES[:50], {"protocol": "cmc"}, "precomputed features are vectors"),
        (FEATURES[:50], {"image_size": 96}, "--image-size does not apply to precomputed"),
        (FEATURES[:50], {"layers": "pol"}, "Did you mean 'pool'"),
    ],
)
def test_faults_are_named(tmp_path, array, options, message):
    np.save(foreign(tmp_path) / "test/pool.npy", array)
    with pytest.raises(InputError, match=message):
        probe("precomputed", tmp_path, **options)


def with_label_array(root, labels):
    np.save(root / "features.npy", FEATURES)
    np.save(root / "labels.npy", labels)
    return root


def test_labels_in_any_usual_shape_give_one_result(tmp_path):
    def scores(labels):
        return probe("precomputed", with_label_array(tmp_path, labels)).scores

    assert scores(LABELS) == scores(LABELS[:, None]) == scores(np.eye(3)[LABELS])
    assert scores(np.where(LABELS, 1, -1)) == scores(np.sign(LABELS))
    with pytest.raises(InputError, match=r"no label \(-1 means none\)"):
        scores(LABELS - 1)


def test_group_0_is_a_group(tmp_path):
    np.save(tmp_path / "features.npy", FEATURES)
    TABLE.assign(group=np.arange(150) // 15).to_json(tmp_path / "items.jsonl", orient="records", lines=True)
    assert len(set(probe("precomputed", tmp_path, folds=3).outcomes["unit"])) == 10


def test_a_large_offset_changes_no_score(tmp_path):
    near, far = (
        probe("precomputed", with_label_array(tmp_path, FEATURES[:, 0].astype(float) + offset)) for offset in (0, 1.7e9)
    )
    assert far.scores == pytest.approx(near.scores, abs=1e-4) and "nearest 1.3e+02" in " ".join(far.notes)


def test_a_test_set_is_read_by_the_stated_columns_that_it_has(tmp_path):
    both = foreign(
        tmp_path / "a", lambda rows, path: rows.assign(clean=rows.label, label="cat").to_csv(path / "items.csv")
    )
    sets = {"same": both, "plain": foreign(tmp_path / "b")}
    result = probe("precomputed", both, columns={"label": "clean"}, test_sets=sets)
    assert [each["scores"] for each in result.details["test_sets"].values()] == [result.scores] * 2
    assert [note.split()[3] for note in result.notes if "no column 'clean'" in note] == ["plain"]


def test_a_run_on_arrays_imports_no_library_of_models_or_charts(tmp_path):
    np.save(tmp_path / "last.npy", FEATURES)
    np.save(tmp_path / "labels.npy", LABELS)
    program = "import sys, cmc_eval; cmc_eval.probe('precomputed', sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split()
    assert "torch" in loaded and not {
        "timm",
        "peft",
        "transformers.modeling_utils",
        "matplotlib.backends.backend_svg",
    } & set(loaded)
