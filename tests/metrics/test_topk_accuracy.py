import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import top_k_accuracy_score
from torchmetrics.functional.classification import multiclass_accuracy

from cmc_eval import load_metric
from cmc_eval.metrics.ranking import count_per_row, true_class_ranks

SCORES = [[0.5, 0.25, 0.125], [0.25, 0.375, 0.5]]


def compute(**arguments):
    return load_metric("topk_accuracy").compute(**arguments)


def test_a_collapsed_model_shows_as_tied():
    collapsed = {"predictions": np.zeros((4, 4)), "references": [0, 0, 0, 3], "k": 1}
    assert compute(**collapsed) == {"top1_accuracy": 0.75, "n": 4, "tied": 4}
    assert compute(**collapsed, ties="worst")["top1_accuracy"] == 0.0


def test_k_may_exceed_the_classes():
    result = compute(predictions=[[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]], references=[2, 0], k=(1, 5))
    assert result == {"top1_accuracy": 0.0, "top5_accuracy": 1.0, "n": 2, "tied": 0}


def test_a_masked_logit_is_a_score():
    result = compute(predictions=[[-np.inf, 1, 0], [-np.inf, 1, 0]], references=[1, 0], k=(1, 2), percent=True)
    assert result == {"top1_accuracy": 50.0, "top2_accuracy": 50.0, "n": 2, "tied": 0}


def test_class_ids_give_top1_alone():
    assert compute(predictions=[0, 1, 2, 2], references=[0, 1, 1, 2]) == {"top1_accuracy": 0.75, "n": 4, "tied": 0}


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"k": 0}, "`k`.*got 0"),
        ({"k": (1, 2.5)}, "`k`"),
        ({"k": "5"}, "`k`"),
        ({"k": ()}, "`k`"),
        ({"ties": "best"}, "`ties`.*'best'"),
        ({"percent": "no"}, "`percent`"),
        ({"top_k": 1}, "Unknown argument `top_k`"),
        ({"predictions": [[1, 0, 0], [0, 0, np.nan]]}, "NaN in row 1, column 2"),
        ({"predictions": [[1, 0, 0], [0, np.nan, 0]]}, "NaN in row 1, column 1"),
        ({"predictions": [[1, 0, 0], [0, 1]]}, "3 values in row 0 and 2 in row 1"),
        ({"predictions": [[1, 0, 0], [0, None, 0]]}, r"None at \[1, 1\]"),
        ({"predictions": [[1, 0, 0]]}, "1 in `predictions` and 2 in `references`"),
        ({"predictions": [0.1, 0.9]}, "non-integer"),
        ({"predictions": [[0.1], [0.9]]}, "at least two classes"),
        ({"predictions": [0, 1], "k": 5}, "top-1 alone"),
        ({"predictions": np.ma.masked_less(SCORES, 0.2)}, "masked array"),
        ({"references": [0, 3]}, "0 to 2.*got 3 in row 1"),
        ({"references": [0, -1]}, "got -1 in row 1"),
        ({"references": [0, 1.5]}, "non-integer.*1.5"),
        ({"references": ["cat", "dog"]}, "expected numbers, got 'cat'"),
        ({"references": np.eye(3)[:2]}, "one class id per row"),
        ({"references": None}, "`references` is missing"),
        ({"predictions": [], "references": []}, "nothing to score"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        compute(**{"predictions": SCORES, "references": [0, 1], **arguments})


def column(values, kind=None):
    return datasets.Dataset.from_dict({"x": values}).with_format(kind)["x"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: tuple(x),
        lambda x: np.array(x, np.float16),
        lambda x: np.asfortranarray(x),
        lambda x: torch.tensor(x, dtype=torch.float32, requires_grad=True),
        lambda x: torch.tensor(x).to(torch.bfloat16),
        lambda x: torch.tensor(x).to(torch.float8_e4m3fn),
        lambda x: list(torch.tensor(x).to(torch.bfloat16)),
        lambda x: pd.Series(x),
        column,
        lambda x: column(x, "torch"),
        lambda x: column(x, "numpy"),
        pytest.param(lambda x: torch.tensor(x, device="cuda"), marks=pytest.mark.gpu),
    ],
)
def test_every_container_gives_one_result(convert):
    result = compute(predictions=convert(SCORES), references=convert([0, 1]), k=(1, 2))
    assert result == {"top1_accuracy": 0.5, "top2_accuracy": 1.0, "n": 2, "tied": 0}


def test_float64_scores_are_not_narrowed():
    assert compute(predictions=[[1.0, 1.0 + 1e-12]], references=[1], k=1) == {"top1_accuracy": 1.0, "n": 1, "tied": 0}


@pytest.mark.parametrize("seed", range(12))
def test_ranks_match_a_plain_sort(seed):
    random = np.random.default_rng(seed)
    classes = [1, 2, 7, 64, 301, 2500][seed % 6]
    scores = random.integers(0, [3, 10 * classes][seed // 6], (70, classes))
    labels = random.integers(0, classes, 70)
    for ties in ("first", "worst"):
        ranks, tied = true_class_ranks(scores, labels, ties=ties)
        for row, label, rank, is_tied in zip(scores.tolist(), labels, ranks, tied, strict=True):
            order = sorted(range(classes), key=lambda c: (-row[c], ties == "worst" and c == label, c))
            assert (rank, is_tied) == (order.index(label), row.count(row[label]) > 1)


@pytest.mark.parametrize("width", [1, 63, 64, 2039, 2041, 2048, 70_000])
def test_counting_does_not_overflow(width):
    flags = np.ones((3, width), bool)
    assert count_per_row(flags).tolist() == count_per_row(np.asfortranarray(flags)).tolist() == [width] * 3


@pytest.mark.parametrize("seed", range(4))
def test_any_batching_matches_scikit_learn_and_torchmetrics(seed):
    random = np.random.default_rng(seed)
    scores, labels = random.standard_normal((200, 12)), random.integers(0, 12, 200)
    metric = load_metric("topk_accuracy", k=range(1, 13))
    metric.add(prediction=scores[0], reference=labels[0])
    for rows in np.split(np.arange(1, 200), np.sort(random.integers(0, 199, 8))):
        metric.add_batch(predictions=scores[rows], references=labels[rows])
    assert len(metric) == 200
    result = metric.compute()
    accuracies = [result[f"top{k}_accuracy"] for k in range(1, 13)]
    assert accuracies == sorted(accuracies)
    for k in (1, 3, 5):
        assert accuracies[k - 1] == top_k_accuracy_score(labels, scores, k=k)
        peer = multiclass_accuracy(torch.tensor(scores), torch.tensor(labels), 12, average="micro", top_k=k)
        assert accuracies[k - 1] == pytest.approx(peer.item())
