import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from cmc_eval import InputError
from cmc_eval.scoring.files import score

RNG = np.random.default_rng(0)
NAMES, LABELS = np.array(["cat", "dog", "owl"]), np.arange(30) % 3
LOGITS = RNG.normal(size=(30, 3)) + 1.5 * np.eye(3)[LABELS]
RANKS = (np.take_along_axis(LOGITS, LABELS[:, None], 1) < LOGITS).sum(1)
EXPECTED = {"top1_accuracy": (RANKS < 1).mean(), "top2_accuracy": (RANKS < 2).mean()}
LOSS, ORDER = RNG.uniform(5, 9, 30), RNG.permutation(30)


def scored(folder, predictions, references=None, **options):
    paths = [folder / name for name, each in (("p.csv", predictions), ("r.csv", references)) if each is not None]
    for path, frame in zip(paths, (predictions, references), strict=False):
        frame.to_csv(path, index=False)
    found = score("topk_accuracy", *paths, k=(1, 2), **options).scores
    return {key: found[key] for key in EXPECTED}


@pytest.mark.parametrize("labels", [LABELS, NAMES[LABELS]], ids=["ids", "names"])
@pytest.mark.parametrize(
    ("scores", "header", "stray"),
    [
        (LOGITS, NAMES, "loss"),
        (LOGITS, NAMES, "Max prob"),
        (softmax(LOGITS, 1), NAMES, "brightness"),
        (LOGITS, [f"logit_{name}" for name in NAMES], "blur"),
    ],
)
def test_a_stray_column_is_no_class(tmp_path, caplog, labels, scores, header, stray):
    frame = pd.DataFrame(scores, columns=header).assign(label=labels)
    frame.insert(1, stray, LOSS)
    assert scored(tmp_path, frame) == pytest.approx(EXPECTED) and repr(stray) in caplog.text


@pytest.mark.parametrize("labels", [LABELS, NAMES[LABELS]], ids=["ids", "names"])
@pytest.mark.parametrize("place", [0, 3])
def test_one_that_only_its_values_give_away_is_refused_until_the_classes_are_named(tmp_path, labels, place):
    frame = pd.DataFrame(LOGITS, columns=NAMES).assign(label=labels)
    frame.insert(place, "difficulty", LOSS)
    with pytest.raises(InputError, match=r"'difficulty' is the highest in 100%.*--class-names"):
        scored(tmp_path, frame)
    assert scored(tmp_path, frame, class_names=NAMES.tolist()) == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    ("header", "extra"),
    [
        (["p0", "p1", "p2"], {"pred": LOGITS.argmax(1), "label": LABELS}),
        (["p0", "p1", "p2"], {"y_pred": LABELS * 0, "confidence": LOSS, "y_true": LABELS}),
        (NAMES, {"prediction": NAMES[LOGITS.argmax(1)], "target": NAMES[LABELS]}),
        (NAMES, {"pred": LOGITS.argmax(1), "label": LABELS}),
    ],
)
def test_scores_beside_the_predicted_class_are_read(tmp_path, header, extra):
    assert scored(tmp_path, pd.DataFrame(LOGITS, columns=header).assign(**extra)) == pytest.approx(EXPECTED)


IDS = {"text": [f"im{at}" for at in range(30)], "numbers": 1000 + 7 * np.arange(30), "counting": np.arange(30)}


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize(("own", "other"), [("id", "id"), ("uid", "uid"), ("id", "sample_no"), ("img_id", "image_id")])
@pytest.mark.parametrize("rows", [False, True])
def test_rows_pair_by_whatever_ids_both_have(tmp_path, ids, own, other, rows):
    predictions = pd.DataFrame({"logits": LOGITS.tolist(), own: IDS[ids]})
    references = pd.DataFrame({"label": LABELS, other: IDS[ids]}).iloc[ORDER]
    if rows and ids != "counting":  # each file also numbers its own rows
        predictions, references = predictions.assign(index=range(30)), references.assign(index=range(30))
    predictions.to_parquet(tmp_path / "p.parquet")
    references.to_csv(tmp_path / "r.csv", index=False)
    found = score("topk_accuracy", tmp_path / "p.parquet", tmp_path / "r.csv")
    assert found.scores["top1_accuracy"] == pytest.approx(EXPECTED["top1_accuracy"])


@pytest.mark.parametrize("ids", IDS)
def test_ids_in_arrays_in_the_last_column_and_in_pandas_index(tmp_path, ids):
    references = pd.DataFrame({"label": LABELS, "uid": IDS[ids]}).iloc[ORDER]
    assert scored(tmp_path, pd.DataFrame(LOGITS, columns=NAMES).assign(uid=IDS[ids]), references) == pytest.approx(
        EXPECTED
    )
    np.savez(tmp_path / "p.npz", logits=LOGITS, uids=IDS[ids])
    references.set_index("uid").rename_axis(None).to_csv(tmp_path / "indexed.csv")
    for name in ("r.csv", "indexed.csv"):
        found = score("topk_accuracy", tmp_path / "p.npz", tmp_path / name)
        assert found.scores["top1_accuracy"] == pytest.approx(EXPECTED["top1_accuracy"])
