"""The `clip_diagonal_accuracy` module for evaluate."""

# `evaluate.load` copies only the files that this script imports itself, so it names every one that it depends on.
# ruff: noqa: F401, RUF012
from datasets import Sequence, Value

from .contrastive import ContrastiveScorer
from .exchange import Exchange
from .inputs import as_array
from .ranking import Rivals
from .retrieval import embedding_rivals
from .scorer import Scorer
from .streaming import StreamingMetric

_DESCRIPTION = """\
How often an image's best-scoring text is its own, and the reverse, with recall at k. Ties go to the smallest index.

Inputs:
    logits (or predictions): shape (images, texts). Each batch is ranked on its own, and the rows are pooled.
    image_embeddings, text_embeddings: in place of logits; compared by cosine. All batches form one gallery.
    image_ids, text_ids: optional integers or strings. Equal ids match; without ids, image i matches text i.
Options, for `load` or `compute`:
    k: cut-offs for recall, the share of queries with any match in their top k.
    ties: "first" gives a tie to the smallest index; "worst" counts it against the match.
    decimals: the rounding of the two accuracies, 4 by default. None leaves them exact.
    percent: report percent, not fractions.
Returns:
    clip_diagonal_accuracy (image to text); text_to_image_accuracy; with k, image_to_text_recall_at_<k> and
    text_to_image_recall_at_<k>; n, the number of images; tied, the images for which a wrong text ties the match.
"""


class ClipDiagonalAccuracy(StreamingMetric):
    __doc__ = _DESCRIPTION
    _columns = {"predictions": Sequence(Value("float64"))}

    def _default_scorer(self) -> Scorer:
        return ContrastiveScorer()
