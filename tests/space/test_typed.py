"""Typed boxes and the page's wording, with no server."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cmc_eval import InputError, score
from cmc_eval.scoring.retrieval import read_retrieval


@pytest.fixture
def typed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "spaces_app")
    from cmc_space.typed import Typed

    return Typed(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "0.5 -1\n2 0.25",
        "  0.5    -1 \r\n\r\n2\t0.25\n",
        "0.5, -1\n2, 0.25",
        "0,5;-1\n2;0,25",
        "0,5\t-1\n2\t0,25",
        "0,5 -1\n2 0,25",
        "[[0.5, -1], [2, 0.25]]",
        "[0.5, -1]\n[2, 0.25]",
        "[[ 0.5  -1.  ]\n [ 2.    0.25]]",
        "np.array([[5e-1, -1.], [2., .25]], dtype=float32)",
        "tensor([[0.5, -1], [2, 0.25]], grad_fn=<MmBackward0>)",
    ],
)
def test_a_matrix_as_people_paste_it(typed, text):
    logits = read_retrieval(predictions=typed.matrix(None, text, "logits"))["logits"]
    np.testing.assert_array_equal(logits, [[0.5, -1], [2, 0.25]])


@pytest.mark.parametrize(
    "text", ["[[1, 2], ..., [3, 4]]", "[[1, ..., 2], [3, ..., 4]]", "[[[1, 2]], [[3, 4]]]", "1 2\n3"]
)
def test_what_is_not_a_whole_matrix_is_refused(typed, text):
    with pytest.raises(InputError, match="logits"):
        score("clip_diagonal_accuracy", typed.matrix(None, text, "logits"))


@pytest.mark.parametrize(
    "text", ["0, 2, 1", "0 2 1", "[0 2 1]", "label\n0\n2\n\n1\n", "tensor([0, 2,\n 1])", "0.0;2.0;1.0"]
)
def test_labels_as_people_type_them(typed, text):
    assert json.loads(typed.labels(None, text, "true_classes").read_text()) == [0, 2, 1]


@pytest.mark.parametrize("text", ["0 1\n0.5 0.5", "0,1\n.5,.5", "0;1\n0,5;0,5"])
def test_a_first_row_of_0_and_1_is_no_header(typed, text):
    assert read_retrieval(predictions=typed.matrix(None, text, "logits"))["logits"].tolist() == [[0, 1], [0.5, 0.5]]


def test_names_keep_their_commas_and_spaces_on_lines_of_their_own(typed):
    assert typed.names("tench, Tinca\nsea lion", "names").read_text() == "tench, Tinca\nsea lion\n"


@pytest.mark.usefixtures("typed")
def test_advice_needs_no_command_line():
    from cmc_space.wording import in_page_terms

    message = "/up/a.zip is too small. Give --num-labels. Fix the strength with --l2."
    assert in_page_terms(message, {"num_labels": "Classes"}, ["/up"]) == "a.zip is too small. Give “Classes”."
    assert in_page_terms("It has no test. Give --folds 5.", {"folds": "Folds"}).endswith("Set “Folds” to 5.")
    assert in_page_terms("It is odd. Give --seed 1.", {}, is_refusal=True).endswith("run cmc-eval on your own machine.")


NAMES = ["sea lion", "owl", "tench, Tinca", "o'clock"]


@pytest.mark.parametrize(
    "printed", [str, repr, lambda names: str(names.tolist()), lambda names: str(pd.Series(names, name="label"))]
)
def test_names_as_python_prints_them(typed, printed):
    assert json.loads(typed.labels(None, printed(np.array(NAMES)), "true_classes").read_text()) == NAMES


@pytest.mark.parametrize("text", ["[0, 1, 2, 1]", "0 1 2 1", "tensor([0, 1, 2, 1])", "0\n1\n2\n1"])
def test_a_flat_list_is_the_predicted_classes(typed, text):
    files = typed.scores_or_classes(None, text, "0 1 1 1"), typed.labels(None, "0 1 1 1", "true_classes")
    assert score("topk_accuracy", *files).scores["top1_accuracy"] == 0.75


def test_predicted_names_and_the_scores_of_one_item(typed):
    files = typed.scores_or_classes(None, "['sea lion' 'owl']", "owl, owl"), typed.labels(None, "owl, owl", "true")
    assert score("topk_accuracy", *files).scores["top1_accuracy"] == 0.5
    files = typed.scores_or_classes(None, "[0, 5, 2]", "1"), typed.labels(None, "1", "true")
    assert score("topk_accuracy", *files, k=1).scores["top1_accuracy"] == 1


@pytest.mark.parametrize("columns", [None, ["cat", "dog", "owl"], ["sea lion", "dog", "barn owl"]])
@pytest.mark.parametrize("index", [None, [7, 3, 5, 1], ["a.png", "b.png", "c.png", "d.png"]])
def test_a_printed_frame(typed, columns, index):
    values = [[0.5, -1, 3], [-2, 1.25, 1], [0, 2, 1.5], [4, 0, 1]]
    file = typed.matrix(None, str(pd.DataFrame(values, index, columns)), "scores")
    scored = score("topk_accuracy", file, typed.labels(None, str(pd.DataFrame({"label": [2, 0, 1, 1]})), "true"), k=1)
    assert (scored.inputs["predictions"].tolist(), scored.scores["top1_accuracy"]) == (values, 0.5)


def test_a_header_above_whole_numbers_is_no_printed_frame(typed):
    files = typed.matrix(None, "cat dog\n1 2\n4 3", "scores"), typed.labels(None, "dog, cat", "true")
    assert score("topk_accuracy", *files).inputs["predictions"].tolist() == [[1, 2], [4, 3]]


def test_a_frame_that_pandas_cut_short_is_refused(typed):
    with pytest.raises(InputError, match="left out"):
        typed.matrix(None, str(pd.DataFrame(np.ones((100, 3)))), "scores")
