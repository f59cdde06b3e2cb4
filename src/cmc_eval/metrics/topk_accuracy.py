"""The `topk_accuracy` module for evaluate."""

# `evaluate.load` copies only the files that this script imports itself, so it names every one that it depends on.
# ruff: noqa: F401
import datasets
import evaluate

from .exchange import Exchange
from .inputs import as_array
from .ranking import Rivals
from .scorer import Scorer
from .streaming import CITATION, StreamingMetric
from .topk_scorer import TopkScorer

_DESCRIPTION = """\
The share of rows whose true class is among the k highest scores. Ties go to the smallest class index.
"""

_INPUTS = """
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
    __doc__ = _DESCRIPTION + _INPUTS

    def _default_scorer(self) -> Scorer:
        return TopkScorer()

    def _info(self) -> evaluate.MetricInfo:
        scores = datasets.Sequence(datasets.Value("float64"))
        features = datasets.Features({"predictions": scores, "references": datasets.Value("int64")})
        return evaluate.MetricInfo(
            description=_DESCRIPTION, citation=CITATION, inputs_description=_INPUTS, features=features
        )
