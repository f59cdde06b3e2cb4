from fractions import Fraction

import numpy as np
import pytest
import torch
from torchmetrics.functional.retrieval import retrieval_hit_rate

from cmc_eval import contrastive_accuracy, load_metric
from cmc_eval.metrics import retrieval

EYE = np.eye(2)


def compute(**arguments):
    return load_metric("clip_diagonal_accuracy").compute(**arguments)


def test_contrastive_accuracy_is_a_rounded_float():
    logits = [[0.9, 0.9, 0.1], [0.8, 0.8, 0.2], [0.1, 0.1, 0.7]]
    assert repr(contrastive_accuracy(logits)) == "0.6667"
    assert contrastive_accuracy(logits, decimals=None) == 2 / 3
    assert contrastive_accuracy(logits, ties="worst") == 0.3333
    assert contrastive_accuracy(logits, image_ids=[0, 0, 1], text_ids=[0, 0, 1]) == 1.0
    assert compute(predictions=logits, percent=True, decimals=1)["clip_diagonal_accuracy"] == 66.7


def test_several_captions_for_each_image():
    logits = [[0.2, 0.9, 0.5, 0.1], [0.6, 0.3, 0.4, 0.55]]
    assert compute(logits=logits, image_ids=[0, 1], text_ids=[0, 0, 1, 1], k=(1, 2)) == {
        "clip_diagonal_accuracy": 0.5,
        "text_to_image_accuracy": 0.5,
        "image_to_text_recall_at_1": 0.5,
        "image_to_text_recall_at_2": 1.0,
        "text_to_image_recall_at_1": 0.5,
        "text_to_image_recall_at_2": 1.0,
        "n": 2,
        "tied": 0,
    }


def test_batches_of_logits_pool_their_rows():
    metric = load_metric("clip_diagonal_accuracy")
    metric.add_batch(logits=np.eye(3))
    metric.add_batch(predictions=1 - EYE)
    assert metric.compute() == {"clip_diagonal_accuracy": 0.6, "text_to_image_accuracy": 0.6, "n": 5, "tied": 0}


