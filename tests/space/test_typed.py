"""Typed boxes and the page's wording, with no server."""

import json
from pathlib import Path

import numpy as np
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
    assert in_page_terms(message, {"num_labels": "Classes"}, ["/up"]).startswith(
        "a.zip is too small. Give “Classes”. This page"
    )
