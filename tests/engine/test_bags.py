"""Each group as one example."""

import datasets
import numpy as np
import pytest
import torch

import cmc_eval
from benchmarks.bags import ship_bags
from cmc_eval.methods import mil
from tests.applied import read_rows, write_features, write_rows, write_tiles
from tests.tiny import save_tiny_vit, tinted_data, tiny_encoder

pytestmark = pytest.mark.usefixtures("undrawn_charts")


def needles(seed, count, prefix):
    """Bags of 1 to 30 items. In every other, one item stands out, to either side, so that no mean shows it."""
    rng = np.random.default_rng(seed)
    bags = [rng.normal(size=(rng.integers(1, 31), 8)).astype(np.float32) for _ in range(count)]
    for bag in bags[::2]:
        bag[-1, 0] = rng.choice([-8, 8])
    numbers = np.repeat(np.arange(count), [len(bag) for bag in bags])
    return bags, {"slide_id": [f"{prefix}{number:03}" for number in numbers], "label": numbers % 2}


def write_needles(root, pool=np.concatenate):
    splits = {name: needles(seed, 120, name) for seed, name in enumerate(("train", "test"))}
    return write_features(root, {name: (pool(bags), columns) for name, (bags, columns) in splits.items()}), splits


def test_vector_protocols_score_the_mean_feature(tmp_path):
    folder, splits = write_needles(tmp_path / "bags")
    means = {name: ([bag.mean(0) for bag in bags], {"label": np.arange(120) % 2}) for name, (bags, _) in splits.items()}
    expected = cmc_eval.probe("precomputed", write_features(tmp_path / "means", means), l2=0.1)
    result = cmc_eval.probe("precomputed", folder, bags=True, l2=0.1)
    assert result.dataset["test_size"] == 120 and "120 train and 120 test bags" in str(result)
    assert result.predictions["id"].tolist() == [f"test{number:03}" for number in range(120)]
    assert result.predictions["1"].to_numpy() == pytest.approx(expected.predictions["1"].to_numpy(), abs=2e-3)


def test_attention_finds_what_the_mean_hides(tmp_path):
    folder, _ = write_needles(tmp_path)
    state = torch.get_rng_state()
    by_mean, by_attention = (
        cmc_eval.probe("precomputed", folder, bags=True, **options)
        for options in ({}, {"protocol": "mil", "train_batch_size": 8, "epochs": 25})
    )
    assert by_mean.scores["auroc"] < 0.7 and by_attention.scores["auroc"] > 0.95
    assert cmc_eval.compare([by_attention, by_mean]).pairs[0].better is not None
    assert torch.equal(torch.get_rng_state(), state)


def test_a_batch_in_parts_gives_the_same_head(tmp_path, monkeypatch):
    folder, _ = write_needles(tmp_path)
    whole = cmc_eval.probe("precomputed", folder, protocol="mil", epochs=2)
    monkeypatch.setattr(mil, "_ITEMS_AT_ONCE", 25)
    in_parts = cmc_eval.probe("precomputed", folder, protocol="mil", epochs=2)
    assert in_parts.predictions["1"].to_numpy() == pytest.approx(whole.predictions["1"].to_numpy(), abs=1e-4)


def test_bags_that_share_a_tile_share_a_fold(tmp_path):
    bags, columns = needles(0, 40, "s")
    for first, second in zip(bags[:20], bags[20:], strict=True):
        second[0] = first[0]
    folder = write_features(tmp_path, {"train": (np.concatenate(bags), columns)})
    folds = cmc_eval.probe("precomputed", folder, bags=True, folds=4).outcomes["fold"]
    assert len(folds) == 40 and (folds[:20] == folds[20:]).all()


@pytest.mark.parametrize("protocol", ["logreg", "mil"])
def test_the_report_shows_the_tiles_that_decided_and_predict_repeats_the_run(tmp_path, protocol):
    table = write_tiles(tmp_path / "data", slides=45)
    encoder = save_tiny_vit(tmp_path / "vit")
    result = cmc_eval.probe(encoder, table, bags=True, protocol=protocol, out=tmp_path / "run")
    assert result.scores["auroc"] == 1

    [section] = [section for section in result.sections if section.title == "Items that decided"]
    rows = read_rows(table)
    first_ill = next(picture for picture in section.pictures if picture.caption[2] == "predicted: ill")
    assert first_ill.caption[3] in [row["id"] for row in rows if row["slide_id"] == first_ill.caption[0]][:2]

    new = [{"file": row["file"], "slide_id": row["slide_id"]} for row in rows if row["split"] == "test"]
    found = cmc_eval.predict(tmp_path / "run", write_rows(table.with_name("new.csv"), new))
    assert found["id"].tolist() == result.predictions["id"].tolist()
    assert found["ill"].to_numpy() == pytest.approx(result.predictions["ill"].to_numpy(), abs=1e-5)

    with pytest.raises(cmc_eval.InputError, match="nothing says which bag"):
        cmc_eval.predict(
            tmp_path / "run", write_rows(table.with_name("bare.csv"), [{"file": row["file"]} for row in new])
        )

    files = [table.parent / row["file"] for row in new if row["slide_id"] == "s39"]
    expected = found.set_index("id").loc["s39", "ill"]
    assert cmc_eval.predict(tmp_path / "run", files)["ill"].tolist() == pytest.approx([expected], abs=1e-5)
    if protocol == "mil":
        model = cmc_eval.BagProbe.from_pretrained(tmp_path / "run" / "probe")
        logits = model(model.encoder.preprocess(files)[None]).logits
        assert logits.softmax(1)[0, 0].item() == pytest.approx(expected, abs=1e-5)


def test_bad_bags(tmp_path, monkeypatch):
    table = write_tiles(tmp_path)
    with pytest.raises(cmc_eval.InputError, match="--bags needs groups"):
        cmc_eval.probe(tiny_encoder(), tinted_data(12, 6), bags=True)
    with pytest.raises(cmc_eval.InputError, match="--bags does not apply to --protocol attentive"):
        cmc_eval.probe(tiny_encoder(), table, bags=True, protocol="attentive")
    with monkeypatch.context() as patch, pytest.raises(cmc_eval.InputError, match="4' has 5 items"):
        patch.setattr("cmc_eval.data.bags.MOST_ITEMS_IN_A_BAG", 4)
        cmc_eval.probe(tiny_encoder(), table, bags=True)

    rows = read_rows(table)
    rows[2]["label"] = "ill"
    with pytest.raises(cmc_eval.InputError, match=r"The bag 's1' has two labels: =1\+1 and =2\+1"):
        cmc_eval.probe(tiny_encoder(), write_rows(table, rows), bags=True)


@pytest.mark.slow
def test_attention_finds_the_ships(real_data):
    data = ship_bags(cmc_eval.load_dataset(real_data / "stl10_parquet"))
    by_mean, by_attention = (
        cmc_eval.probe("timm/resnet18.a1_in1k", datasets.DatasetDict(data), image_size=96, bags=True, protocol=name)
        for name in ("logreg", "mil")
    )
    assert by_attention.scores["auroc"] >= 0.98 > by_mean.scores["auroc"] > 0.9