def test_embeddings_are_copied_and_form_one_gallery():
    metric, image, text = load_metric("clip_diagonal_accuracy"), torch.zeros(2), torch.zeros(2)
    for image_values, text_values in (([1, 0], [0, 1]), ([0, 1], [1, 0])):
        image[:], text[:] = torch.tensor(image_values), torch.tensor(text_values)
        metric.add_batch(image_embeddings=image[None], text_embeddings=text[None])
    assert metric.compute() == {"clip_diagonal_accuracy": 0.0, "text_to_image_accuracy": 0.0, "n": 2, "tied": 0}


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"logits": np.ones((2, 3))}, "2 images and 3 texts"),
        ({"logits": [1, 2]}, r"\(images, texts\)"),
        ({"logits": [[1, 0], [np.nan, 1]]}, "`logits`.*NaN in row 1, column 0"),
        ({"logits": [[1, 0], [np.nan, 1]], "image_ids": [0, 1], "text_ids": [0, 1]}, "NaN in row 1, column 0"),
        ({"logits": EYE, "predictions": EYE}, "got `predictions` and `logits`"),
        ({"logits": EYE, "image_embeddings": EYE}, "got `logits` and `image_embeddings`"),
        ({"logits": EYE, "references": [1, 0]}, "`references`.*diagonal"),
        ({"logits": EYE, "text_ids": [0, 1]}, "both `image_ids` and `text_ids`"),
        ({"logits": EYE, "image_ids": [0, 1], "text_ids": [0]}, "each of 2 texts"),
        ({"logits": EYE, "image_ids": [0, 1], "text_ids": ["0", "1"]}, "all integers or all strings"),
        ({"logits": EYE, "image_ids": ["a", "b"], "text_ids": ["a", "a"]}, "id 'b' in row 1"),
        ({"logits": EYE, "image_ids": [0, 0], "text_ids": [0, 4]}, "`text_ids`.*id 4 in row 1"),
        ({"logits": EYE, "decimals": -1}, "`decimals`"),
        ({"image_embeddings": EYE}, "got 2 and 0"),
        ({"image_embeddings": EYE, "image_ids": [0, 1]}, "`text_embeddings` is missing"),
        ({"image_embeddings": EYE, "text_embeddings": np.ones((2, 3))}, "width 2.*width 3"),
        ({"image_embeddings": EYE, "text_embeddings": [[1, 1], [0, 0]]}, "`text_embeddings`.*zeros.*row 1"),
        ({"image_embeddings": [[1, np.inf], [1, 1]], "text_embeddings": EYE}, "`image_embeddings`.*row 0"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        compute(**arguments)


def plain_ranks(scores, query_ids, candidate_ids, ties):
    ranks, tied = [], []
    for row, query in zip(scores, query_ids, strict=True):
        right = [candidate == query for candidate in candidate_ids]
        order = sorted(range(len(row)), key=lambda c: (-row[c], ties == "worst" and right[c], c))
        ranks.append([right[c] for c in order].index(True))
        tied.append(any(not right[c] and row[c] == row[order[ranks[-1]]] for c in order))
    return ranks, tied


def check_both_ways(found, scores, image_ids, text_ids):
    for rivals, arguments in zip(found, ((scores, image_ids, text_ids), (scores.T, text_ids, image_ids)), strict=True):
        for ties in ("first", "worst"):
            assert (rivals.ranks(ties).tolist(), rivals.tied.tolist()) == plain_ranks(*arguments, ties)


def random_ids(random, images, texts, groups):
    return (random.permutation(np.arange(count) % groups) for count in (images, texts))


@pytest.mark.parametrize("seed", range(6))
def test_logits_match_a_plain_sort(seed):
    random = np.random.default_rng(seed)
    logits = random.choice([-np.inf, 0, 1, 2, np.inf], (9, 70))
    image_ids, text_ids = random_ids(random, 9, 70, random.integers(1, 10))
    check_both_ways(retrieval.logit_rivals(logits, image_ids, text_ids), logits, image_ids, text_ids)


@pytest.fixture(params=[0, 1], ids=["whole tiles", "pair by pair"])
def both_float64_paths(request, monkeypatch):
    monkeypatch.setattr(retrieval, "_CROWDED", request.param)


@pytest.mark.usefixtures("both_float64_paths")
@pytest.mark.parametrize("width, tile", [(2, (16, 24)), (3, (1024, 2048)), (24, (70, 64))])
def test_embeddings_match_exact_arithmetic(width, tile, monkeypatch):
    monkeypatch.setattr(retrieval, "_TILE", tile)
    random = np.random.default_rng(width)
    images, texts = (random.choice([-3, -2, -1, 1, 2, 3], (count, width)) for count in (75, 140))
    texts[100:110] = 3 * texts[:10]
    image_ids, text_ids = random_ids(random, 75, 140, 75 if width > 2 else 3)
    lengths = np.outer((images**2).sum(axis=1), (texts**2).sum(axis=1))
    signed_squares = np.vectorize(lambda dot, length: Fraction(int(dot * abs(dot)), int(length)))(
        images @ texts.T, lengths
    )
    found = retrieval.embedding_rivals(images.astype(np.float32), texts, image_ids, text_ids)
    check_both_ways(found, signed_squares, image_ids, text_ids)


@pytest.mark.usefixtures("both_float64_paths")
@pytest.mark.parametrize("spread", [1, 1e-3])
def test_cosines_too_close_for_float32_are_ordered_as_in_float64(spread):
    random = np.random.default_rng(0)
    centre = random.standard_normal(512)
    images, texts = (centre + spread * random.standard_normal((count, 512)) for count in (30, 60))
    texts[30:] = texts[:30] + 1e-6 * random.standard_normal((30, 512)) / spread
    image_ids, text_ids = np.arange(30), np.r_[np.arange(30), np.roll(np.arange(30), 1)]
    units = [side / np.linalg.norm(side, axis=1, keepdims=True) for side in (images, texts)]
    check_both_ways(
        retrieval.embedding_rivals(images, texts, image_ids, text_ids), units[0] @ units[1].T, image_ids, text_ids
    )


def test_a_collapsed_model_shows_as_tied():
    image, text = np.random.default_rng(0).standard_normal((2, 1, 333), dtype=np.float32)
    collapsed = {"image_embeddings": image.repeat(50, axis=0), "text_embeddings": text.repeat(50, axis=0)}
    assert compute(**collapsed) == {"clip_diagonal_accuracy": 0.02, "text_to_image_accuracy": 0.02, "n": 50, "tied": 50}
    assert compute(**collapsed, ties="worst")["clip_diagonal_accuracy"] == 0


@pytest.mark.parametrize("seed", range(3))
def test_any_batching_matches_torchmetrics(seed):
    random = np.random.default_rng(seed)
    images, owners = random.standard_normal((20, 8)), np.arange(60) // 3
    texts = images[owners] + random.standard_normal((60, 8))
    metric = load_metric("clip_diagonal_accuracy", k=(1, 5, 10))
    for rows in np.split(np.arange(20), np.unique(random.integers(1, 20, 4))):
        own = np.isin(owners, rows)
        metric.add_batch(image_embeddings=images[rows], image_ids=[f"n{row}" for row in rows])
        metric.add_batch(text_embeddings=texts[own], text_ids=[f"n{row}" for row in owners[own]])
    result = metric.compute()
    scores = 2 + torch.cosine_similarity(torch.tensor(images)[:, None], torch.tensor(texts), dim=-1)
    right = torch.tensor(np.arange(20)[:, None] == owners)
    for direction, queries in (("image_to_text", (scores, right)), ("text_to_image", (scores.T, right.T))):
        for k in (1, 5, 10):
            hits = [retrieval_hit_rate(*query, top_k=k).item() for query in zip(*queries, strict=True)]
            assert result[f"{direction}_recall_at_{k}"] == pytest.approx(np.mean(hits))
