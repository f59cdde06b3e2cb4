import numpy as np
import pandas as pd
import pytest

from cmc_eval import InputError
from cmc_eval.scoring.files import score

LOGITS = np.array([[0.2, 0.9, 0.5, 0.1], [0.6, 0.3, 0.4, 0.55]])
IDS = {"image_ids": [0, 1], "text_ids": [0, 0, 1, 1]}
IMAGES, TEXTS = [[1.0, 0.0], [0.0, 1.0]], [[9.0, 1.0], [1.0, 3.0], [1.0, 2.0], [2.0, 3.0]]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def both_ways(predictions=None, **arguments):
    result = score("clip_diagonal_accuracy", predictions, **arguments).scores
    return result["clip_diagonal_accuracy"], result["text_to_image_accuracy"]


def test_logits_with_ids_inside_or_beside(tmp_path):
    np.savez("all.npz", logits_per_image=LOGITS, **IDS)
    np.savetxt("logits.csv", LOGITS, delimiter=";")
    (tmp_path / "images.csv").write_text("image_id\n0\n1\n")
    np.save("texts.npy", IDS["text_ids"])
    assert both_ways("all.npz") == both_ways("logits.csv", image_ids="images.csv", text_ids="texts.npy") == (0.5, 0.5)


def test_embeddings_in_one_file_or_two():
    np.savez("all.npz", image_embeds=IMAGES, text_embeds=TEXTS, **IDS)
    pd.DataFrame({"image_id": ["a", "b"], "embedding": IMAGES}).to_parquet("images.parquet")
    pd.DataFrame(TEXTS).assign(text_id=list("aabb")).to_csv("texts.csv")
    assert (
        both_ways("all.npz") == both_ways(image_embeddings="images.parquet", text_embeddings="texts.csv") == (0.5, 0.75)
    )


def test_row_names_that_are_the_column_names_match():
    pd.DataFrame([[0.1, 0.9], [0.8, 0.2]], index=["b", "a"], columns=["a", "b"]).to_csv("logits.csv")
    assert both_ways("logits.csv") == (1.0, 1.0)


def test_embeddings_with_the_same_row_names_match_by_them():
    pd.DataFrame(IMAGES, index=["a.jpg", "b.jpg"]).to_csv("images.csv")
    pd.DataFrame(IMAGES, index=["a.jpg", "b.jpg"])[::-1].to_csv("texts.csv")
    assert both_ways(image_embeddings="images.csv", text_embeddings="texts.csv") == (1.0, 1.0)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"predictions": "logits.npy"}, "logits.npy has 2 rows and 4 columns.*the texts' is missing.*`image_ids`"),
        ({"predictions": "logits.npy", "references": "logits.npy"}, "`references` does not apply"),
        ({"predictions": "logits.npy", "image_embeddings": "logits.npy"}, "Give either"),
        ({"image_embeddings": "logits.npy"}, "`text_embeddings` is missing"),
    ],
)
def test_mistakes_are_named(arguments, message):
    np.save("logits.npy", LOGITS)
    with pytest.raises(InputError, match=message):
        both_ways(**arguments)
