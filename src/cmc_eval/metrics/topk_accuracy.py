"""The `topk_accuracy` module for evaluate."""

# `evaluate.load` copies only the files that this script imports itself, so it names every one that it depends on.
# ruff: noqa: F401, RUF012
from datasets import Sequence, Value

from .exchange import Exchange
from .inputs import as_array
from .ranking import Rivals
from .scorer import Scorer
from .streaming import StreamingMetric
from .topk_scorer import TopkScorer

_DESCRIPTION = """\
The share of rows whose true class is among the k highest scores. Ties go to the smallest class index.

Inputs:
    predictions: scores, shape (rows, classes); or class ids, shape (rows,), for top-1 alone.
    references: true class ids, shape (rows,).
Options, for `load` or `compute`:
    k: one cut-off or several. The default is (1, 5), or 1 for class ids.
    ties: "first" gives a tie to the smallest index; "worst" counts it against the true class.
    percent: report percent, not fractions.
Returns:
    top<k>_accuracy for each k; n, the number of rows; tied, the rows where a wrong class equals the true one's score.
"""


class TopkAccuracy(StreamingMetric):
    __doc__ = _DESCRIPTION
    _columns = {"predictions": Sequence(Value("float64")), "references": Value("int64")}

    def _default_scorer(self) -> Scorer:
        return TopkScorer()
