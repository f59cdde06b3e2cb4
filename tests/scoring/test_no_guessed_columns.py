"""No column is dropped and no row is paired on a guess."""

import numpy as np
import pandas as pd
import pytest

from cmc_eval import InputError, score

RNG = np.random.default_rng(0)
LABELS = RNG.integers(0, 6, 200)
LOGITS = RNG.normal(size=(200, 7)) + np.eye(7)[LABELS]
NAMES = [f"class_{number}" for number in range(6)]


def accuracy(logits):
    return np.mean(logits.argmax(1) == LABELS)


def top1(*files, **options):
    return score("topk_accuracy", predictions=files[0], references=files[1] if files[1:] else None, **options).scores[
        "top1_accuracy"
    ]


def saved(path, values, columns, **others):
    pd.DataFrame(values, columns=columns).assign(label=LABELS, **others).to_csv(path, index=False)
    return path


def test_a_class_that_is_no_items_label_is_kept_or_refused(tmp_path):
    names = [*NAMES, "background"]
    file = saved(tmp_path / "scores.csv", LOGITS, names)
    with pytest.raises(InputError, match=r"'background' could be a class.*--class-names"):
        top1(file)
    for given, expected in ((names, LOGITS), (NAMES, LOGITS[:, :6]), ([*"abcdef", "background"], LOGITS)):
        (tmp_path / "names.txt").write_text("\n".join(given))
        assert top1(file, class_names=tmp_path / "names.txt") == accuracy(expected)

    probabilities = np.exp(LOGITS) / np.exp(LOGITS).sum(1, keepdims=True)
    assert top1(saved(file, probabilities, names)) == accuracy(LOGITS) != accuracy(LOGITS[:, :6])
    with pytest.raises(InputError, match="'background' stands before 'class_0'"):
        top1(saved(file, probabilities, ["background", *NAMES]))


def test_a_class_called_seed_is_not_dropped_and_a_runs_seed_is(tmp_path):
    names = ["leaf", "root", "seed", "stem", "flower", "fruit"]
    with pytest.raises(InputError, match="'seed' could be a class"):
        top1(saved(tmp_path / "scores.csv", LOGITS[:, :6], names))
    file = saved(tmp_path / "scores.csv", LOGITS[:, :6], list("abcdef"), seed=7, remarks="checked")
    assert top1(file) == accuracy(LOGITS[:, :6])


@pytest.mark.parametrize(
    "index", [None, np.arange(200) * 3, [f"{row}.jpg" for row in range(200)]], ids=["range", "numbers", "names"]
)
def test_parquet_files_are_paired_by_pandas_index(tmp_path, index):
    pd.DataFrame(LOGITS[:, :6], index, NAMES).to_parquet(tmp_path / "scores.parquet")
    pd.DataFrame({"label": LABELS}, index).sample(frac=1, random_state=0).to_parquet(tmp_path / "labels.parquet")
    assert top1(tmp_path / "scores.parquet", tmp_path / "labels.parquet") == accuracy(LOGITS[:, :6])

    pd.DataFrame(LOGITS, index).add_prefix("d").to_parquet(tmp_path / "images.parquet")
    pd.DataFrame(LOGITS, index).add_prefix("d").sample(frac=1, random_state=0).to_parquet(tmp_path / "texts.parquet")
    scores = score(
        "clip_diagonal_accuracy",
        image_embeddings=tmp_path / "images.parquet",
        text_embeddings=tmp_path / "texts.parquet",
    )
    assert scores.scores["clip_diagonal_accuracy"] == 1


def test_scores_made_from_a_shuffled_table_are_not_paired_by_their_new_index(tmp_path):
    pd.DataFrame(LOGITS[:, :6], columns=NAMES).to_parquet(tmp_path / "scores.parquet")
    pd.DataFrame({"label": LABELS}, RNG.permutation(200)).to_parquet(tmp_path / "labels.parquet")
    with pytest.raises(InputError, match="fit each other as well by position"):
        top1(tmp_path / "scores.parquet", tmp_path / "labels.parquet")


def test_a_parquet_tables_index_of_file_names_is_its_ids(tmp_path):
    index = [f"{row}.jpg" for row in range(200)]
    pd.DataFrame(LOGITS[:, :6], index, NAMES).assign(label=LABELS).to_parquet(tmp_path / "scores.parquet")
    assert top1(tmp_path / "scores.parquet") == accuracy(LOGITS[:, :6])


def test_two_columns_under_pandas_header_are_refused(tmp_path):
    for name, values in (("predictions", LOGITS.argmax(1)), ("labels", LABELS)):
        pd.Series(values).to_csv(tmp_path / f"{name}.csv", index=False)
    with pytest.raises(InputError, match=r"both begin with 0.*Head the columns"):
        top1(tmp_path / "predictions.csv", tmp_path / "labels.csv")


def test_a_square_matrix_whose_first_column_counts(tmp_path):
    (tmp_path / "logits.csv").write_text("1,2,3,4\n2,9,1,1\n3,1,9,1\n4,1,1,9\n")
    assert score("clip_diagonal_accuracy", predictions=tmp_path / "logits.csv").scores["clip_diagonal_accuracy"] == 0.75
